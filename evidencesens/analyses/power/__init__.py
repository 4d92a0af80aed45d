"""Power scaling: which results rest on the prior."""

from evidencesens.analyses.power.analysis import power
from evidencesens.analyses.power.results import PowerScaling, Reading, Sensitivity

__all__ = ["PowerScaling", "Reading", "Sensitivity", "power"]
