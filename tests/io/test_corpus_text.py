"""Published runs in the text formats, against what was worked out from their files by other means."""

import numpy as np
import pytest

from evidencesens.arrays import log_sum, normalised_weights
from tests.io.object_checks import assert_text_parses_back, read
from tests.io.text_checks import said

# folder: format, kind, rows, chains, sampled, the sampler's ln Z
RUNS = {
    "r-spa-bk18-getdist": ("getdist", "mcmc", 13331, 1, 2, None),
    "mnu-litebird-montepython": ("montepython", "mcmc", 22655, 4, 7, None),
    "mnu-desy5-planck-polychord": ("cosmosis", "nested", 8241, 1, 8, -1144.569),
    "mnu-desy5-planck-emcee": ("cosmosis", "ensemble", 18900, 27, 8, None),
    "w0wa-dovekie-nautilus": ("cosmosis", "independent", 18432, 1, 5, -823.402),
    "lcdm-dovekie-nautilus": ("cosmosis", "independent", 16384, 1, 3, -822.495),
    "w0wa-cobaya-wide": ("cobaya", "mcmc", 6692, 1, 3, None),
    "w0wa-cobaya-narrow": ("cobaya", "mcmc", 4560, 1, 3, None),
    "planck-desi-cobaya-extprior": ("cobaya", "mcmc", 6369, 4, 30, None),
    "planck18-cosmomc-post": ("cosmomc", "mcmc", 4126, 3, 27, None),
    "bao-polychord-narrow": ("polychord", "nested", 1494, 1, 6, -4.238),
    "des3x2pt-cosmosis-multinest": ("cosmosis", "nested", 3425, 1, 18, 3682.006),
    "kids1000-montepython-ns": ("montepython", "nested", 16881, 1, 12, None),
    "kernelphase-multinest": ("multinest", "nested", 6904, 1, 3, -157.424),
    "pdf-ultranest": ("ultranest", "nested", 3549, 1, 13, -18.905),
}


@pytest.mark.parametrize("name", RUNS)
def test_counts_priors_and_evidence(corpus, name):
    samples = read(corpus / name)
    chains = 1 if samples.chain is None else samples.chain.max() + 1
    own = samples.sampler_evidence and round(samples.sampler_evidence.log_z, 3)
    assert (samples.source.format, samples.kind, samples.n_rows, chains, len(samples.sampled), own) == RUNS[
        name
    ]
    assert (samples.log_likelihood is None) == (name == "r-spa-bk18-getdist")
    assert not samples.missing
    if name in ("bao-polychord-narrow", "kernelphase-multinest", "r-spa-bk18-getdist"):
        assert not samples.prior.densities
        return
    assert samples.prior.parameters == samples.sampled
    assert_text_parses_back(samples.prior, samples.scope)
    density = samples.prior.log_density(samples.columns)
    assert np.isfinite(density).all()
    if samples.log_prior is not None:
        gap = density - samples.log_prior
        assert np.ptp(gap) < 5e-3
        assert abs(gap.mean()) < 1e-3 or samples.source.format == "cosmomc"


def test_planck_likelihoods_hold_no_prior(corpus):
    samples = read(corpus / "planck18-cosmomc-post")
    total = samples.columns["chi2_CMB"] + samples.columns["chi2_BAO"]
    np.testing.assert_allclose(samples.log_likelihood, -total / 2, rtol=0, atol=2e-3)
    assert [extra.text for extra in samples.prior.extras] == [
        "aksz + 1.6 * asz143 *= normal(9.5, 3)",
        "20 <= H0 and H0 <= 100",
    ]
    assert samples.burn_in_removed

    samples = read(corpus / "planck-desi-cobaya-extprior")
    total = sum(samples.columns[f"chi2__{kind}"] for kind in ("CMB", "BAO", "SN"))
    lensing = samples.columns["chi2__act_dr6_lenslike.ACTDR6LensLike"]
    gap = total + 2 * samples.log_likelihood
    assert np.allclose(gap, 0, atol=0.01) or np.allclose(gap, -lensing, atol=0.01)
    assert samples.prior.extras[0].names == ("ksz_norm", "A_sz")
    assert not samples.prior.unintegrable
    assert "has not converged" in said(samples)


def test_polychords_points_give_its_evidence(corpus):
    samples = read(corpus / "bao-polychord-narrow/test")
    assert log_sum(samples.log_weights) == pytest.approx(-4.235, abs=0.005)  # anesthetic's value
    assert samples.sampler_evidence.log_usable == 0  # all 156 draws are among the points


def test_the_limit_on_r(corpus):
    samples = read(corpus / "r-spa-bk18-getdist/CLASS")
    limit = np.quantile(
        samples.columns["r"], 0.95, weights=normalised_weights(samples.log_weights), method="inverted_cdf"
    )
    assert limit == pytest.approx(0.034, abs=0.001)


def test_montepythons_quirks(corpus):
    samples = read(corpus / "mnu-litebird-montepython/2021-12-10_300000_")
    assert samples.prior.without_extras.bounds("m_ncdm") == (0, np.inf)
    assert (samples.scales["A_s"], samples.sampled[4]) == (1e-9, "100theta_s")
    assert not samples.usable[samples.chain == 1][:134].any()
    assert (
        read(corpus / "kids1000-montepython-ns").prior.without_extras.marginal("D_z3").text
        == "normal(1.11, 1)"
    )


def test_multinests_two_evidences_disagree_on_des(corpus):
    assert "3685.40 (ordinary, from the weights): they disagree" in said(
        read(corpus / "des3x2pt-cosmosis-multinest")
    )
