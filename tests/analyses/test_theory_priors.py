"""Forward maps, clouds of draws, relations and priors that depend on parameters, each against an independent truth."""

import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import evidencesens as es
from evidencesens.errors import InputError

STAROBINSKY = "N ~ uniform(50, 60); n_s = 1 - 2/N; r = 12/N**2"
GRID = (np.arange(4000) + 0.5) / 4000


def right(row, truth, most_error=0.2):
    """Given, within four errors of the truth, and with an error that says something."""
    assert row.log_bf is not None, row.reason
    assert row.log_bf_err < most_error
    assert row.log_bf == pytest.approx(truth, abs=4 * row.log_bf_err + 0.003)


def likelihood(n_s, r):
    """Over the evidence of the chain's own prior."""
    return stats.norm.pdf(n_s, 0.965, 0.004) * stats.truncnorm.pdf(r, -2 / 3, np.inf, 0.01, 0.015) * 0.2


def limit_on_r(with_log_l=False, **options):
    rng = np.random.default_rng(0)
    r, n_s = (
        stats.truncnorm.rvs(-2 / 3, np.inf, 0.01, 0.015, 8000, random_state=rng),
        rng.normal(0.965, 0.004, 8000),
    )
    options |= {"log_likelihood": np.log(likelihood(n_s, r))} if with_log_l else {}
    return es.read(
        {"n_s": n_s, "r": r},
        prior="n_s ~ uniform(0.8, 1.2); r ~ uniform(0, 0.5)",
        kind="independent",
        **options,
    )


@pytest.fixture(scope="module")
def cmb():
    return limit_on_r()


@pytest.fixture(scope="module")
def exact():
    return limit_on_r(with_log_l=True)


# Forward maps.


def test_curve_and_the_posterior_of_its_own_parameter(cmb, exact):
    n = 50 + 10 * GRID
    posterior = likelihood(1 - 2 / n, 12 / n**2)
    right(es.compare(cmb, STAROBINSKY)[0], np.log(posterior.mean()), 0.08)
    row = pickle.loads(pickle.dumps(es.compare(exact, STAROBINSKY)[0]))
    right(row, np.log(posterior.mean()), 0.01)
    # The prior's own mean, 55, is far outside this.
    assert row.summaries["N"].mean == pytest.approx(np.average(n, weights=posterior), abs=0.05)
    draws = row.draws(200)
    np.testing.assert_allclose(draws["r"], 12 / draws["N"] ** 2)


def test_surface_with_a_cut_and_a_prior_on_a_logarithm(exact):
    spec = "N ~ uniform(50, 60); log10(a) ~ uniform(-2, 3); a < N; n_s = 1 - 2/N; r = 12*a/(N*(N + 1.5*a))"
    n, a = np.meshgrid(50 + 10 * GRID[20::40], 10 ** (5 * GRID[2::4] - 2))
    values = likelihood(1 - 2 / n, 12 * a / (n * (n + 1.5 * a)))
    row = es.compare(exact, spec)[0]
    right(row, np.log(values[a < n].mean()), 0.02)
    assert abs(np.log(values.mean()) - row.log_bf) > 0.1
    assert (row.draws(500)["a"] < row.draws(500)["N"]).all()


@pytest.mark.parametrize("sqrt", [np.sqrt, math.sqrt], ids=["arrays", "single numbers"])
def test_python_function_is_the_same_map(exact, sqrt):
    spec = {"N": "uniform(50, 60)", ("n_s", "r"): lambda N: (1 - 2 / N, 12 / sqrt(N) ** 4)}
    assert es.compare(exact, spec)[0].log_bf == pytest.approx(
        es.compare(exact, STAROBINSKY)[0].log_bf, abs=1e-6
    )


def test_map_its_draws_and_its_inverse_agree(cmb, tmp_path):
    rng = np.random.default_rng(2)
    n, alpha = rng.uniform(50, 60, 20_000), 10 ** rng.uniform(0, 1.3, 20_000)
    n_s, r = 1 - 2 / n, 12 * alpha / n**2
    np.savetxt(tmp_path / "draws.txt", np.c_[r, n_s], header="r n_s")
    own = "N ~ uniform(50, 60); alpha ~ loguniform(1, 10**1.3)"
    run = es.read(cmb, define=["folds = 2/(1 - n_s)", "a = r*folds**2/12"])
    rows = es.compare(
        run,
        {
            "map": own + "; n_s = 1 - 2/N; r = 12*alpha/N**2",
            "file": f'(n_s, r) ~ samples("{tmp_path / "draws.txt"}")',
            "array": {("n_s", "r"): np.c_[n_s, r]},
            "table": pd.DataFrame({"n_s": n_s, "r": r, "N": n}),
            "inverse": "folds ~ uniform(50, 60); a ~ loguniform(1, 10**1.3)",
        },
    )
    for row in rows:
        right(row, np.log(likelihood(n_s, r).mean()), 0.06)
    assert rows["file"].log_bf == pytest.approx(rows["table"].log_bf) == rows["array"].log_bf


def test_lightest_neutrino_on_a_chain_that_sampled_a_third_of_the_sum():
    total = np.abs(np.random.default_rng(3).normal(0, 0.06, 8000))
    run = es.read({"m": total / 3}, prior="m ~ uniform(0, 1)", define="mnu = 3*m", kind="independent")
    for splittings in ((7.4e-5, 2.5e-3), (2.43e-3, 2.5e-3)):
        spec = "m0 ~ uniform(0, 0.5); mnu = m0 + sqrt(m0**2 + {}) + sqrt(m0**2 + {})".format(*splittings)
        sums = 0.5 * GRID + sum(np.sqrt((0.5 * GRID) ** 2 + each) for each in splittings)
        right(es.compare(run, spec)[0], np.log(3 * stats.halfnorm.pdf(sums, 0, 0.06).mean()), 0.1)


def test_own_parameter_in_a_family(cmb):
    hi = 0.01 * 10**GRID
    truth = np.log(np.mean(stats.truncnorm.cdf(hi, -2 / 3, np.inf, 0.01, 0.015) / hi) * 0.5)
    right(es.compare(cmb, "top ~ loguniform(0.01, 0.1); r ~ uniform(0, top)")[0], truth, 0.05)


def test_excluded_model_has_a_bound_unless_it_leaves_by_a_live_edge(cmb):
    quartic, negative = es.compare(cmb, ["N ~ U(50, 60); n_s = 1 - 3/N; r = 16/N", "N ~ U(50, 60); r = -1/N"])
    assert quartic.log_bf is None
    assert quartic.log_bf_upper < np.log(likelihood(0.965, 0.01)) - 4
    assert (negative.log_bf, negative.log_bf_upper) == (None, None)


def test_cliff_behind_the_last_rows_is_in_the_error():
    x, y = np.random.default_rng(2).normal(size=(2, 8000))
    x, y = x[x**2 + y**2 < 3.2**2], y[x**2 + y**2 < 3.2**2]
    run = es.read(
        {"x": x, "y": y}, log_likelihood=-(x**2 + y**2) / 2, prior="(x, y) ~ U(-10, 10)", kind="independent"
    )
    radius = 2.6 + GRID
    truth = np.log(
        400 * np.mean(np.exp(-(radius**2) / 2) * (radius < 3.2)) / (2 * np.pi * -np.expm1(-(3.2**2) / 2))
    )
    rows = es.compare(run, [f"s ~ U(2.6, 3.6); x = s*cos({turn}); y = s*sin({turn})" for turn in range(6)])
    given = [row for row in rows if row.log_bf is not None]
    assert given
    for row in given:
        right(row, truth, 0.4)


def test_map_in_a_null_a_sweep_and_an_export(cmb, tmp_path):
    alone = es.compare(cmb, STAROBINSKY)[0].log_bf
    assert es.compare(cmb, null=STAROBINSKY).original.log_bf_vs_null == pytest.approx(-alone)
    swept = es.sweep(cmb, STAROBINSKY.replace("60", "top"), "top=55,60", quantities="N", refine=False)
    assert swept.cells[1].log_bf == pytest.approx(alone)
    assert swept.cells[0].summaries["N"].upper_95 < 55 < swept.cells[1].summaries["N"].upper_95
    es.export(cmb, STAROBINSKY, to="csv", output=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv", comment="#")
    np.testing.assert_allclose(table["n_s"], 1 - 2 / table["N"])
    for to in ("store", "getdist"):
        es.export(cmb, STAROBINSKY, to=to, output=tmp_path / to)
    rerun = es.compare(cmb, STAROBINSKY.replace("12/", "900/"), write_rerun=tmp_path / "rerun")[0]
    assert "NotImplementedError" in Path(rerun.rerun_files[0]).read_text()


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ("M ~ uniform(50, 60); r = 0.01", "no parameter 'M'"),
        ("N ~ uniform(50, 60); r = 12/M**2", "no parameter 'N'"),
        ("N ~ U(50, 60); ns = 1 - 2/N; r = 8*(1 - ns)", "did you mean 'n_s'"),
        ("N ~ uniform(50, inf); r = 1/N", "proper"),
        ("N ~ uniform(-50, 50); r = sqrt(N)", "gives no r on 50%"),
        ("a = b; b = a; r = a", "depends on itself"),
        ("r = n_s; n_s = r", "depends on itself"),
        ("N ~ U(50, 60); N *= normal(55, 1); r = 1/N", "whole prior"),
        ("r ~ uniform(1, n_s)", "gives no r"),
        ("r*n_s = 0.01", "sum or a difference"),
        ({"r": (0, 1)}, "from 10"),
        ({("n_s", "r"): np.ones((50, 3))}, "a column for each"),
        ({"r": np.full(50, np.nan)}, "no finite numbers"),
        ({"N": "U(50, 60)", ("n_s", "r"): lambda N: (N, N, N)}, "must return n_s, r"),
    ],
)
def test_slip_is_named(cmb, spec, says):
    with pytest.raises(InputError, match=says):
        es.compare(cmb, [spec])


# Draws.


def test_draws_on_a_line_with_weights(cmb):
    n = np.random.default_rng(4).uniform(40, 70, 3000)
    n_s, r, weights = 1 - 2 / n, 0.5 / n, np.exp(-n / 5)
    truth = np.log(np.average(likelihood(n_s, r), weights=weights))
    assert abs(np.log(likelihood(n_s, r).mean()) - truth) > 0.7
    right(es.compare(cmb, {("n_s", "r"): {"n_s": n_s, "r": r, "weight": weights}})[0], truth)
    other = es.read({"n_s": n_s, "r": r, "w": weights}, weight="w", sampled=["n_s"], kind="independent")
    right(es.compare(cmb, {("n_s", "r"): other})[0], truth)


def test_file_of_draws_with_its_own_names_and_a_column_of_labels(cmb, tmp_path):
    r, weights = np.linspace(0, 0.03, 50), np.linspace(1, 9, 50)
    pd.DataFrame({"tensors": r, "vacuum": "flux", "p": weights}).to_csv(tmp_path / "draws.csv", index=False)
    spec = f'r ~ samples("{tmp_path / "draws.csv"}", "tensors", weight="p")'
    from_file, plain = es.compare(cmb, [spec, {("r", "weight"): np.c_[r, weights]}])
    assert from_file.log_bf == pytest.approx(plain.log_bf)
    with pytest.raises(InputError, match="no finite numbers"):
        es.compare(cmb, spec.replace("tensors", "vacuum"))


def test_draws_that_are_all_positive(cmb):
    rng = np.random.default_rng(1)
    n, alpha = rng.uniform(50, 60, 2000), 10 ** rng.uniform(-4, 4, 2000)
    draws = {"n_s": 1 - 2 / n, "r": 12 * alpha / (n * (n + 1.5 * alpha))}
    for given in (draws, es.read(draws, sampled=["n_s", "r"], kind="independent")):
        row = es.compare(cmb, {("n_s", "r"): given})[0]
        right(row, np.log(likelihood(**draws).mean()), 0.1)
        assert row.draws()["r"].min() > 0


def test_number_of_draws_is_in_the_error(exact):
    """The fit is all but exact here, so the scatter between sets of draws is all that the error can be."""
    rng = np.random.default_rng(5)
    rows = es.compare(exact, [{"n_s": rng.normal(0.965, 0.01, 100)} for _ in range(16)])
    misses = np.array([row.log_bf for row in rows]) - np.log(
        0.4 * stats.norm.pdf(0, 0, np.hypot(0.01, 0.004))
    )
    assert 0.6 < np.sqrt(np.mean((misses / [row.log_bf_err for row in rows]) ** 2)) < 1.5
    assert misses.std() > 0.05


# Relations.


@pytest.fixture(scope="module")
def pair():
    variance = 1 / (1 + 0.2**-2)
    x = np.random.default_rng(31).normal(np.array([0.5, 0.1]) * variance / 0.2**2, variance**0.5, (8000, 2))
    log_l = stats.norm.logpdf([0.5, 0.1], x, 0.2).sum(axis=1)
    return es.read(x, names=["a", "b"], log_likelihood=log_l, prior="a ~ normal(0, 1); b ~ normal(0, 1)")


@pytest.mark.parametrize(
    ("null", "mean", "covariance", "says"),
    [
        ("b = a", [0, 0], [[1, 1], [1, 1]], "whose prior is kept"),
        ("a - b = 0", [0, 0], [[0.5, 0.5], [0.5, 0.5]], "weighed by b"),
        ("a + b = 1", [0.5, 0.5], [[0.5, -0.5], [-0.5, 0.5]], "weighed by b"),
    ],
)
def test_null_that_is_a_relation(pair, null, mean, covariance, says):
    free = stats.norm.logpdf([0.5, 0.1], 0, np.hypot(1, 0.2)).sum()
    tied = stats.multivariate_normal.logpdf([0.5, 0.1], mean, covariance + 0.04 * np.eye(2))
    result = es.compare(pair, null=null)
    right(result.null, tied - free, 0.02)
    assert result.original.log_bf_vs_null == pytest.approx(-result.null.log_bf)
    assert says in result.null.reason


# Priors that depend on parameters.


def masses(m1, m2):
    return np.exp(-0.5 * ((m1 - 7) / 0.8) ** 2 - 0.5 * ((m2 - 6) / 0.8) ** 2)


def over_triangle(density):
    return integrate.dblquad(lambda m2, m1: masses(m1, m2) * density(m1, m2), 3, 10, 3, lambda m1: m1)[0]


def test_range_that_depends_on_another_parameter(tmp_path):
    rng = np.random.default_rng(29)
    m1 = rng.uniform(3, 10, 60_000)
    m2 = rng.uniform(3, m1)
    keep = rng.random(60_000) < masses(m1, m2)
    prior = "m1 ~ uniform(3, 10); m2 ~ uniform(3, m1)"
    run = es.read({"m1": m1[keep], "m2": m2[keep]}, log_likelihood=np.log(masses(m1, m2)[keep]), prior=prior)
    z = over_triangle(lambda m1, m2: 1 / (7 * (m1 - 3)))
    result = es.compare(run, {"ordered": "(m2, m1) ~ ordered(uniform(3, 10))", "free": "m2 ~ uniform(3, 10)"})
    assert result.original.log_z == pytest.approx(np.log(z), abs=max(4 * result.original.log_z_err, 0.01))
    assert not result.original.warnings
    right(result["ordered"], np.log(over_triangle(lambda m1, m2: 2 / 49) / z), 0.02)
    # The likelihood is high at m2 > m1, where the chain could not go.
    assert result["free"].log_bf is None
    assert es.import_(run, tmp_path / "run.h5").prior == es.read(tmp_path / "run.h5").prior == run.prior


def test_conditional_prior_as_an_alternative():
    x = np.random.default_rng(6).normal([7, 6], 0.8, (8000, 2))
    x = x[((x > 3) & (x < 10)).all(axis=1)]
    run = es.read(x, names=["m1", "m2"], prior="m* ~ uniform(3, 10)", kind="independent")
    z = 2 * np.pi * 0.64 / 49
    wide, narrow = es.compare(run, ["m2 ~ uniform(3, m1)", "m2 ~ normal(m1 - 1, 0.0001)"])
    right(wide, np.log(over_triangle(lambda m1, m2: 1 / (7 * (m1 - 3))) / z), 0.02)
    right(narrow, np.log(masses(3 + 7 * GRID, 2 + 7 * GRID).mean() / z), 0.1)
    assert narrow.verdict == "marginal"


def test_conditional_prior_that_leaves_the_old_range_where_its_parent_lies():
    """Only 0.2% of the new prior of b lies below 0, but a third of it does at the a that the data allow."""
    rng = np.random.default_rng(7)
    columns = {"a": np.abs(rng.normal(0, 0.05, 8000)), "b": np.abs(rng.normal(0, 0.3, 8000))}
    run = es.read(columns, prior="(a, b) ~ uniform(0, 20)", kind="independent")
    assert es.compare(run, "b ~ normal(a, 0.1)")[0].log_bf is None


def test_hierarchical_prior_said_once():
    y, noise, rng = np.array([-2.5, 0.5, 3.0, 1.5]), 0.7, np.random.default_rng(30)
    grid = np.linspace(1e-3, 40, 20000)
    var = noise**2 + grid**2  # With theta and mu integrated out, y is Gaussian at each tau.
    chi2 = y @ y / var - (y.sum() / var) ** 2 * 25 / (1 + 100 / var)
    given_tau = np.exp(-0.5 * chi2) / (2 * np.pi * var) ** 2 / np.sqrt(1 + 100 / var)
    mass = given_tau * stats.halfnorm.pdf(grid, 0, 5)
    tau = np.interp(rng.random(8000), np.cumsum(mass) / mass.sum(), grid)
    precision = 4 / (noise**2 + tau**2) + 1 / 25
    mu = rng.normal(y.sum() / (noise**2 + tau**2) / precision, precision**-0.5)
    precision = 1 / noise**2 + 1 / tau[:, None] ** 2
    theta = rng.normal((y / noise**2 + (mu / tau**2)[:, None]) / precision, precision**-0.5)
    run = es.read(
        {"mu": mu, "tau": tau} | {f"theta_{j}": theta[:, j] for j in range(4)},
        log_likelihood=stats.norm.logpdf(y, theta, noise).sum(axis=1),
        prior="mu ~ normal(0, 5); tau ~ halfnormal(5); theta_* ~ normal(mu, tau)",
        kind="independent",
    )
    found = es.evidence(run)
    assert found.log_z == pytest.approx(
        np.log(integrate.trapezoid(mass, grid)), abs=max(4 * found.log_z_err, 0.02)
    )
    (cell,) = es.sweep(run, "tau ~ halfnormal(s)", "s=2", log_z=False).cells
    right(cell, np.log(given_tau @ stats.halfnorm.pdf(grid, 0, 2) / mass.sum()), 0.03)


def test_dirichlet():
    counts = np.array([12, 5, 3])
    f = np.random.default_rng(8).dirichlet(counts + 1, 6000)
    options = {"names": ["f1", "f2", "f3"], "derived": "f3", "kind": "independent"}
    run = es.read(
        f, log_likelihood=np.log(f) @ counts, prior="(f1, f2, f3) ~ dirichlet([1, 1, 1])", **options
    )

    def log_z(alphas):
        log_beta = lambda a: special.gammaln(a).sum() - special.gammaln(np.sum(a))  # noqa: E731
        return log_beta(counts + alphas) - log_beta(np.array(alphas))

    result = es.compare(run, "(f1, f2) ~ dirichlet(2, 3, 4)")
    assert result.original.log_z == pytest.approx(
        log_z([1, 1, 1]), abs=max(4 * result.original.log_z_err, 0.01)
    )
    right(result[0], log_z([2, 3, 4]) - log_z([1, 1, 1]), 0.03)


# Angles.


@pytest.fixture(scope="module")
def angle():
    rng = np.random.default_rng(27)
    columns = {"phi": rng.vonmises(0.1, 8, 4000) % (2 * np.pi), "psi": rng.uniform(0, np.pi, 4000)}
    return es.read(columns, prior="phi ~ periodic(0, 2*pi); psi ~ periodic(0, pi)", kind="independent")


@pytest.mark.parametrize(
    ("spec", "density"),
    [
        ("phi ~ uniform(-pi, pi)", stats.uniform(-np.pi, 2 * np.pi)),
        ("phi ~ normal(0, 0.3)", stats.norm(0, 0.3)),
        ("phi ~ vonmises(-0.3, 10)", stats.vonmises(10, -0.3)),
        ("phi *= normal(0, 0.3)", stats.norm(0, 0.3)),
        ("-0.5 < phi < 0.2", stats.uniform(-0.5, 0.7)),
        ("t ~ uniform(-1, 1); phi = t/2", stats.uniform(-0.5, 1)),
        ("phi = -0.2", stats.uniform(-0.202, 0.004)),
    ],
)
def test_prior_across_the_seam(angle, spec, density):
    truth = np.log(np.exp(8 * np.cos(density.ppf(GRID[5::10]) - 0.1)).mean() / special.i0(8))
    right(es.compare(angle, spec)[0], truth)


def test_summaries_go_round_the_circle(angle):
    result = es.compare(angle, "phi ~ normal(-0.3, 0.3)")
    found = result.original.summary("phi")
    assert found.mean == pytest.approx(0.1, abs=4 * found.mean_err)
    assert 0.004 < found.mean_err < 0.009
    assert found.sd == pytest.approx(np.sqrt(-2 * np.log(special.i1(8) / special.i0(8))), abs=0.02)
    assert found.interval_68 == pytest.approx(stats.vonmises(8, 0.1).ppf([0.15865, 0.84135]), abs=0.04)
    # It is quoted on the same turn as the original's, so the two can be subtracted.
    assert -0.2 < result[0].summary("phi").mean < -0.1
    flat = result.original.summary("psi")
    assert (flat.limit, flat.mean) == ("none", pytest.approx(np.pi / 2, abs=0.06))


# Integers.

JAGGED = np.array([0.3, 0.004, 0.5, 0.196, 0.0, 0.0])


@pytest.fixture(scope="module", params=["integers(1, 6)", "uniform(0.5, 6.5)"])
def counted(request):
    rng = np.random.default_rng(9)
    n = rng.choice(np.arange(1, 7), 6000, p=JAGGED)
    columns = {"n": n, "x": rng.normal(n / 10, 0.1)}
    return es.read(columns, prior=f"n ~ {request.param}; x ~ uniform(-2, 2)", kind="independent")


@pytest.mark.parametrize(
    ("spec", "probabilities"),
    [
        ("n = 3", [0, 0, 1, 0, 0, 0]),
        ("n = 2", [0, 1, 0, 0, 0, 0]),
        ("n ~ integers(1, 3)", [1, 1, 1, 0, 0, 0]),
        ("n > 3", [0, 0, 0, 1, 1, 1]),
        ("n ~ normal(3, 0.7)", np.diff(stats.norm.cdf(np.arange(7) + 0.5, 3, 0.7))),
    ],
)
def test_prior_on_an_integer(counted, spec, probabilities):
    right(es.compare(counted, spec)[0], np.log(6 * JAGGED @ probabilities / sum(probabilities)), 0.3)


def test_values_of_an_integer(counted):
    result = es.compare(counted, ["n = 3", "n = 6", "n = 3; x = 0.3", "n = 9"], null="n = 1")
    found = result.original.summary("n")
    for value, probability in found.probabilities.items():
        assert probability == pytest.approx(JAGGED[value - 1], abs=4 * found.probabilities_err[value])
    assert list(found.probabilities) == [1, 2, 3, 4]
    assert result[0].log_bf_vs_null == pytest.approx(np.log(0.5 / 0.3), abs=4 * result[0].log_bf_vs_null_err)
    assert result[1].log_bf is None
    assert result[1].log_bf_upper < -4
    right(result[2], np.log(6 * 0.5 * 4 * stats.norm.pdf(0, 0, 0.1)))
    assert (result[3].log_bf, result[3].log_bf_upper) == (None, None)
    for spec, says in [
        ("n = 2.5", "whole number"),
        ("n ~ uniform(1, 3)", r"integers\(1, 3\)"),
        ("x ~ poisson(1)", "not a whole"),
    ]:
        with pytest.raises(InputError, match=says):
            es.compare(counted, spec)


@pytest.mark.parametrize(("prior", "odds"), [("bernoulli(0.2)", 0.25), ("uniform(0, 1)", 1)])
def test_model_index(prior, odds):
    rng = np.random.default_rng(10)
    columns = {"k": rng.random(4000) < 0.7, "x": rng.normal(size=4000)}
    run = es.read(columns, prior=f"k ~ {prior}; x ~ uniform(-9, 9)", kind="independent")
    row = es.compare(run, "k = 1", null="k = 0")[0]
    assert row.log_bf_vs_null == pytest.approx(np.log(0.7 / 0.3 / odds), abs=4 * row.log_bf_vs_null_err)
    assert row.log_bf_vs_null_err < 0.05
