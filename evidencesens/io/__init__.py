"""Reading chains and writing stores."""

from evidencesens.io.read_options import ReadOptions
from evidencesens.io.registry import is_plain_data, names_a_run, read_samples

__all__ = ["ReadOptions", "is_plain_data", "names_a_run", "read_samples"]
