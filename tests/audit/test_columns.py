from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.audit import audit
from evidencesens.io import read_samples
from evidencesens.reasons import Code
from tests.audit.made import made, normal, only, rounded, spoils

N = 3000
FUNCTIONS = {
    "sum": lambda a, b: a + 2 * b,
    "product": lambda a, b: a * b,
    "square": lambda a, b: a**2,
    "exponential": lambda a, b: 10**a,
    "power law": lambda a, b: (8 + a) * np.sqrt(6 + b),
    "ratio": lambda a, b: (a + b) / (10 + a),
    "sine": lambda a, b: np.sin(a) + 0.3 * b,
}


def with_function(name, d):
    x = normal(N, d)
    return rounded(np.column_stack([x, FUNCTIONS[name](x[:, 0], x[:, 1])]), 7), -0.5 * (x**2).sum(axis=1)


@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_derived_column_among_the_sampled_ones_is_named(name, d):
    samples = made(*with_function(name, d))
    finding = only(samples)
    assert finding.spoils == "parameters"
    assert {"a", samples.sampled[-1]} <= set(finding.parameters) <= {"a", "b", samples.sampled[-1]}


@pytest.mark.parametrize("bend", [0, 1])
@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_thin_posterior_is_not_taken_for_a_function(width, bend):
    z = normal(N, 3)
    x = np.column_stack([z[:, :2], z[:, 0] + bend * z[:, 1] ** 2 + width * z[:, 2]])
    assert spoils(made(rounded(x, 8), -0.5 * (z**2).sum(axis=1))) == []


def test_numerical_noise_in_a_derived_column_is_told_from_a_thin_direction_by_ln_l():
    z = normal(N, 10)
    x = np.column_stack([z[:, :9], z[:, 0] + z[:, 1] + 0.01 * z[:, 9]])
    assert only(made(x, -0.5 * (z[:, :9] ** 2).sum(axis=1))).parameters == ("a", "b", "p9")
    assert spoils(made(x, -0.5 * (z**2).sum(axis=1))) == []


def test_unmarked_columns_are_derived_only_where_they_follow_from_those_with_priors():
    prior = "a ~ uniform(-9, 9); b ~ uniform(-9, 9)"
    result = audit(made(*with_function("ratio", 2), prior, roles_known=False))
    assert result.samples.sampled == ("a", "b")
    assert "took c as derived" in result.samples.source.notes[0]
    assert not result.findings
    result = audit(made(*with_function("ratio", 3), prior, roles_known=False))
    assert result.samples.sampled == ("a", "b", "c", "d")
    marked = audit(made(*with_function("ratio", 2), prior))
    assert marked.samples.sampled == ("a", "b", "c")
    assert marked.findings[0].parameters == ("c",)


def test_a_constant_column_is_fixed_unless_it_has_a_prior():
    x = np.column_stack([normal(N, 1), np.zeros(N)])
    assert audit(made(x, prior="a ~ uniform(-9, 9)")).samples.sampled == ("a",)
    assert only(made(x)).parameters == ("b",)


def test_a_discrete_column_is_named():
    x = normal(N, 2)
    assert only(made(np.column_stack([x, np.arange(N) % 3]))).parameters == ("c",)


def test_columns_that_the_files_name_but_lack_spoil_the_values():
    assert spoils(made(normal(N, 2), missing=("tau",))) == ["values"]


def test_rows_outside_the_stated_prior_spoil_its_parameters():
    x = normal(N, 2)
    assert spoils(made(x, prior="a ~ uniform(-90, 90); b ~ uniform(-5, 5)")) == []
    finding = only(made(x, prior="a ~ uniform(-90, 90); b ~ uniform(-5, 2)"))
    assert (finding.spoils, finding.parameters) == ("parameters", ("b",))
    assert f"{(x[:, 1] > 2).sum()} of 3,000 rows" in finding.message
    assert only(made(x, prior="a ~ uniform(-9, 9); b ~ uniform(-9, 9); a + b < 1")).parameters == ("a", "b")


@pytest.mark.parametrize(
    ("prior", "row"),
    [
        ("a ~ uniform(0, pi); b ~ uniform(0, 4)", (3.141593, 0.5)),
        ("a ~ uniform(0, 4); b ~ beta(2, 2)", (1.0, 1.0)),
        ("a ~ uniform(0, 4); b ~ uniform(0, 4); a + b < 4", (3.333334, 0.6666664)),
        ("a ~ uniform(0, 4); log(b) ~ uniform(-20, 1)", (1.0, 2.718282)),
    ],
)
def test_rounding_at_an_edge_is_mended_and_a_real_excess_is_not(prior, row):
    x = rounded(np.random.default_rng(0).random((N, 2)), 7)
    x[9] = row
    samples = replace(made(x, np.zeros(N), prior), log_likelihood=None)
    result = audit(samples)
    assert not result.findings
    assert np.isfinite(result.samples.prior.log_density(result.samples.columns)).all()
    assert np.allclose(np.column_stack(list(result.samples.columns.values())), x, rtol=1e-6, atol=0)
    assert (samples.columns["a"][9], samples.columns["b"][9]) == row
    x[9] *= 1.0001
    assert spoils(made(x, np.zeros(N), prior)) == ["parameters"]


def under(prior, normalised=True):
    """Rows whose stored prior is a ~ uniform(-10, 10), b ~ normal(0, 2), c ~ uniform(-10, 10)."""
    x = normal(N, 3)
    log_prior = stats.norm.logpdf(x[:, 1], 0, 2) - 2 * np.log(20)
    log_l = -0.5 * (x**2).sum(axis=1) - log_prior
    return made(
        x, log_l, f"{prior}; c ~ uniform(-10, 10)", log_prior=log_prior, log_prior_normalised=normalised
    )


def test_the_stated_prior_is_held_to_the_stored_column():
    assert spoils(under("a ~ uniform(-10, 10); b ~ normal(0, 2)")) == []
    for wrong in ("b ~ normal(0, 2.5)", "b ~ uniform(-9, 9)", "b ~ cauchy(0, 2)"):
        finding = only(under(f"a ~ uniform(-10, 10); {wrong}"))
        assert (finding.spoils, finding.parameters) == ("parameters", ("b",))
    wider = "a ~ uniform(-20, 20); b ~ normal(0, 2)"
    assert only(under(wider)).spoils == "constant"
    assert "0.693 below" in only(under(wider)).message
    assert spoils(under(wider, normalised=False)) == []


@pytest.mark.parametrize("d", [1, 4, 25])
@pytest.mark.parametrize(
    ("factor", "words"), [(-1, "sign is wrong"), (2, "times as fast"), (0.5, "falls only")]
)
def test_a_misread_ln_l_withholds_every_number(d, factor, words):
    x = normal(N, d)
    assert spoils(made(x)) == []
    finding = only(made(x, factor * -0.5 * (x**2).sum(axis=1)))
    assert finding.spoils == "everything"
    assert words in finding.message


def test_a_wrong_sign_shows_through_a_rightly_stated_prior():
    x, prior = normal(N, 3), "a ~ uniform(-9, 9); b ~ uniform(-9, 9); c ~ normal(0, 1)"
    log_l = -0.5 * (x[:, :2] ** 2).sum(axis=1)
    assert spoils(made(x, log_l, prior)) == []
    assert "sign is wrong" in only(made(x, -log_l, prior)).message


@pytest.mark.parametrize(("kept", "sampled"), [(2, 18), (1, 6), (10, 22)])
def test_missing_columns_show_in_the_scatter_of_ln_l(kept, sampled):
    x = normal(N, sampled)
    finding = only(made(x[:, :kept], -0.5 * (x**2).sum(axis=1)))
    assert finding.spoils == "values"
    assert "some are missing" in finding.message


def product(*parts):
    def shape(rng):
        x = np.column_stack([part.rvs(N, random_state=rng) for part in parts])
        return x, sum(part.logpdf(values) for part, values in zip(parts, x.T, strict=True))

    return shape


def student(d, freedom):
    def shape(rng):
        t = stats.multivariate_t(np.zeros(d), df=freedom)
        x = t.rvs(N, random_state=rng)
        return x, t.logpdf(x)

    return shape


def funnel(rng):
    z = rng.standard_normal((N, 10))
    x = np.column_stack([3 * z[:, 0], np.exp(1.5 * z[:, :1]) * z[:, 1:]])
    return x, -0.5 * (z**2).sum(axis=1) - 9 * 1.5 * z[:, 0]


def modes(d, share, width):
    def shape(rng):
        z, second = rng.standard_normal((N, d)), rng.random(N) < share
        height = np.where(second, np.log(share) - d * np.log(width), np.log(1 - share))
        return np.where(second[:, None], 12 + width * z, z), height - 0.5 * (z**2).sum(axis=1)

    return shape


def ring(rng):
    z, angle = rng.standard_normal(N), rng.uniform(0, 2 * np.pi, N)
    radius = 1 + 0.01 * z
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]), -0.5 * z**2 - np.log(radius)


SHAPES = {
    "student 2": student(2, 2),
    "student 10": student(10, 4),
    "student 30": student(30, 3),
    "student 30, mild": student(30, 40),
    "funnel": funnel,
    "flat directions": product(stats.norm(), *[stats.uniform()] * 6),
    "half flat": product(*[stats.norm(), stats.uniform()] * 4),
    "edges": product(stats.halfnorm(), stats.expon(), stats.truncnorm(-1.5, 1.5), stats.norm()),
    "cut short": product(*[stats.truncnorm(-1.5, 1.5)] * 3),
    "both ends": product(*[stats.beta(0.5, 0.5)] * 3),
    "log-uniform": product(stats.loguniform(1e-5, 1), stats.loguniform(1e-8, 1), stats.norm()),
    "two modes": modes(1, 0.5, 1),
    "a far spike": modes(2, 0.2, 0.01),
    "a far haze": modes(8, 0.05, 2),
    "ring": ring,
}


@pytest.mark.parametrize("name", SHAPES)
def test_no_sign_fires_on_an_honest_posterior(name):
    for seed in range(3):
        assert audit(made(*SHAPES[name](np.random.default_rng(seed)))).findings == ()


@pytest.mark.parametrize(
    ("level", "expected"), [(1e3, []), (3e4, ["nothing"]), (3e5, ["values"]), (3e7, ["values"])]
)
def test_six_digits_of_a_large_ln_l_are_too_few(level, expected):
    x = normal(N, 4)
    assert spoils(made(x, rounded(-level - 0.5 * (x**2).sum(axis=1), 6))) == expected


def test_stored_columns_must_add_up():
    samples = under("a ~ uniform(-10, 10); b ~ normal(0, 2)")
    assert spoils(replace(samples, log_posterior=samples.log_likelihood + samples.log_prior + 7)) == []
    assert spoils(replace(samples, log_posterior=samples.log_likelihood)) == ["values"]


@pytest.mark.parametrize("name", ["bkp_uniform_r", "bkp_log_r"])
def test_a_halved_ln_l_shows_on_a_posterior_that_is_far_from_gaussian(name):
    samples = read_samples(Path(__file__).parents[2] / "chains" / name)
    assert spoils(samples) == []
    finding = only(replace(samples, log_likelihood=samples.log_likelihood / 2, log_posterior=None))
    assert finding.spoils == "everything"
    assert "halved" in finding.message


@pytest.mark.parametrize("d", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("width", [0.4, 0.7, 1.2])
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_weak_likelihood_between_edges_is_not_taken_for_a_halved_one(d, width, norm):
    x = normal(60_000, d)
    size = np.linalg.norm(x, norm, axis=1)
    x = x[size < np.quantile(size, width / 2) if norm < 3 else size < width + 0.5][:N]
    assert not any("halved" in finding.message for finding in audit(made(x)).findings)


def test_modes_visited_out_of_proportion_are_not_taken_for_a_halved_ln_l():
    x = normal(N, 2)
    x[: 9 * N // 10] = 0.3 * x[: 9 * N // 10] + 9
    log_l = np.logaddexp(-0.5 * (x**2).sum(axis=1), -0.5 * (((x - 9) / 0.3) ** 2).sum(axis=1) - np.log(0.09))
    assert not any("halved" in finding.message for finding in audit(made(x, log_l)).findings)


def test_a_value_whose_square_overflows_counts_as_infinite():
    x = normal(N, 3)
    samples = made(x, prior="")
    samples.columns["a"][0] = 1e308
    result = audit(samples)
    assert (result.findings, result.rows[0]) == ((), 1)


def test_a_column_scaled_by_its_largest_value_may_hold_weights():
    x = normal(N, 2)
    values = np.exp(-0.2 * (x**2).sum(axis=1))

    def codes(p):
        run = es.read({"a": x[:, 0], "b": x[:, 1], "p": p}, prior="a ~ uniform(-9, 9); b ~ uniform(-9, 9)")
        return [fault.code for fault in run.faults()]

    assert codes(values / values.max()) == [Code.POSSIBLE_WEIGHTS]
    assert Code.POSSIBLE_WEIGHTS not in codes(values)
