"""Power scaling: which results rest on the prior."""

from evidencesens.analyses.power.scaling import power
from evidencesens.analyses.power.sensitivity import PowerScaling, Reading, Scaled, Sensitivity

__all__ = ["PowerScaling", "Reading", "Scaled", "Sensitivity", "power"]
