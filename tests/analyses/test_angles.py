"""One peak in two angles, held from 0 and from -pi. The answers must not depend on where the seam lies."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import evidencesens as es
from tests.toys import assert_within

PI = np.pi
ANGLES = np.linspace(-PI, PI, 4001)


def log_l(p1, p2, x):
    return 4 * np.cos(p1 - 0.1) + 6 * np.cos(p2 - p1 + 0.4) + stats.norm.logpdf(x, np.sin(p1), 0.4)


@cache
def run_from(lo):
    rng = np.random.default_rng(0)
    p1 = rng.vonmises(0.1, 4, 6000)
    p2, x = p1 + rng.vonmises(-0.4, 6, 6000), rng.normal(np.sin(p1), 0.4)
    circle = f"periodic({lo}, {lo + 2 * PI})"
    return es.read(
        {"p1": (p1 - lo) % (2 * PI) + lo, "p2": (p2 - lo) % (2 * PI) + lo, "x": x},
        log_likelihood=log_l(p1, p2, x),
        prior=f"p1 ~ {circle}; p2 ~ {circle}; x ~ uniform(-5, 5)",
        kind="independent",
    )


def log_mean(values, density):
    return np.log(np.trapezoid(values * density, ANGLES) / np.trapezoid(1.0 * density, ANGLES))


OF_DIFFERENCE = np.exp(6 * np.cos(ANGLES - 0.4)) / special.i0(6)
OF_P1 = np.exp(4 * np.cos(ANGLES - 0.1)) / special.i0(4)
NEAR_ZERO = stats.norm.pdf(ANGLES, 0, 0.3)
TRUTHS = {
    "p1 - p2 = 0.8": 6 * np.cos(0.4) - np.log(special.i0(6)),
    "p1 - p2 ~ normal(0.8, 0.1)": log_mean(OF_DIFFERENCE, stats.norm.pdf(ANGLES, 0.8, 0.1)),
    "p1 - p2 *= normal(0.8, 0.2)": log_mean(OF_DIFFERENCE, stats.norm.pdf(ANGLES, 0.8, 0.2)),
    "-0.5 < p1 - p2 < 0.5": log_mean(OF_DIFFERENCE, abs(ANGLES) < 0.5),
    "abs(p1 - p2) < 0.5": log_mean(OF_DIFFERENCE, abs(ANGLES) < 0.5),
    "abs(p1) < 0.5": log_mean(OF_P1, abs(ANGLES) < 0.5),
    "p1 ~ normal(0, 0.3); p1 > 0": log_mean(OF_P1, NEAR_ZERO * np.heaviside(ANGLES, 0.5)),
    "x = p1; p1 ~ normal(0, 0.3)": log_mean(
        OF_P1 * 10 * stats.norm.pdf(ANGLES, np.sin(ANGLES), 0.4), NEAR_ZERO
    ),
}


@pytest.mark.parametrize("lo", [0, -PI])
@pytest.mark.parametrize("spec", TRUTHS)
def test_the_seam_does_not_matter(spec, lo):
    row = es.compare(run_from(lo), spec)[0]
    # The grid of the truth is good to 0.001 at a cut.
    assert_within(row.log_bf, row.log_bf_err + 0.0003, TRUTHS[spec], most=0.06)


def test_a_cut_that_names_no_turn_reads_the_chains_own_range():
    assert es.compare(run_from(0), "p1 > 0")[0].log_bf == pytest.approx(0, abs=1e-6)
    assert es.compare(run_from(-PI), "p1 > 0")[0].log_bf > 0.1


def test_a_pile_up_at_one_end_of_half_a_turn_is_not_turned():
    """A few rows reach the far end. Joining the two ends would put a cliff inside the flow, and cost about 0.02."""
    shape = lambda angle: np.exp(-0.5 * (angle / 0.3) ** 2) + 0.002  # noqa: E731
    grid = np.linspace(0, PI, 200_001)
    truth, misses = np.log(shape(grid).mean() / 20), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        angle = np.interp(rng.random(8000), np.cumsum(shape(grid)) / shape(grid).sum(), grid)
        x = rng.normal(size=8000)
        run = es.read(
            {"angle": angle, "x": x},
            log_likelihood=np.log(shape(angle)) + stats.norm.logpdf(x),
            prior=f"angle ~ uniform(0, {PI}); x ~ uniform(-10, 10)",
            kind="independent",
        )
        result = es.evidence(run)
        assert_within(result.log_z, result.log_z_err, truth)
        misses.append(abs(result.log_z - truth))
    # A stray row right at the far end can still turn the angle, with an error that covers it.
    assert np.median(misses) < 0.001
