import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from evidencesens.errors import InputError, SpecError
from evidencesens.priors.expressions import Expr, column, negated, number
from evidencesens.priors.grammar import parse_expression, split_label
from evidencesens.priors.lambdas import read_lambda
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.priors.spec import apply, read

RNG = np.random.default_rng(0)
COLUMNS = {
    name: RNG.normal(size=300) for name in ("100theta_s", "cosmo--w", "wa", "ln10^{10}A_s", "COSMO--SIGMA_8")
}
COLUMNS |= {"logr": RNG.uniform(-5, -1, 300), "m1": RNG.uniform(30, 40, 300), "m2": RNG.uniform(10, 20, 300)}
SCOPE = Scope(COLUMNS, tuple(name for name in COLUMNS if not name.isupper())).defining(
    "r = 10**logr; mc = (m1*m2)**0.6 / (m1 + m2)**0.2; q = m2/m1"
)
SPECS = [
    "100theta_s ~ 0.3*normal(0, 1) + 0.7*cauchy(0, 2)",
    "ln10^{10}A_s ~ uniform(-5, 5)",
    "w = -1; wa = 0",
    "(w, wa) ~ mvnormal([0, 0], [[1, 0.5], [0.5, 1]])",
    "(w, wa) *= mvnormal([0, 0], [[1, 0.5], [0.5, 1]])",
    "sigma_8 *= normal(0.8, 0.1)",
    "-1 < w + wa <= 1e-3",
    "w *= exp(-w**2)",
    "r ~ uniform(0, 0.5)",
    "mc ~ uniform(10, 30); q ~ uniform(0.2, 1)",
]


@pytest.mark.parametrize("spec", SPECS)
def test_resolved_text_reads_back(spec):
    prior = read(spec, SCOPE)
    assert prior.statements
    assert read(prior.text, SCOPE) == prior


@pytest.mark.parametrize(
    "typed",
    [
        "w~Uniform(-3,1)",
        " cosmo--w  ~  uniform( lo=-3, hi=1 ) ;",
        "w \u223c uniform(\u22123, 1)\r\n",
        {"w": stats.uniform(-3, 4)},
    ],
)
def test_ways_of_typing_one_prior(typed):
    assert read(typed, SCOPE).text == "cosmo--w ~ uniform(-3, 1)"


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ("waa ~ uniform(0, 1)", "did you mean 'wa'"),
        ("sigma_8 ~ uniform(0, 1)", r"derived.*\*="),
        ("wa ~ uniform(0, 1", "ends too soon"),
        ("wa", "not a statement"),
        ("", "empty"),
        ("wa = uniform(0, 1)", "'=' fixes a value"),
        ("wa = 0; wa = 1", "cannot take 2 priors"),
        ("wa**2 ~ uniform(0, 1)", "not a one-to-one"),
        ("mc ~ uniform(10, 30)", "needs a proper prior on m1, m2"),
        ("__import__('os').getcwd() < 1", "cannot read"),
        ("open('x') < wa", "not arithmetic"),
        ("(w, wa) ~ mvnormal([0, 0], [[1, 2], [2, 1]])", "positive definite"),
        ("wa < " + "-(" * 500 + "wa" + ")" * 500, "nested more than"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_spec_names_the_cause(spec, says):
    with pytest.raises(SpecError, match=says):
        read(spec, SCOPE)


def test_a_new_density_replaces_the_old_and_cuts_stay():
    old = read("w ~ uniform(-3, 1); wa ~ uniform(-3, 2); w + wa < 0", SCOPE)
    new = apply(old, "wa ~ normal(0, 1)", SCOPE)
    assert new.statements == ("cosmo--w ~ uniform(-3, 1)", "wa ~ normal(0, 1)", "cosmo--w + wa < 0")


def test_extras_are_normalised_where_the_prior_allows():
    prior = read("w ~ uniform(-3, 1); wa ~ uniform(-3, 2); w + wa < 0", SCOPE)
    cut, left = prior.log_normalisation, prior.unintegrable
    assert (cut.value, left) == (pytest.approx(np.log(1 - 4.5 / 20), abs=3e-4), ())
    prior = read("w ~ normal(0, 2); w *= normal(1, 0.1)", SCOPE)
    term = prior.log_normalisation
    assert term.value == pytest.approx(stats.norm.logpdf(1, scale=np.hypot(2, 0.1)), abs=3e-4)
    prior = read("w ~ normal(0, 2); sigma_8 *= normal(1, 0.1)", SCOPE)
    nothing, left = prior.log_normalisation, prior.unintegrable
    assert (nothing.value, len(left)) == (0, 1)


def test_change_of_variable_has_its_jacobian():
    density = read("r ~ uniform(0, 0.5)", SCOPE).densities[0]
    total = integrate.quad(
        lambda x: np.exp(density.log_density({"logr": np.array([x])})[0]), -20, np.log10(0.5)
    )[0]
    assert total == pytest.approx(1)
    assert density.marginal("logr").support == (-np.inf, pytest.approx(np.log10(0.5)))
    np.testing.assert_allclose(10 ** density.draw(np.array([[1e-9], [0.3]]))[:, 0], [5e-10, 0.15])

    pair = read("mc ~ uniform(10, 30); q ~ uniform(0.2, 1)", SCOPE)
    m1, m2 = COLUMNS["m1"], COLUMNS["m2"]
    chirp = (m1 * m2) ** 0.6 / (m1 + m2) ** 0.2
    np.testing.assert_allclose(pair.log_density(COLUMNS), np.log(chirp / m1**2 / 16))


def test_an_axis_holds_the_extras_on_that_parameter_alone():
    prior = read("wa ~ uniform(-3, 3); w ~ uniform(0, 1); wa > 0; w + wa < 1; wa *= exp(-wa)", SCOPE)
    assert prior.marginal("wa").cdf(np.array([1.0]))[0] == pytest.approx(stats.truncexpon(3).cdf(1), abs=1e-5)
    assert Prior().marginal("wa") is None


@pytest.mark.parametrize(
    ("spec", "label"),
    [
        ("log: r = 0", "log"),
        ("r = 0", "r = 0"),
        ("Occam's (x2): r = 0", "Occam's (x2)"),
        ('r ~ tabulated("a:b")', None),
    ],
)
def test_labels(spec, label):
    assert split_label(spec)[0] == (label or spec)


def test_lambdas_are_read_and_never_run(tmp_path):
    names, body = read_lambda("lambda a, b: stats.norm.logpdf(a + 1.6*b, loc=9.5, scale=3.0)")
    assert body({"a": 1.0, "b": 2.0}) == pytest.approx(stats.norm.logpdf(4.2, 9.5, 3))
    assert read_lambda(f"lambda a: open({str(tmp_path / 'ran')!r}, 'w')") == (("a",), None)
    assert read_lambda("import_module('x').f") == (None, None)
    assert names == ("a", "b")
    assert not list(tmp_path.iterdir())


LEAVES = st.sampled_from(["a", "100b", "c--d", "odd name"]).map(column) | st.floats(-1e9, 1e9).map(number)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(
            lambda op, a, b: Expr(op, (a, b)),
            st.sampled_from(["+", "-", "*", "/", "**", "max"]),
            inner,
            inner,
        )
        | inner.map(negated)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(TREES)
def test_any_expression_reads_back_from_its_text(tree):
    assert parse_expression(tree.text) == tree


WORDS = [
    "w",
    "wa",
    "r",
    "~",
    "=",
    "*=",
    "<",
    "(",
    ")",
    ",",
    ";",
    "[",
    "]",
    "1",
    "1e999",
    "-",
    "+",
    "*",
    "**",
    "/",
    "0",
]
WORDS += [
    "uniform",
    "normal",
    "mvnormal",
    "tabulated",
    "truncated",
    "exp",
    "scipy.t",
    "'s'",
    "and",
    "list",
    "(0, 1)",
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.sampled_from(["", "w ~", "w *=", "w, wa ~", "w =", "w <"]),
    st.lists(st.sampled_from(WORDS), max_size=8) | st.text().map(list),
)
def test_any_text_is_a_prior_or_one_line_of_error(start, words):
    try:
        prior = read(start + " ".join(words), SCOPE)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert read(prior.text, SCOPE) == prior
