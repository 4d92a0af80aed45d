"""A benchmark's draws as a Run, read in the same way as a user's arrays."""

import numpy as np

import evidencesens as es
from benchmarks.samplers import Draws

_KINDS = {"markov": "mcmc", "ensemble": "mcmc", "nested": "nested", "independent": "independent"}


def run_of(draws: Draws, with_likelihood: bool = True) -> es.Run:
    return es.read(
        draws.x,
        names=draws.problem.names,
        log_weights=draws.log_w,
        log_likelihood=draws.log_likelihood if with_likelihood else None,
        chain=draws.chain if _KINDS[draws.kind] == "mcmc" and np.ptp(draws.chain) else None,
        kind=_KINDS[draws.kind],
        prior=draws.problem.prior,
    )
