"""Other names for what the readers share."""

from evidencesens.io.original_prior import NORMALISED_POSTERIOR as NORMALISED_POSTERIOR
from evidencesens.io.original_prior import UNIT_CUBE as UNIT_CUBE
from evidencesens.io.original_prior import UNIT_PREFIX as UNIT_PREFIX
from evidencesens.io.original_prior import UNIT_WARNING as UNIT_WARNING
from evidencesens.io.original_prior import with_prior as with_prior

__all__ = ["NORMALISED_POSTERIOR", "UNIT_CUBE", "UNIT_PREFIX", "UNIT_WARNING", "with_prior"]
