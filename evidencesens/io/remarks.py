"""Other names for what the readers share."""

from evidencesens.io.notes import with_notes as told

__all__ = ["told"]
