"""Answers on published runs, against their samplers and against separate runs."""

import math

import pytest

import evidencesens as es
from evidencesens.reasons import Code

BAO_PRIOR = (
    "p0 ~ uniform(0.0211, 0.0235); p1 ~ uniform(0.108, 0.131); p2 ~ uniform(1.038, 1.044);"
    "p3 ~ uniform(0.01, 0.16); p4 ~ uniform(0.938, 1); p5 ~ uniform(2.95, 3.25)"
)
KERNEL_PHASE = {
    "names": "separation angle contrast",
    "prior": "separation ~ uniform(40, 200); angle ~ uniform(0, 360); contrast ~ uniform(100, 1000)",
}


@pytest.fixture(scope="module")
def dovekie(corpus):
    return es.read(corpus / "w0wa-dovekie-nautilus"), es.read(corpus / "lcdm-dovekie-nautilus")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bao-polychord-narrow", {"prior": BAO_PRIOR}),
        ("mnu-desy5-planck-polychord", {}),
        ("kernelphase-multinest", KERNEL_PHASE),
        ("gw-bilby", {}),
    ],
)
def test_agrees_with_its_sampler(corpus, name, options):
    result = es.evidence(corpus / name, **options)
    assert abs(result.log_z - result.sampler_log_z) < 3 * math.hypot(
        result.log_z_err, result.sampler_log_z_err
    )
    if name == "gw-bilby":
        assert result.log_bf_vs_noise == pytest.approx(7334.334, abs=3 * 0.455)


def test_dovekie_evidences_and_the_unstated_cut(dovekie):
    extended, simple = map(es.evidence, dovekie)
    assert (extended.log_z, simple.log_z) == pytest.approx((-823.402, -822.495), abs=0.03)
    assert any("--w + cosmological_parameters--wa < " in warning for warning in extended.warnings)
    assert not simple.warnings


def test_dovekie_savage_dickey_matches_the_separate_run(dovekie):
    unstated = es.compare(dovekie[0], ["w = -1; wa = 0"], null=dovekie[1])
    stated = es.compare(dovekie[0], ["w = -1; wa = 0"], null=dovekie[1], prior="w + wa < 0")
    assert abs(unstated[0].log_bf - 0.907) < min(0.2, 4 * math.hypot(unstated[0].log_bf_err, 0.014))
    assert stated[0].log_bf - unstated[0].log_bf == pytest.approx(-0.104, abs=0.01)
    assert (unstated.original.log_bf_vs_null, stated.original.log_bf_vs_null) == pytest.approx(
        (-0.907, -0.803), abs=0.03
    )


def test_both_neutrino_floors_are_answered(corpus):
    normal, inverted = es.compare(
        corpus / "mnu-desy5-planck-polychord", [f"mnu ~ uniform({m}, 0.6)" for m in (0.059, 0.1)]
    )
    assert 0 < normal.log_bf < 0.03
    assert inverted.log_bf == pytest.approx(
        -0.33, abs=0.07
    )  # the share of rows above 0.1, over that of the prior


def test_missing_columns_lose_ln_z_and_keep_bayes_factors(corpus):
    result = es.compare(corpus / "r-spa-bk18-getdist", ["r ~ loguniform(1e-5, 1)", "r = 0"], prior="flat")
    assert (result.original.log_z, result[0].log_z) == (None, None)
    assert [row.log_bf for row in result] == pytest.approx([4.03, 4.23], abs=0.15)


@pytest.mark.parametrize(
    "name",
    [
        "planck-desi-cobaya-extprior",
        "lcdm-emcee-h5",
        "bigravity-emcee-h5-interrupted",
        "mnu-desy5-planck-emcee",
    ],
)
def test_unconverged_runs_are_withheld(corpus, name):
    run = es.read(corpus / name)
    assert run.faults()
    assert es.evidence(run).log_z is None


def test_an_improper_prior_asks_for_limits(corpus):
    result = es.compare(
        corpus / "mnu-litebird-montepython",
        ["mnu ~ uniform(0.1, 0.6)"],
        null="mnu ~ uniform(0.06, 0.6)",
        define="mnu = 3*m_ncdm",
    )
    assert 'prior="' in result.original.reason
    assert result[0].log_bf_vs_null < 0


def test_des_ln_z_lies_between_its_samplers_two_values_and_the_user_is_told(corpus):
    """MultiNest's importance sum gives 3682.01 and its own weights 3685.40, so the run contradicts itself.

    An independent flow fitted to the same ln L gave 3683.55. No truth is known, so this holds us to that second
    opinion, and to an error that reaches the sampler's value.
    """
    result = es.evidence(corpus / "des3x2pt-cosmosis-multinest")
    assert result.log_z_err == pytest.approx(abs(result.log_z - result.sampler_log_z) / 2, rel=0.1)
    assert result.log_z == pytest.approx(3683.55, abs=0.4)
    assert result.sampler_log_z == pytest.approx(3682.006, abs=1e-3)
    assert any("differs from the sampler's" in warning for warning in result.warnings)


def test_a_posterior_that_no_flow_fits_gets_no_ln_z(corpus):
    result = es.evidence(corpus / "pdf-ultranest")
    assert result.log_z is None
    assert [reason.code for reason in result.reasons] == [Code.POOR_FLOW]
    assert result.sampler_log_z == pytest.approx(-18.905, abs=1e-3)
