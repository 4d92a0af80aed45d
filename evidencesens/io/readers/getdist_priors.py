"""Other names for what the readers share."""

from evidencesens.io.readers.getdist_files import ASSUMED_FLAT as ASSUMED_FLAT
from evidencesens.io.readers.getdist_files import NOT_FLAT as NOT_FLAT
from evidencesens.io.readers.getdist_files import ParameterLimits as Limits
from evidencesens.io.readers.getdist_files import flat_prior as flat_prior

__all__ = ["ASSUMED_FLAT", "NOT_FLAT", "Limits", "flat_prior"]
