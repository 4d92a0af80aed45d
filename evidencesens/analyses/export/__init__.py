"""The posterior under a new prior, for other tools."""

from evidencesens.analyses.export.analysis import Export, export

__all__ = ["Export", "export"]
