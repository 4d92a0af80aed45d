"""The dark-energy example's likelihood and exact integrals, which its answers and the benchmarks are set against."""

import numpy as np
import pytest
from scipy import integrate

from cosmology_example.dark_energy import __main__ as example
from cosmology_example.dark_energy.exact import exact_log_z
from cosmology_example.dark_energy.likelihood import FOLDER, log_likelihood, log_likelihoods


def test_the_likelihood_is_the_one_that_the_chain_was_sampled_with():
    run = example.es.read(FOLDER / "w0wa")
    rows = np.arange(0, run.samples.n_rows, 500)
    assert log_likelihoods(run.samples.positions(rows)) == pytest.approx(
        run.samples.log_likelihood[rows], abs=1e-3
    )
    assert log_likelihood(66, 0.0223, 0.1195, -0.5, 0.6) == -np.inf


def test_the_exact_integral_is_that_of_a_grid():
    hubble, matter = np.linspace(66, 70.5, 150), np.linspace(0.112, 0.123, 150)
    x = np.array([[h, 0.0224, m, -1, 0] for h in hubble for m in matter])
    grid = integrate.simpson(
        integrate.simpson(np.exp(log_likelihoods(x)).reshape(150, 150), x=matter), x=hubble
    )
    found, _ = exact_log_z({"ombh2": 0.0224, "w": -1, "wa": 0}, draws=2**13)
    assert found == pytest.approx(np.log(grid / 80 / 0.989), abs=0.015)


def test_the_example_prints_its_table_and_draws_its_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(example, "PRIORS", {})
    monkeypatch.setattr(example, "WIDTHS", np.array([0.05, 0.5]))
    monkeypatch.setattr(example, "EXACT_DRAWS", 2**12)
    example.main(tmp_path / "figure.png")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Lambda")]
    values = [float(word) for word in line.split() if word.startswith("+")]
    assert values == pytest.approx([0.94] * 3, abs=0.04)
    assert (tmp_path / "figure.png").stat().st_size > 10_000
