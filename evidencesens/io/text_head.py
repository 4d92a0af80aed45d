"""Other names for what the readers share."""

from evidencesens.io.text import TextHead as Head
from evidencesens.io.text import read_head as read_head
from evidencesens.io.text import text_columns as text_columns

__all__ = ["Head", "read_head", "text_columns"]
