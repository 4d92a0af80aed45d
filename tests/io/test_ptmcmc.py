"""PTMCMCSampler's folders."""

import shutil

import numpy as np
import pytest

from tests.io.object_checks import FOLDER, read, refusal
from tests.io.text_checks import assert_same, said, unpacked


@pytest.fixture
def folder(tmp_path):
    return unpacked("ptmcmc", tmp_path)


def test_only_the_cold_chain_is_read(folder):
    (folder / "chain_1.txt").rename(folder / "chain_1.0.txt")
    for name in ("chain_1.8164965809277.txt", "chain_hot.txt"):
        np.savetxt(folder / name, np.random.default_rng(0).random((100, 7)))
    for path in (folder, folder / "chain_hot.txt"):
        assert_same(read(path), read(FOLDER / "ptmcmc"))
    shutil.copy(folder / "chain_1.0.txt", folder / "chain_1.txt")
    assert "holds 2 runs" in refusal(folder)
    for file in (folder / "chain_1.txt", folder / "chain_1.0.txt"):
        file.unlink()
    assert "is a hot chain" in refusal(folder)


def test_names(folder):
    assert read(folder, names="a,b,c").prior.statements[1] == "b ~ uniform(0, 0.5)"
    (folder / "pars.txt").write_text("a\nb\n")
    assert "pars.txt: has 3 columns to name, but there are 2 names" in refusal(folder)
    (folder / "pars.txt").unlink()
    samples = read(folder)
    assert (samples.sampled, samples.prior.factors) == (("p1", "p2", "p3"), ())
    assert "names=" in said(samples)


def test_a_chain_that_was_published_with_only_its_names(folder):
    for file in folder.glob("*jump*"):
        file.unlink()
    assert_same(read(folder), read(FOLDER / "ptmcmc"))
    np.savetxt(folder / "chain_1.txt", 5 * np.random.default_rng(0).random((100, 7)))
    assert "acceptance rates" in refusal(folder)


def test_enterprises_priors(folder):
    (folder / "pars.txt").write_text("J1909-3744_log10_A\nrho_0\nrho_1\n")
    (folder / "priors.txt").write_text(
        "J1909-3744_log10_A:LinearExp(pmin=-18, pmax=1)\nrho:Normal(mu=0, sigma=2)[2]\n"
    )
    samples = read(folder)
    amplitude, *rho = samples.columns.values()
    expected = (
        np.log(np.log(10) * 10**amplitude / (10 - 1e-18))
        - (rho[0] ** 2 + rho[1] ** 2) / 8
        - np.log(8 * np.pi)
    )
    found = samples.prior.log_density(samples.columns) - samples.prior.log_normalisation.value
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    "line",
    ["r:Normal(mu=0, sigma=s:Uniform(pmin=0, pmax=1))", "r:Uniform(pmin=[0 1], pmax=2)", "r:UserParameter"],
)
def test_a_prior_that_is_not_plain_is_left_unknown(folder, line):
    (folder / "priors.txt").write_text(f"omegam:Uniform(pmin=0.1, pmax=0.5)\n{line}\n")
    samples = read(folder)
    assert samples.prior.parameters == ("omegam",)
    assert "r and tau" in said(samples)
