"""Other names for what the readers share."""

from evidencesens.io.columns import likelihood_from as likelihood_from
from evidencesens.io.read_options import with_column_options as with_stated

__all__ = ["likelihood_from", "with_stated"]
