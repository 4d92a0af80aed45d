"""Other names for what the readers share."""

from evidencesens.io.named_columns import from_named_columns as from_named_columns

__all__ = ["from_named_columns"]
