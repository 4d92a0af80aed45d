import configparser
import json
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import evidencesens as es
from evidencesens.answering import Model
from evidencesens.cli import main
from evidencesens.io import sampler_inputs
from evidencesens.io.readers.bilby_priors import read_prior_text
from evidencesens.io.sampler_inputs import python_source
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.prior import Prior
from evidencesens.samples import Source
from evidencesens.stats.lattice import lattice
from tests.analyses.gaussian_runs import close, flat_log_z, run_of

INPUT = """\
likelihood:
  gauss: 'lambda x, y: -(x*x - x*y + y*y) / 1.5 - np.log(np.pi * 3**0.5)'
params:
  x: {prior: {min: 0, max: 10}, latex: x_0}
  y: [-10, 10]
  size: {derived: 'lambda y: 10**y'}
  total: {derived: 'lambda x, y: x + y'}
sampler:
  mcmc: {seed: 1, max_samples: 1500, Rminus1_stop: 0, learn_proposal: false, blocking: [[1, [x, y]]]}
output: old
force: true
"""
SPECS = [
    "x ~ loguniform(0.01, 3); y ~ truncnormal(1, 2, -1, 4)",
    "x ~ halfnormal(2); y ~ cauchy(0, 2)",
    "x ~ lognormal(0, 1); y ~ scipy.t(3, 1, 2)",
    "x ~ gamma(2, 1); y ~ exponential(2)",
    "x ~ beta(2, 3); y ~ powerlaw(1, 0, 2)",
    "x ~ powerlaw(-2, 0.2, 5); y ~ 0.3*normal(-1, 0.5) + 0.7*uniform(0, 2)",
    "x ~ tabulated([0, 1, 3], [0, 2, 1]); y ~ truncated(cauchy(0, 1), -2, 1)",
    "(x, y) ~ mvnormal([1, 0], [[1, 0.3], [0.3, 0.5]])",
    "x + y ~ normal(0, 2); x - 2*y ~ uniform(-3, 3)",
    "x + x**3 ~ uniform(0, 9)",
    "x + y < 2; x * y *= normal(0, 1)",
]


def made_by(run, format, kind="mcmc", **details):
    samples = replace(run.samples, source=Source(format, "old", details=details), kind=kind)
    return replace(run, audit=replace(run.audit, samples=samples))


@pytest.fixture(scope="module")
def run():
    plain = run_of((0, 10), valued=False, rows=2000)
    x, y = (plain.samples.columns[name] for name in "xy")
    samples = replace(plain.samples, columns={"x": x, "y": y, "size": 10**y, "total": x + y})
    return es.read(samples, define="size = 10**y")


@pytest.fixture(scope="module")
def cobaya_run(run):
    return made_by(run, "cobaya", input_yaml=INPUT)


def model_of(file):
    from cobaya.model import get_model
    from cobaya.yaml import yaml_load_file

    return get_model(yaml_load_file(str(file)) | {"debug": 50})


POINTS = np.array([[0.3, 0.4], [0.9, 0.1], [0.5, -0.8], [2.5, 1.5], [0.005, 0.9], [11, 0]])


def wanted(run, spec):
    return Model.stated(run, spec).prior.log_density({"x": POINTS[:, 0], "y": POINTS[:, 1]})


@pytest.mark.parametrize("spec", SPECS)
def test_cobaya_reads_the_prior_that_was_asked_for(cobaya_run, tmp_path, spec):
    model = model_of(*es.write_rerun(cobaya_run, spec, tmp_path))
    with np.errstate(all="ignore"):
        found = np.array([model.logprior({"x": x, "y": y}) for x, y in POINTS])
    truth = wanted(cobaya_run, spec)
    assert np.allclose(np.exp(found), np.exp(truth), rtol=1e-6, atol=1e-12)
    assert not np.allclose(np.exp(found), np.exp(wanted(cobaya_run, "x ~ uniform(0, 10)")))
    assert np.isfinite(model.logprior(model.prior.reference(random_state=np.random.default_rng(0))))


def test_cobaya_samples_a_defined_name_and_fixes_a_point(cobaya_run, tmp_path):
    model = model_of(*es.write_rerun(cobaya_run, "size ~ uniform(0, 50); x = 7", tmp_path))
    assert list(model.parameterization.sampled_params()) == ["size"]
    result = model.logposterior({"size": 10.0})
    assert result.logprior == pytest.approx(-np.log(50))
    assert result.loglike == pytest.approx(-(49 - 7 + 1) / 1.5 - np.log(np.pi * 3**0.5))


@pytest.mark.parametrize(("more", "sampled"), [("", "size"), ("  twice: 'lambda y: 2*y'\n", "y")])
def test_a_dropped_parameter_stays_away_from_the_likelihood(run, tmp_path, more, sampled):
    text = (
        f"likelihood: {{one: 'lambda x, size{', twice' if more else ''}: -size'}}\nparams:\n  x: [0, 10]\n"
        f"  y: {{prior: [-10, 10], drop: true}}\n  size: 'lambda y: 10**y'\n{more}"
    )
    model = model_of(
        *es.write_rerun(made_by(run, "cobaya", input_yaml=text), "size ~ uniform(1, 5)", tmp_path)
    )
    result = model.logposterior({"x": 1.0, sampled: 2.0 if sampled == "size" else np.log10(2)})
    assert result.loglike == pytest.approx(-2)
    assert np.exp(result.logprior) == pytest.approx((1 if sampled == "size" else 2 * np.log(10)) / 40)
    assert "y" not in model.input_params


def test_added_data_become_a_likelihood(cobaya_run, tmp_path):
    row = es.compare(cobaya_run, add="far: total ~ normal(12, 0.5)", write_rerun=tmp_path)[0]
    result = model_of(*row.rerun_files).logposterior({"x": 5.0, "y": 6.0})
    assert result.loglikes[1] == pytest.approx(stats.norm.logpdf(11, 12, 0.5))


def computed(run):
    """With a column `total` that is no simple function of the sampled ones."""
    return run.with_column("total", run.samples.columns["total"] + np.sin(run.samples.columns["x"]))


def test_a_new_density_takes_the_place_of_an_external_one(run, tmp_path):
    external = {
        "gauss_x": "lambda x: -x**2",
        "cut_x": "lambda x: np.log(x < 9)",
        "both": "lambda x, y: -x*y*y",
    }
    text = INPUT + "prior:\n" + "".join(f"  {name}: '{source}'\n" for name, source in external.items())
    chain = es.read(
        made_by(run, "cobaya", input_yaml=text), prior="x *= exp(-x**2); x < 9; x, y *= exp(-x*y*y)"
    )
    written = Path(*es.write_rerun(chain, "x ~ uniform(0, 5)", tmp_path)).read_text()
    assert [name for name in external if name in written] == ["cut_x", "both"]


def test_a_factor_on_what_a_code_computes_asks_for_it(run, tmp_path):
    text = (
        "likelihood: {code: {external: \"lambda x, y: (0.0, {'total': x + y})\", output_params: [total]}}\n"
        "params: {x: [0, 10], y: [-10, 10], total: null}\n"
    )
    chain = made_by(computed(run), "cobaya", input_yaml=text)
    model = model_of(*es.write_rerun(chain, "total *= normal(2, 1)", tmp_path))
    assert model.logposterior({"x": 1.0, "y": 2.0}).loglike == pytest.approx(stats.norm.logpdf(1))


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "2", "-0.5"]),
    lambda parts: (
        st.builds("({} {} {})".format, parts, st.sampled_from(["+", "-", "*"]), parts)
        | st.builds(
            str.format,
            st.sampled_from(["-{}", "tanh({})", "({})**2", "max({}, x)", "ln(1 + abs({}))"]),
            parts,
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(EXPRESSIONS)
def test_written_arithmetic_has_the_value_of_the_spec(text):
    expr, point = parse_expression(text), {"x": 0.7, "y": -1.3}
    assert eval(python_source.expression(expr, str), {"np": np, **point}) == pytest.approx(float(expr(point)))


def test_the_rerun_runs_in_cobaya_and_gives_the_refused_evidence(cobaya_run, tmp_path):
    import cobaya

    answered, refused = es.compare(
        cobaya_run, ["x ~ uniform(0, 5)", "wide: x ~ uniform(-4, 4)"], write_rerun=tmp_path
    )
    assert (answered.rerun_files, refused.rerun_files) == ((), (str(tmp_path / "wide.yaml"),))
    text = (tmp_path / "wide.yaml").read_text()
    assert "latex: x_0" in text
    assert "force" not in text
    cobaya.run(tmp_path / "wide.yaml", debug=50)
    result = es.evidence(tmp_path / "wide" / "chain")
    assert close(result.log_z, result.log_z_err, flat_log_z((-4, 4)), 0.02)


def test_tags_and_lambdas_stay_data(run, tmp_path):
    tagged = (
        INPUT + "theory:\n  code: {external: !!python/name:some.module.Theory '', more: !defaults [a, b]}\n"
    )
    text = Path(*es.write_rerun(made_by(run, "cobaya", input_yaml=tagged), "x = 1", tmp_path)).read_text()
    assert "!!python/name:some.module.Theory" in text
    assert "!defaults [a, b]" in text


def test_what_cannot_be_written_stops_the_rerun(run, cobaya_run, tmp_path):
    (file,) = es.write_rerun(cobaya_run, lambda x: -x, tmp_path)
    assert "NOT INCLUDED" in Path(file).read_text()
    with pytest.raises(Exception, match="WRITE THIS IN"):
        model_of(file)
    with pytest.raises(NotImplementedError, match="total"):
        runpy.run_path(*es.write_rerun(made_by(computed(run), "emcee"), "total *= normal(0, 1)", tmp_path))


@pytest.mark.parametrize("spec", SPECS)
def test_a_log_prior_for_emcee(run, tmp_path, spec):
    written = runpy.run_path(*es.write_rerun(made_by(run, "emcee"), spec, tmp_path))
    with np.errstate(all="ignore"):
        found = np.array([written["log_prior"](x) for x in POINTS])
    truth = wanted(run, spec) - Model.stated(run, spec).prior.log_normalisation.value
    assert np.allclose(np.exp(found), np.exp(truth), rtol=1e-6, atol=1e-12)
    assert np.isfinite(written["log_prior"](written["START"]))


@pytest.mark.parametrize(
    ("spec", "mean_y"),
    [
        ("y ~ normal(1, 2); x = 3", 1),
        ("size ~ uniform(0, 1)", -1 / np.log(10)),
        ("y ~ tabulated([0, 3], [0, 1])", 2),
    ],
)
def test_a_prior_transform_for_nested_samplers(run, tmp_path, spec, mean_y):
    written = runpy.run_path(*es.write_rerun(made_by(run, "dynesty", "nested"), spec, tmp_path))
    x = np.array([written["prior_transform"](u[::-1]) for u in lattice(400, len(written["NAMES"]))])
    weights = np.exp([written.get("extra_log_likelihood", lambda _: 0.0)(point) for point in x])
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert np.average(x[:, -1], weights=weights) == pytest.approx(mean_y, abs=0.03)


def test_names_stay_text(tmp_path):
    name = "a'\"]);\\ #{x}"
    odd = es.read(
        np.random.default_rng(0).normal(size=(500, 1)), names=[name], prior={f"`{name}`": "uniform(-9, 9)"}
    )
    (file,) = es.write_rerun(odd, f"../up: `{name}` ~ normal(0, 1)", tmp_path)
    assert Path(file) == tmp_path / "up.py"
    assert runpy.run_path(file)["NAMES"] == [name]


@pytest.mark.parametrize("spec", SPECS[:7])
def test_bilbys_lines_read_back_as_the_prior(run, tmp_path, spec):
    text = Path(*es.write_rerun(made_by(run, "bilby"), spec, tmp_path)).read_text()
    found = read_prior_text(text, ("x", "y")).log_density({"x": POINTS[:, 0], "y": POINTS[:, 1]})
    assert np.allclose(np.exp(found), np.exp(wanted(run, spec)), rtol=0.01, atol=1e-6)


def test_cosmosis_cosmomc_and_montepython(run, tmp_path):
    columns = {f"cosmo--{name}": run.samples.columns[name] for name in "xy"}
    sectioned = made_by(es.read(columns, prior="x ~ uniform(0, 10); y ~ uniform(-10, 10)"), "cosmosis")
    values, priors, table = es.write_rerun(sectioned, "x ~ loguniform(0.1, 2); y ~ beta(2, 2)", tmp_path)
    ini = configparser.ConfigParser()
    ini.read(values)
    assert ini["cosmo"]["x"].split()[::2] == ["0.1", "2"]
    ini.read(priors)
    assert dict(ini["cosmo"]) == {"x": "oneoverx 0.1 2", "y": f"tabulated {table}"}
    y, density = np.loadtxt(table).T
    assert np.allclose(density, 6 * y * (1 - y))

    spec = "x ~ truncnormal(1, 2, 0, 3); y ~ uniform(-1, 2); x + y < 3"
    cosmomc = Path(*es.write_rerun(made_by(run, "getdist", sampler="cosmomc"), spec, tmp_path)).read_text()
    ini.read_string(f"[all]\n{cosmomc}")
    assert (ini["all"]["param[x]"].split()[1:3], ini["all"]["prior[x]"]) == (["0", "3"], "1 2")
    assert "cannot state x + y < 3" in cosmomc
    monte = Path(*es.write_rerun(made_by(run, "montepython"), spec, tmp_path)).read_text()
    assert "cannot state x ~ truncnormal" in monte
    assert ", -0.999999999999, 2, " in monte.splitlines()[-1]


def test_nothing_is_overwritten_unasked_and_the_chain_never(run, tmp_path, capsys):
    es.import_(run, tmp_path / "run.h5")
    command = ["compare", str(tmp_path / "run.h5"), "--alt", "a: x = 9", "--alt", "b: x = 8", "--json"]
    command += ["--write-rerun", str(tmp_path)]
    (tmp_path / "b.py").write_text("mine")
    assert main(command) == 2
    assert ((tmp_path / "b.py").read_text(), (tmp_path / "a.py").exists()) == ("mine", False)
    capsys.readouterr()
    assert main([*command, "--overwrite"]) == 0
    assert json.loads(capsys.readouterr().out)["alternatives"][1]["rerun_files"] == [str(tmp_path / "b.py")]

    source = Source("cobaya", files=(str(tmp_path / "wide" / "chain.1.txt"),), details={"input_yaml": INPUT})
    earlier = replace(run, audit=replace(run.audit, samples=replace(run.samples, source=source)))
    with pytest.raises(es.InputError, match="over the chain"):
        es.write_rerun(earlier, "wide: x = 9", tmp_path, overwrite=True)


# Priors that a sampler has to take as a table, or under another name, and the distributions that they mean.
AWKWARD = {
    "log10(x) ~ uniform(-5, 0)": stats.loguniform(1e-5, 1),
    "log10(x) ~ normal(0, 1)": stats.lognorm(np.log(10)),
    "sqrt(x) ~ uniform(0, 2)": stats.powerlaw(0.5, scale=4),
    "x ~ cauchy(1, 0.3)": stats.cauchy(1, 0.3),
    "x ~ scipy.t(2, 1, 0.5)": stats.t(2, 1, 0.5),
    "x ~ scipy.laplace(1, 0.5)": stats.laplace(1, 0.5),
    "x ~ beta(0.5, 2)": stats.beta(0.5, 2),
    "x ~ tabulated([0, 0.01, 4], [0, 1, 0])": stats.triang(0.0025, 0, 4),
    "x ~ scipy.levy(0, 1)": stats.levy(0, 1),
}
RANKS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])


@pytest.mark.parametrize("spec", AWKWARD)
def test_bilby_draws_from_the_prior_that_was_asked_for(run, tmp_path, spec):
    bilby = pytest.importorskip("bilby")
    (file,) = es.write_rerun(made_by(run, "bilby"), spec, tmp_path)
    if "levy" in spec:  # No even grid holds both its peak and its tail.
        assert "NOT INCLUDED" in Path(file).read_text()
        assert "x" not in bilby.core.prior.PriorDict(file)
    else:
        drawn = bilby.core.prior.PriorDict(file)["x"].rescale(RANKS)
        assert AWKWARD[spec].cdf(drawn) == pytest.approx(RANKS, abs=0.002)


@pytest.mark.parametrize("spec", list(AWKWARD)[1:])
def test_a_table_for_cosmosis_is_right_by_trapezia(run, tmp_path, spec):
    columns = {f"cosmo--{name}": run.samples.columns[name] for name in "xy"}
    sectioned = made_by(es.read(columns, prior="x ~ uniform(0, 10); y ~ uniform(-10, 10)"), "cosmosis")
    x, density = np.loadtxt(es.write_rerun(sectioned, spec, tmp_path)[2]).T
    cdf = integrate.cumulative_trapezoid(density, x, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-3)  # CosmoSIS's Markov chains do not renormalise it.
    assert AWKWARD[spec].cdf(np.interp(RANKS, cdf / cdf[-1], x)) == pytest.approx(RANKS, abs=5e-4)


def test_montepython_keeps_its_names_and_roles_and_loses_the_old_gaussians(tmp_path):
    (tmp_path / "log.param").write_text(
        "data.experiments=['a', 'b']\n"
        "data.parameters['100*theta_s'] = [1, -9, 9, 1, 1, 'cosmo']\n"
        "data.parameters['ln10^{10}A_s'] = [1, -9, 9, 1, 1, 'cosmo']\n"
        "data.parameters['cal'] = [1, -9, 9, 1, 0.01, 'nuisance']\n"
        "a.cal_prior_center = 0\na.cal_prior_variance = 1\nb.nuisance_priors = {'cal': [0, 1]}\n"
    )
    z = np.random.default_rng(0).normal(size=(1000, 3))
    np.savetxt(tmp_path / "2026-01-01_1000__1.txt", np.c_[np.ones(1000), (z**2).sum(axis=1) / 2, z])
    spec = "100theta_s ~ uniform(0, 2); ln10^{10}A_s ~ uniform(0, 3); cal ~ uniform(-2, 4)"
    text = Path(*es.write_rerun(tmp_path, spec, tmp_path / "new")).read_text()
    data, a = SimpleNamespace(parameters={}), SimpleNamespace(cal_prior_variance=1)
    exec(text, {"data": data, "a": a})  # This is how MontePython reads it.
    assert {name: [*entry[1:3], *entry[4:]] for name, entry in data.parameters.items()} == {
        "100*theta_s": [0, 2, 1, "cosmo"],
        "ln10^{10}A_s": [0, 3, 1, "cosmo"],
        "cal": [-2, 4, 0.01, "nuisance"],
    }
    assert a.cal_prior_variance == 0
    assert "REMOVE the old Gaussian on cal from b.nuisance_priors" in text
    unstated = Path(*es.write_rerun(tmp_path, "cal ~ normal(1, 1)", tmp_path / "new")).read_text()
    assert ("NOT INCLUDED" in unstated, "\na.cal_prior_variance = 0\n" in unstated) == (True, True)
    assert "cal_prior" not in Path(*es.write_rerun(tmp_path, "100theta_s = 1", tmp_path / "new")).read_text()


def test_a_factor_that_the_new_prior_lacks_leaves_the_rerun(run, tmp_path):
    old = Model.stated(run, "x *= normal(1, 2); y < 9").prior
    columns = {
        **run.samples.columns,
        "minuslogprior__gauss": -stats.norm.logpdf(run.samples.columns["x"], 1, 2),
    }
    text = (
        INPUT + "prior:\n  gauss: 'lambda x: stats.norm.logpdf(x, 1, 2)'\n  cut: 'lambda y: np.log(y < 9)'\n"
    )
    new = Prior(old.densities, tuple(extra for extra in old.extras if extra.inequality))

    def written(format, columns, **details):
        samples = replace(run.samples, columns=columns, prior=old, source=Source(format, details=details))
        request = sampler_inputs.RerunRequest(samples, new, (), (), columns, "new")
        return next(iter(sampler_inputs.files(request).values()))

    (tmp_path / "new.yaml").write_text(written("cobaya", columns, input_yaml=text))
    model = model_of(tmp_path / "new.yaml")
    assert (list(model.prior.external), model.logprior({"x": 4, "y": 0})) == (
        ["cut"],
        pytest.approx(-np.log(200)),
    )
    assert "TAKE THIS OUT" in written("cobaya", run.samples.columns, input_yaml=INPUT)
    assert "REMOVE: the new prior lacks x *= normal(1, 2)" in written("getdist", columns, sampler="cosmomc")
