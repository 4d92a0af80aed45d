import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import evidencesens as es
from evidencesens.tables.numerals import constraint, log_bf_text, log_number, measured
from tests.toys import gaussian


def test_errors_of_summaries_and_ratios_allow_for_autocorrelation():
    pulls, naive = [], []
    truth = stats.norm(0.25, np.sqrt(0.5))
    for seed in range(40):
        x = lfilter([0.436], [1, -0.9], np.random.default_rng(seed).normal(size=20_100))[100:]
        row = es.compare(x, ["x ~ normal(0.5, 1)"], names=["x"], prior="x ~ uniform(-10, 10)", kind="mcmc")[0]
        s = row.summaries["x"]
        misses = [s.mean - truth.mean(), s.sd - truth.std(), s.upper_95 - truth.ppf(0.95)]
        misses.append(row.log_bf - np.log(20) - stats.norm.logpdf(0.5, scale=np.sqrt(2)))
        pulls.append(np.divide(misses, [s.mean_err, s.sd_err, s.upper_95_err, row.log_bf_err]))
        naive.append(misses[0] / (s.sd / np.sqrt(len(x))))
    spread = np.sqrt(np.mean(np.square(pulls), axis=0))
    assert ((spread > 0.65) & (spread < 1.4)).all(), spread
    assert np.std(naive) > 2


@pytest.mark.parametrize(
    ("lo", "hi", "limit"),
    [(-9, 9, "two-sided"), (-3, 9, "two-sided"), (0, 9, "upper"), (-9, 1, "lower"), (-1, 1, "none")],
)
def test_which_limit_to_quote(lo, hi, limit):
    summary = es.evidence(gaussian(lo=lo, hi=hi, values=False)).summary("x0")
    assert summary.limit == limit
    assert summary.interval_95 == pytest.approx(stats.truncnorm(lo, hi).ppf([0.025, 0.975]), abs=0.1)
    assert str(constraint(summary)).startswith("< 1.9") == (limit == "upper")


def test_numbers_are_printed_to_their_errors():
    assert str(log_number(-24.35098, 0.00123)) == "-24.3510 ± 0.0012"
    assert str(log_number(0.8797, 0.043, signed=True)) == "+0.88 ± 0.04"
    assert str(log_number(None, None)) == "withheld"
    assert str(log_bf_text(None, None, -0.182, 3.001)) == "between -0.19 and +3.01"
    assert str(measured(2.1e-9, 3.2e-11)) == "(2.100 ± 0.032)e-9"
