"""The classifier behind the table commands and the scikit-learn estimator."""
