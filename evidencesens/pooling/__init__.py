"""Several runs of one likelihood, under different priors, as one."""

from evidencesens.pooling.agreement import contradictions
from evidencesens.pooling.identity import one_likelihood
from evidencesens.pooling.pool import pooled

__all__ = ["contradictions", "one_likelihood", "pooled"]
