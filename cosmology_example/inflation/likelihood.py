"""A stand-in for a CMB chain, whose likelihood is known, so that every Bayes factor can be checked."""

import numpy as np

import evidencesens as es
from evidencesens.arrays import Floats

PRIOR = "n_s ~ uniform(0.9, 1.05); r ~ uniform(0, 0.5)"
VOLUME = 0.15 * 0.5
# These are round numbers near present measurements, and no published likelihood.
N_S, N_S_SD, R, R_SD = 0.965, 0.004, 0.014, 0.011
# The share of the Gaussian that lies at r > 0.
POSITIVE_SHARE = 0.89844


def log_likelihood(n_s: Floats, r: Floats) -> Floats:
    """It is normalised so that ln Z = 0 under `PRIOR`."""
    chi2 = ((n_s - N_S) / N_S_SD) ** 2 + ((r - R) / R_SD) ** 2
    return np.log(VOLUME / (2 * np.pi * N_S_SD * R_SD * POSITIVE_SHARE)) - chi2 / 2


def chain(rows: int = 8000, seed: int = 0, *, with_log_likelihood: bool = True) -> es.Run:
    """Independent draws from the posterior."""
    rng = np.random.default_rng(seed)
    r = rng.normal(R, R_SD, 2 * rows)
    columns = {"n_s": rng.normal(N_S, N_S_SD, rows), "r": r[r > 0][:rows]}
    log_l = {"log_likelihood": log_likelihood(**columns)} if with_log_likelihood else {}
    return es.read(columns, prior=PRIOR, kind="independent", **log_l)  # type: ignore[arg-type]
