"""Tables of texts, labels and relations: reading, checking and splitting them.

Private to the project, and free of TensorFlow.
"""

from keras_constraints.tables.errors import TableError
from keras_constraints.tables.findings import check_table
from keras_constraints.tables.reading import read_table
from keras_constraints.tables.source import Columns
from keras_constraints.tables.table import Table

__all__ = ["Columns", "Table", "TableError", "check_table", "read_table"]
