import numpy as np
import pytest
from scipy import integrate, stats

from evidencesens.errors import SpecError
from evidencesens.priors.catalogue import FAMILIES, family
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.per_row import per_row

SAME = {
    "uniform(-1, 3)": stats.uniform(-1, 4),
    "loguniform(1e-5, 0.5)": stats.loguniform(1e-5, 0.5),
    "normal(2, 0.3)": stats.norm(2, 0.3),
    "truncnormal(1, 2, 0, 5)": stats.truncnorm(-0.5, 2, 1, 2),
    "truncnormal(0, 1, 40, 41)": stats.truncnorm(40, 41),
    "halfnormal(0.05)": stats.halfnorm(scale=0.05),
    "lognormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "cauchy(1, 0.7)": stats.cauchy(1, 0.7),
    "exponential(2)": stats.expon(scale=2),
    "gamma(2.5, 3)": stats.gamma(2.5, scale=3),
    "beta(0.5, 4)": stats.beta(0.5, 4),
    "powerlaw(2, 0, 3)": stats.powerlaw(3, scale=3),
    "powerlaw(-2.35, 5, 100)": stats.truncpareto(1.35, 20, scale=5),
    "powerlaw(-3, 2, inf)": stats.pareto(2, scale=2),
    "tabulated([0, 1, 3], [0, 7, 0])": stats.triang(1 / 3, scale=3),
    "truncated(exponential(2), 0, 3)": stats.truncexpon(1.5, scale=2),
    "uniform(0, 1) + 3*uniform(1, 4)": stats.uniform(0, 4),
    "scipy.t(3, scale=2)": stats.t(3, scale=2),
}
WHOLE = {
    "integers(2, 7)": stats.randint(2, 8),
    "bernoulli(0.3)": stats.bernoulli(0.3),
    "poisson(3.5)": stats.poisson(3.5),
    "categorical([1, 2, 1], 5)": stats.binom(2, 0.5, loc=5),
}
CIRCULAR = {
    "wrapped(cauchy(0, 0.5), 0, 2*pi)": stats.wrapcauchy(np.exp(-0.5)),
    "wrapped(vonmises(0.2, 3), 0, 2*pi)": stats.vonmises(3, 0.2),
    "vonmises(pi, 3)": stats.vonmises(3, np.pi),
    "periodic(0, 2*pi)": stats.uniform(0, 2 * np.pi),
}


def made(text):
    return family(parse_expression(text))


def test_every_family_is_compared():
    assert {text.partition("(")[0] for text in (*SAME, *WHOLE, *CIRCULAR)} >= set(FAMILIES)


@pytest.mark.parametrize("text", WHOLE)
def test_integer_family_matches_scipy_and_reads_back(text):
    ours, theirs, unit = made(text), WHOLE[text], np.linspace(0.003, 0.993, 37)
    k = theirs.ppf(unit)
    np.testing.assert_array_equal(ours.draw(unit), k)
    np.testing.assert_allclose(ours.log_pdf(k), theirs.logpmf(k), atol=1e-9)
    np.testing.assert_allclose(ours.cdf(k + 0.5), theirs.cdf(k), atol=1e-9)
    np.testing.assert_allclose(ours.cdf(ours.ppf(unit)), unit, atol=1e-9)
    assert made(ours.text) == ours


@pytest.mark.parametrize("text", CIRCULAR)
def test_circular_family_matches_scipy(text):
    ours, theirs, unit = made(text), CIRCULAR[text], np.linspace(0.003, 0.993, 37)
    x = ours.ppf(unit)
    np.testing.assert_allclose(ours.log_pdf(x), theirs.logpdf(x), atol=1e-5)
    np.testing.assert_allclose(theirs.cdf(x) - theirs.cdf(0), unit, atol=1e-5)


@pytest.mark.parametrize("text", [text for text in SAME if "[" not in text])
def test_family_is_the_same_when_its_numbers_are_columns(text):
    call, unit = parse_expression(text), np.linspace(0.003, 0.993, 37)

    def by_row(expr):
        if expr.op == "number":
            return Expr("*", (expr, column("one")))
        return Expr(expr.op, tuple(map(by_row, expr.args)), expr.leaf)

    ours, x = per_row(by_row(call), {"one": np.ones(37)}), SAME[text].ppf(unit)
    np.testing.assert_allclose(ours.log_pdf(x), SAME[text].logpdf(x), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(ours.cdf(x), unit, atol=1e-9)
    np.testing.assert_allclose(ours.ppf(unit), x, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("text", SAME)
def test_family_matches_scipy_and_reads_back(text):
    ours, theirs = made(text), SAME[text]
    unit = np.linspace(0.003, 0.993, 37)
    x = theirs.ppf(unit)
    np.testing.assert_allclose(ours.log_pdf(x), theirs.logpdf(x), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(ours.cdf(x), unit, atol=1e-9)
    np.testing.assert_allclose(ours.ppf(unit), x, rtol=1e-8, atol=1e-12)
    assert ours.support == pytest.approx(theirs.support())
    outside = np.array([ours.support[0] - 1, ours.support[1] + 1])
    assert (ours.log_pdf(outside[np.isfinite(outside)]) == -np.inf).all()
    assert made(ours.text) == ours


@pytest.mark.parametrize("text", SAME)
def test_scipy_objects_are_priors(text):
    x = SAME[text].ppf([0.1, 0.6])
    converted = scipy_object(SAME[text])
    np.testing.assert_allclose(converted.log_pdf(x), SAME[text].logpdf(x), atol=1e-9)
    assert made(converted.text) == converted


def test_newer_scipy_classes_and_histograms_are_priors():
    for law in (stats.Normal(mu=1, sigma=2), stats.rv_histogram(([1, 2], [0, 1, 2]), density=True)):
        converted = scipy_object(law)
        np.testing.assert_allclose(converted.cdf(converted.ppf(np.array([0.2, 0.9]))), [0.2, 0.9])


def test_mixture_is_normalised():
    mixture = made("0.2*normal(0, 0.1) + 0.6*cauchy(3, 1)")
    pieces = [(-np.inf, -1), (-1, 1), (1, np.inf)]
    assert sum(integrate.quad(lambda x: np.exp(mixture.log_pdf(x)), *p)[0] for p in pieces) == pytest.approx(
        1
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("unifrom(0, 1)", "did you mean 'uniform'"),
        ("loguniform(0, 1)", "lo > 0"),
        ("uniform(1, 0)", "lo < hi"),
        ("normal(0)", r"normal\(mean, sd\)"),
        ("normal(0, -1)", "sd > 0"),
        ("uniform(loc=1, scale=2)", r"uniform\(lo, hi\)"),
        ("normal(mu=0, mean=1, sd=1)", r"normal\(mean, sd\)"),
        ("truncnormal(0, 1, a=-1, b=1)", "lo, hi"),
        ("N(0, 4)", r"normal\(0, 4\) if .* normal\(0, sqrt\(4\)\) if"),
        ("2*normal(0, 1)", "always normalised"),
        ("tabulated([1, 0], [1, 1])", "increase"),
        ("scipy.poisson(3)", "no continuous distribution"),
        ("scipy.t(-1)", "does not accept"),
        ("uniform(0, hi)", "'hi' has no value"),
    ],
)
def test_bad_family_names_the_cause(text, says):
    with pytest.raises(SpecError, match=says):
        made(text)
