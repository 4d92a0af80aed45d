"""What is advised for a column that may be ln L must be the reading that is true."""

import re

import numpy as np
import pytest

from evidencesens.io.likelihood_advice import FACTORS
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, points, read, refusal

FORMULAS = dict(zip(FACTORS, ["{}", "-{}", "-0.5*{}", "0.5*{}"], strict=True))


def offered(text):
    return re.findall(r'log_likelihood="([^"]*)"', text)


def getdist_root(folder, samples, factor, digits="%.6g"):
    weights = np.exp(samples.log_weights - samples.log_weights.max())
    np.savetxt(folder / "run.txt", np.c_[weights, samples.log_likelihood / factor, points(samples)], digits)
    (folder / "run.paramnames").write_text("\n".join(posterior.NAMES))
    return folder / "run"


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("name", ["multinest", "polychord", "ultranest"])
def test_the_weights_of_a_nested_run_show_the_factor(tmp_path, name, factor):
    root = getdist_root(tmp_path, read(FOLDER / name), factor, "%.8g")
    because = read(root).no_likelihood_because
    assert "the weights show" in because
    assert offered(because) == [FORMULAS[factor].format("col2")]


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("d", [1, 5, 20])
def test_the_spread_of_a_chain_shows_it_whatever_the_name_and_the_burn_in(d, factor):
    x = np.random.default_rng(d).normal(size=(3000, d))
    x[:300] += np.linspace(30, 0, 300)[:, None]
    table = {f"x{i}": values for i, values in enumerate(x.T)} | {
        "chi2": (7 - (x**2).sum(axis=1) / 2) / factor
    }
    assert offered(read(table).no_likelihood_because) == [FORMULAS[factor].format("chi2")]


@pytest.mark.parametrize("factor", FACTORS)
def test_the_truth_is_among_the_readings_where_the_prior_holds_some_directions(factor):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=4000), "y": rng.normal(size=4000), "z": rng.normal(size=4000)}
    readings = offered(read(table | {"like": -(table["x"] ** 2) / 2 / factor}).no_likelihood_because)
    assert FORMULAS[factor].format("like") in readings and len(readings) == 2


def test_the_column_that_the_rows_follow_is_chosen():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    table = {"x": x, "prior": -(x**2) / 2, "chi2_other": noise**2, "chi2_all": x**2}
    assert offered(read(table).no_likelihood_because) == ["-0.5*chi2_all"]


def test_nothing_is_offered_that_the_rows_do_not_bear_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    assert not offered(read({"x": x, "chi2": rng.normal(size=3000) ** 2}).no_likelihood_because)
    # These rows are densest at both edges, where a Gaussian would give ln L the wrong sign.
    rim = rng.choice([-1, 1], 3000) * (1 - rng.exponential(0.2, 3000) % 1)
    assert not any(
        text.startswith("-")
        for text in offered(read({"x": rim, "like": abs(rim) / 0.2}).no_likelihood_because)
    )


def test_a_table_without_names_gets_the_advice_that_fits_it(tmp_path):
    getdist_root(tmp_path, read(FOLDER / "multinest"), -1, "%.8g")
    (tmp_path / "run.paramnames").unlink()
    assert offered(refusal(tmp_path / "run.txt")) == ["-col2"]
    np.savetxt(tmp_path / "run.txt", posterior.draw(500, np.random.default_rng(0)))
    assert "col2" not in refusal(tmp_path / "run.txt")
