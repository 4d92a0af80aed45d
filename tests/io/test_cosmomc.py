"""CosmoMC chains that were post-processed, cooled or run in another parameterisation."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.arrays import normalised_weights
from tests.io.object_checks import FOLDER, read, refusal
from tests.toys import assert_within, log_z_box, log_z_normal

RANGES = {"a": (-9, 9), "b": (-9, 9), "c": (-9, 9)}


def write(root, columns, chi2, chi2_prior, ranges=RANGES, settings=None, temperature=1):
    second = (chi2 + chi2_prior) / 2 / temperature
    columns = columns | {"chi2_data*": chi2, "chi2_prior*": 2 * second - chi2}
    np.savetxt(f"{root}_1.txt", np.column_stack([np.ones(len(chi2)), second, *columns.values()]), "%.7E")
    root.with_suffix(".paramnames").write_text("\n".join(columns))
    root.with_suffix(".ranges").write_text(
        "".join(f"{name} {lo} {hi}\n" for name, (lo, hi) in ranges.items())
    )
    if settings is not None:
        lines = [f"param[{name}] = 0 {lo} {hi} 1 1" for name, (lo, hi) in ranges.items() if name in columns]
        root.with_suffix(".inputparams").write_text("\n".join([*lines, *settings]))
    return root


def overlapping(root, **options):
    """Unit Gaussian data on a, b and c, under Gaussians on a and on a + b, which their sum does not tell apart."""
    precision = np.eye(3) + np.outer([1, 1, 0], [1, 1, 0]) + np.diag([1, 0, 0])
    a, b, c = np.random.default_rng(0).multivariate_normal(np.zeros(3), np.linalg.inv(precision), 2000).T
    columns = {"a": a, "b": b, "c": c, "zrei*": 20 + np.sin(a * b)}
    return write(root, columns, a**2 + b**2 + c**2, a**2 + (a + b) ** 2, **options)


def test_a_post_processed_chain_takes_the_prior_of_its_parent(tmp_path):
    child = overlapping(tmp_path / "base_post_BAO_zre", ranges=RANGES | {"zrei": (6.5, "N")})
    alone = es.compare(child, ["c ~ normal(0, 2)", "a ~ normal(0, 2)"])
    assert (alone.original.log_z, alone[1].log_bf) == (None, None)
    assert_within(alone[0].log_bf, alone[0].log_bf_err, log_z_normal(0, 2) - log_z_box(-9, 9))

    settings = [
        "prior[a] = 0 1",
        "prior[s] = 0 1",
        "linear_combination[s] = a b",
        "linear_combination_weights[s] = 1 1",
    ]
    overlapping(tmp_path / "base", settings=settings)
    result = es.evidence(child)
    # The prior of a and b is a Gaussian whose precision has determinant 1. With the data's, that becomes 5.
    assert_within(result.log_z, result.log_z_err, np.log(np.sqrt(2 * np.pi / 5) / 18), most=0.01)
    assert (result.prior[-1], result.convention) == ("zrei >= 6.5", "zero likelihood")

    overlapping(tmp_path / "base", settings=["prior[a] = 0 3"])
    assert es.read(child).unknown_priors == ["a", "b"]


@pytest.mark.parametrize("coolings", [(), (4,), (2,), (2, 2)])
def test_cooling_by_getdist_is_not_repeated(tmp_path, coolings):
    getdist = pytest.importorskip("getdist")
    a, b, c = np.random.default_rng(0).normal(size=(3, 400))
    chi2, settings = a**2 + b**2 + c**2, ["temperature = 4", "prior[a] = 1 1"]
    root = write(tmp_path / "hot", {"a": a, "b": b, "c": c}, chi2, (a - 1) ** 2, RANGES, settings, 4)
    loaded = getdist.loadMCSamples(str(root), no_cache=True)
    for cooling in coolings:
        loaded.cool(cooling)
    samples = read(loaded)
    np.testing.assert_allclose(samples.log_likelihood, -chi2 / 2, atol=1e-4)
    expected = normalised_weights(-0.75 * (chi2 + (a - 1) ** 2) / 2)
    np.testing.assert_allclose(normalised_weights(samples.log_weights), expected, rtol=1e-4)


def test_the_astro_prior_on_omegabh2_is_normalised(tmp_path):
    omegabh2, h = np.random.default_rng(0).normal([0.022, 0.7], [0.0005, 0.02], (2000, 2)).T
    columns = {"omegab": omegabh2 / h**2, "H0": 100 * h, "omegabh2*": omegabh2}
    settings = ["parameterization = astro", "prior[omegabh2] = 0.022 0.0005"]
    chi2, chi2_prior = ((h - 0.7) / 0.02) ** 2 - 4 * np.log(h), ((omegabh2 - 0.022) / 0.0005) ** 2
    ranges = {"omegab": (0.01, 0.1), "H0": (60, 80)}
    result = es.evidence(write(tmp_path / "astro", columns, chi2, chi2_prior, ranges, settings))
    # With omegab integrated out the prior of h goes as 1 / h**2, which the factor h**2 in L cancels.
    truth = np.log(0.02 / stats.norm.pdf(0) / (1 / 0.6 - 1 / 0.8))
    assert_within(result.log_z, result.log_z_err, truth, most=0.02)


@pytest.mark.parametrize("folder", ["cosmomc", "getdist"])
@pytest.mark.parametrize("option", ["log_likelihood", "log_prior", "log_posterior"])
def test_column_options_are_not_ignored(folder, option):
    assert f"{option} does not apply" in refusal(FOLDER / folder, **{option: "-col2"}).replace("=", "")
