"""Other names for what the readers share."""

from evidencesens.io.columns import checked_log_weights as checked_log_weights
from evidencesens.io.columns import flattened as flattened
from evidencesens.io.columns import floats as floats
from evidencesens.io.columns import matrix_columns as matrix_columns
from evidencesens.io.columns import require_distinct as require_distinct

__all__ = ["checked_log_weights", "flattened", "floats", "matrix_columns", "require_distinct"]
