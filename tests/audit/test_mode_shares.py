"""Two Gaussian modes of known masses, with rows that are shared out fairly or not."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es

MASS, CENTRE, WIDTHS = 0.3, 4.0, (0.3, 0.7)


def two_modes(share, d, seed, rows=6000):
    """The mode at x = CENTRE has MASS of the posterior, and `share` of the rows."""
    rng = np.random.default_rng(seed)
    centre = CENTRE * np.eye(d)[0]
    upper = rng.random((rows, 1)) < share
    x = np.where(upper, centre, -centre) + np.where(upper, *WIDTHS) * rng.standard_normal((rows, d))
    log_likelihood = np.logaddexp(
        np.log(MASS) + stats.norm.logpdf(x, centre, WIDTHS[0]).sum(axis=1),
        np.log(1 - MASS) + stats.norm.logpdf(x, -centre, WIDTHS[1]).sum(axis=1),
    )
    names = ["x", *(f"y{i}" for i in range(1, d))]
    columns = dict(zip(names, x.T, strict=True))
    prior = [f"{name} ~ uniform(-10, 10)" for name in names]
    return es.read(columns, log_likelihood=log_likelihood, prior="; ".join(prior), kind="independent")


def doubts_the_modes(samples):
    return any("separate modes" in finding.text for finding in es.info(samples).findings)


@pytest.mark.parametrize("d", [1, 3, 8])
@pytest.mark.parametrize("share", [0.12, 0.6])
def test_the_error_covers_modes_visited_out_of_proportion(share, d):
    samples = two_modes(share, d, seed=d)
    assert doubts_the_modes(samples)
    found = es.compare(samples, {"wide": "x ~ uniform(-9, 9)"})["wide"].summary("x")
    truth = CENTRE * (2 * MASS - 1)
    assert abs(found.mean - truth) < 2 * found.mean_err
    # The noise of the rows alone would be far too small an error.
    assert abs(found.mean - truth) > 10 * CENTRE / np.sqrt(6000)


@pytest.mark.parametrize("d", [1, 3, 8])
@pytest.mark.parametrize("seed", range(4))
def test_modes_in_proportion_are_not_doubted(d, seed):
    assert not doubts_the_modes(two_modes(MASS, d, seed))


def test_an_export_is_worth_no_more_rows_than_its_modes_allow():
    fair, unfair = (es.export(two_modes(share, 3, seed=0)) for share in (MASS, 0.6))
    assert fair.effective_rows == pytest.approx(6000)
    # So many draws would miss the mode's mass by as much as these rows do.
    assert unfair.effective_rows < 4 * MASS * (1 - MASS) / (0.6 - MASS) ** 2


def test_the_error_covers_a_number_that_is_stationary_in_the_rows_shares():
    """With equal shares, a small change of them does not move the width at all."""
    found = es.compare(two_modes(0.5, 3, seed=0), "x ~ uniform(-9, 9)")[0].summary("x")
    truth = np.sqrt(4 * CENTRE**2 * MASS * (1 - MASS) + np.dot([MASS, 1 - MASS], np.square(WIDTHS)))
    assert abs(found.sd - truth) < 2 * found.sd_err
