"""Other names for what the readers share."""

from evidencesens.io.read_options import ReadOptions as ReadOptions

__all__ = ["ReadOptions"]
