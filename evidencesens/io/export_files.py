"""The names under which the analyses import the file writers."""

from evidencesens.io.export import EXPORTED, FORMATS, check, write_text_files

__all__ = ["EXPORTED", "FORMATS", "check", "write_text_files"]
