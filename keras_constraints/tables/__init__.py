"""Tables of texts, labels and relations: reading, checking and splitting them.

Private to the project, and free of TensorFlow.
"""

from keras_constraints.storage.csv_output import write_csv
from keras_constraints.tables.columns import Columns
from keras_constraints.tables.errors import TableError
from keras_constraints.tables.findings import Findings, check_table
from keras_constraints.tables.reading import read_table
from keras_constraints.tables.splitting import split_rows, training_labels
from keras_constraints.tables.table import Table

__all__ = [
    "Columns",
    "Findings",
    "Table",
    "TableError",
    "check_table",
    "read_table",
    "split_rows",
    "training_labels",
    "write_csv",
]
