"""What samplers do that their files do not spell out. Each truth is a closed form or a quadrature."""

import json

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.arrays import log_sum, normalised_weights
from evidencesens.io.readers.bilby_priors import read_prior_text
from tests.io.object_checks import FOLDER, read, refusal
from tests.io.text_checks import said

ROWS = 3000


def mean_of(samples, values):
    return normalised_weights(samples.log_weights) @ values


# MultiNest


def write_separated_run(folder, live=400, steps=2400):
    """Two halves of (0, 1) that are separated from the start, with L = exp(-20 x) and 3 exp(-60 (1 - x)).

    Each loses one point a turn, whatever the other's contour is. The evidences are 1/20 each.
    """
    rng, dead, alive = np.random.default_rng(0), [], []
    for mode, n, slope, log_height in ((2, live, 20, 0.0), (3, live, 60, np.log(3))):
        distance, birth = rng.uniform(0, 0.5, n), np.full(n, -1e100)
        for step in range(1, steps + 1):
            i = distance.argmax()
            log_l = log_height - slope * distance[i]
            log_mass = np.log(0.5 * np.sinh(1 / n)) - step / n
            dead.append([abs(mode - 2 - distance[i]), log_l, birth[i], log_mass, mode])
            distance[i], birth[i] = rng.uniform(0, distance[i]), log_l
        alive += zip(abs(mode - 2 - distance), log_height - slope * distance, birth, [mode] * n, strict=True)
    np.savetxt(folder / "run-dead-birth.txt", dead)
    np.savetxt(folder / "run-phys_live-birth.txt", alive)


def test_separated_modes_keep_their_own_volumes(tmp_path):
    write_separated_run(tmp_path)
    samples = read(tmp_path)
    assert samples.log_birth is None
    assert mean_of(samples, samples.columns["p1"] > 0.5) == pytest.approx(0.5, abs=0.07)
    assert log_sum(samples.log_weights) == pytest.approx(np.log(0.1), abs=0.15)

    # MultiNest's posterior file is used where there is one.
    table = [normalised_weights(samples.log_weights), -2 * samples.log_likelihood, samples.columns["p1"]]
    np.savetxt(tmp_path / "run-.txt", np.transpose(table)[100:])
    assert read(tmp_path).n_rows == samples.n_rows - 100


# UltraNest


def write_warm_run(folder, centre=0.5, names="x aux_logweight twice"):
    """x ~ uniform(0, 1) and the data x = centre +- 0.05, from boxes round 0.5. The weights are exact."""
    u, t = np.random.default_rng(0).random((2, 40_000))
    half_width = np.interp(t, [0, 0.25, 0.5, 0.75, 1], [0.03, 0.1, 0.2, 0.22, 0.5])
    x, log_volume = 0.5 + half_width * (2 * u - 1), np.log(2 * half_width)
    log_l = stats.norm.logpdf(x, centre, 0.05) + log_volume
    (folder / "chains").mkdir()
    table = np.column_stack([normalised_weights(log_l), log_l, x, 2 * x, log_volume])
    np.savetxt(folder / "chains/weighted_post.txt", table, header=f"weight logl {names}", comments="")
    return table


def test_a_warm_start_is_undone(tmp_path):
    table = write_warm_run(tmp_path)
    samples = read(tmp_path)
    x = samples.columns["x"]
    assert (samples.sampled, samples.derived, samples.sampler_evidence) == (("x",), ("twice",), None)
    np.testing.assert_allclose(samples.columns["twice"], 2 * x)
    np.testing.assert_allclose(samples.log_likelihood, stats.norm.logpdf(x, 0.5, 0.05), atol=1e-9)
    assert np.sqrt(mean_of(samples, (x - 0.5) ** 2)) == pytest.approx(0.05, rel=0.02)
    assert np.sqrt(table[:, 0] @ (x - 0.5) ** 2) < 0.0475  # All the rows together are too narrow.


def test_a_warm_start_that_misses_the_posterior_is_refused(tmp_path):
    write_warm_run(tmp_path, centre=0.99)
    assert "cold start" in refusal(tmp_path)


# CosmoSIS


def write_cosmosis(file, sampler, columns, values, *metadata):
    header = ["\t".join(name.strip() for name in columns), f"sampler={sampler}", "n_varied=1", *metadata]
    header += ["# START_OF_VALUES_INI", "# [s]", *(f"# {line}" for line in values), "# END_OF_VALUES_INI"]
    table = np.column_stack(np.broadcast_arrays(*columns.values()))
    np.savetxt(file, table, delimiter="\t", header="\n".join(header), comments="#")
    return file


def write_reweighted(folder, old, new, *metadata):
    """The data are x = 0 +- 1."""
    x = stats.truncnorm.rvs(*old, size=ROWS, random_state=np.random.default_rng(0))
    old_prior, new_prior = (
        -np.log(np.ptp(old)),
        np.where((x > new[0]) & (x < new[1]), -np.log(np.ptp(new)), -np.inf),
    )
    parent = {"s--x": x, "prior ": old_prior, "post": old_prior - x**2 / 2}
    write_cosmosis(folder / "old.txt", "metropolis", parent, [f"x = {old[0]} 0.1 {old[1]}"])
    columns = {
        "s--x": x,
        "prior ": old_prior,
        "old_post": parent["post"],
        "log_weight": new_prior - old_prior,
    }
    columns |= {"prior": new_prior, "post": new_prior - x**2 / 2}
    values = [f"x = {new[0]} 0.1 {new[1]}"]
    return write_cosmosis(folder / "new.txt", "importance", columns, values, "input=/a/b/old.txt", *metadata)


@pytest.mark.parametrize(
    ("old", "new", "with_parent", "alone"),
    [
        ((-1, 1), (-5, 5), (-1, 1), (-1, 1)),
        ((0, 6), (-6, 6), (0, 6), (0, 6)),
        ((0, 6), (-9, 9), (0, 6), None),
        ((-6, 6), (-9, 9), (-6, 6), (-9, 9)),
        ((-6, 6), (-1, 1), (-1, 1), (-1, 1)),
        ((-1, 1), (-1, 1), (-1, 1), (-1, 1)),
        ((-1, 1), (0, 2), (0, 1), None),
    ],
)
def test_importance_sampling_cannot_widen_a_range(tmp_path, old, new, with_parent, alone):
    file = write_reweighted(tmp_path, old, new)
    assert read(file).prior.bounds("s--x") == with_parent
    (tmp_path / "old.txt").unlink()
    samples = read(file)
    if alone is None:
        assert (samples.prior.parameters, "end abruptly" in said(samples)) == ((), True)
    else:
        assert samples.prior.bounds("s--x") == pytest.approx(alone, abs=0.005)


def test_the_evidence_of_a_widened_run_is_that_of_the_sampled_range(tmp_path):
    result = es.evidence(write_reweighted(tmp_path, (-1, 1), (-5, 5)))
    assert result.log_z == pytest.approx(np.log(np.sqrt(2 * np.pi) * (stats.norm.cdf(1) - 0.5)), abs=0.02)


def test_parameters_that_only_has_fixed_are_not_missing(tmp_path):
    x, values = np.linspace(0.1, 0.9, 20), ["x = 0 0.5 1", "y = 0 0.5 1"]
    columns = {"s--x": x, "S--Y": 0.5, "prior": 0, "post": -x}
    samples = read(write_cosmosis(tmp_path / "a.txt", "metropolis", columns, values))
    assert (samples.sampled, samples.missing) == (("s--x",), ())
    del columns["S--Y"]
    assert read(write_cosmosis(tmp_path / "a.txt", "metropolis", columns, values)).missing == ()
    assert read(write_cosmosis(tmp_path / "a.txt", "metropolis", columns, values, "n_varied=2")).missing == (
        "s--y",
    )


# MontePython


def test_the_folder_of_a_mode(tmp_path):
    run, mode = tmp_path / "run", tmp_path / "run/mode_1"
    mode.mkdir(parents=True)
    (run / "log.param").write_text("data.parameters['omegam'] = [0.3, 0.1, 0.5, 0.1, 1, 'cosmo']\n")
    (mode / "log.param").write_text("data.parameters['omegam'] = [0.3, 0.29, 0.31, 0.1, 1, 'cosmo']]\n")
    np.savetxt(mode / "chain_NS__accepted.txt", [[0.5, 1, 0.29], [0.5, 2, 0.31]])
    alone = read(mode)
    assert (alone.n_rows, alone.prior.text, "one mode" in said(alone)) == (2, "", True)

    (run / "NS").mkdir()
    for file in (FOLDER / "multinest").iterdir():
        (run / "NS" / file.name).write_bytes(file.read_bytes())
    (run / "NS/toy.paramnames").write_text("omegam\nr\ntau\namp")
    assert (read(mode).n_rows, read(mode).prior.text) == (read(run).n_rows, "omegam ~ uniform(0.1, 0.5)")


# bilby


def write_bilby(folder, posterior, priors, dictionary="PriorDict", **fields):
    """`priors` maps each name to its class and keywords."""
    entries = {name: {"__name__": kind, "kwargs": keywords} for name, (kind, keywords) in priors.items()}
    content = {
        "sampler": "dynesty",
        "version": "bilby=2.8.2",
        "use_ratio": False,
        "search_parameter_keys": [
            name for name in priors if priors[name][0] not in ("Constraint", "DeltaFunction")
        ],
        "priors": entries | {"__name__": dictionary},
        "posterior": {name: (x + np.zeros(ROWS)).tolist() for name, x in posterior.items()},
    }
    (folder / "run_result.json").write_text(json.dumps(content | fields))
    return folder / "run_result.json"


def between(lo, hi, kind="Uniform"):
    return kind, {"minimum": lo, "maximum": hi}


def write_masses(folder, log_kept, **fields):
    """Two masses on (0, 10), of which the constraint keeps half."""
    z = np.random.default_rng(0).normal(size=(2, ROWS))
    posterior = {
        "mass_1": 7 + 0.3 * z[0],
        "mass_2": 3 + 0.3 * z[1],
        "log_likelihood": -(z**2).sum(axis=0) / 2,
    }
    if log_kept is not None:
        posterior["log_prior"] = -np.log(100) - log_kept
    priors = {"mass_1": between(0, 10), "mass_2": between(0, 10), "mass_ratio": between(0, 1, "Constraint")}
    return write_bilby(folder, posterior, priors, **fields)


@pytest.mark.parametrize(
    ("log_kept", "fields", "kept"),
    [
        (np.log(0.5), {}, 0.5),
        (0, {}, 1),
        (0, {"dictionary": "BBHPriorDict", "version": "bilby=0.5.5"}, 0.5),
        (None, {"dictionary": "BBHPriorDict"}, 0.5),
        (0, {"version": "bilby=0.5.5"}, None),
        (None, {}, None),
        (0, {"dictionary": "BBHPriorDict"}, None),
    ],
)
def test_a_constraint_counts_only_if_bilby_applied_it(tmp_path, log_kept, fields, kept):
    samples = read(write_masses(tmp_path, log_kept, **fields))
    if kept is None:
        assert (samples.prior.text, "does not show whether" in said(samples)) == ("", True)
    else:
        assert samples.prior.parameters == ("mass_1", "mass_2")
        assert samples.prior.log_normalisation.value == pytest.approx(np.log(kept), abs=0.003)


@pytest.mark.parametrize("case", ["simple", "intricate", "no column", "no constant"])
def test_a_constraint_on_a_derived_quantity_is_normalised(tmp_path, case):
    """On (-10, 10) for each, `d > 0` keeps half of the prior and all of the posterior."""
    z = np.random.default_rng(0).normal(size=(2, ROWS))
    x, y = 5 + 0.5 * z[0], 0.5 * z[1]
    posterior = {"x": x, "y": y, "log_likelihood": -(z**2).sum(axis=0) / 2}
    if case != "no constant":
        posterior["log_prior"] = -np.log(200)
    if case != "no column":
        posterior["d"] = x + y if case == "simple" else x + np.sin(3 * y)
    priors = {"x": between(-10, 10), "y": between(-10, 10), "d": between(0, 99, "Constraint")}
    run, truth = es.read(write_bilby(tmp_path, posterior, priors)), np.log(2 * np.pi * 0.25 / 200)
    if case == "no constant":
        assert es.evidence(run).log_z is None
        run = es.read(run, define="d = x + sin(3*y)")
    es.import_(run, tmp_path / "run.h5")
    result = es.compare(tmp_path / "run.h5", "x ~ uniform(2, 10); y ~ uniform(-2, 2)")
    assert result.original.log_z == pytest.approx(truth, abs=0.005)
    assert result.original.convention == "zero prior"
    if case in ("intricate", "no column"):
        assert (result.original.log_z_err >= 0.01, result[0].log_z) == (True, None)
    else:
        assert result[0].log_z == pytest.approx(truth + np.log(200 / 32), abs=0.01)


@pytest.mark.parametrize(
    "sampled",
    [
        ("chirp_mass", "mass_ratio", "lambda_tilde", "delta_lambda_tilde"),
        ("total_mass", "symmetric_mass_ratio", "lambda_tilde"),
        ("mass_1", "mass_2", "lambda_tilde", "delta_lambda_tilde"),
    ],
)
def test_constrained_quantities_are_those_of_bilbys_conversions(sampled):
    conversion = pytest.importorskip("bilby.gw.conversion")
    from evidencesens.priors.binaries import converted

    ranges = {"mass_ratio": (0.4, 1), "symmetric_mass_ratio": (0.2, 0.25), "mass_1": (2, 3)}
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(*ranges.get(name, (1, 2)), 20) for name in sampled}
    theirs, _ = conversion.convert_to_lal_binary_neutron_star_parameters(columns)
    theirs = conversion.generate_mass_parameters(theirs)
    ours = converted(sampled, {})
    assert len(ours) >= 9
    for name, expr in ours.items():
        np.testing.assert_allclose(expr(columns), theirs[name], rtol=1e-8)


KNOTS, HEIGHTS = [0, 0.2, 0.4, 3], [10, 5, 1, 4]


def test_interped_moves_its_knots_as_bilby_does():
    x = np.linspace(0.55, 2.95, 9)
    ours = read_prior_text(f"x = Interped({KNOTS}, {HEIGHTS}, minimum=0.1)").log_density({"x": x})
    theirs = pytest.importorskip("bilby").core.prior.Interped(KNOTS, HEIGHTS, minimum=0.1)
    np.testing.assert_allclose(ours, theirs.ln_prob(x))
    assert np.ptp(ours - np.log(np.interp(x, KNOTS, HEIGHTS))) > 0.5


@pytest.mark.parametrize(("sampler", "below"), [("dynesty", 0.25), ("bilby_mcmc", 0.125)])
def test_a_nested_sampler_draws_an_interped_as_a_staircase(tmp_path, sampler, below):
    x = np.random.default_rng(0).uniform(0.1, 1.9, ROWS)
    posterior = {"x": x, "log_likelihood": -x, "log_prior": np.log(np.minimum(x, 2 - x))}
    priors = {"x": ("Interped", {"xx": [0, 1, 2], "yy": [0, 1, 0]})}
    samples = read(write_bilby(tmp_path, posterior, priors, sampler=sampler))
    assert samples.prior.marginal("x").cdf(np.array([0.5])) == pytest.approx(below, abs=1e-4)
    np.testing.assert_allclose(samples.log_prior, samples.prior.log_density(samples.columns))


def write_one_parameter(folder, x=None, more=None, **fields):
    x = np.random.default_rng(0).normal(size=ROWS) if x is None else x
    posterior = {"x": x, "log_likelihood": 30 - x**2 / 2, **(more or {})}
    return write_bilby(folder, posterior, {"x": between(-10, 10)}, **fields)


@pytest.mark.parametrize(
    ("noise", "log_z", "meta_data", "added"),
    [
        (-5000, -4972, {}, -5000),
        (-5000, 28, {}, 0),
        (-10, 18, {"command_line_args": {"sampler": "parallel_bilby"}}, -10),
        (-10, 18, {}, None),
    ],
)
def test_a_null_use_ratio_is_settled_by_the_evidences(tmp_path, noise, log_z, meta_data, added):
    evidences = {"log_noise_evidence": noise, "log_evidence": log_z, "log_bayes_factor": log_z - noise}
    log_l = read(
        write_one_parameter(tmp_path, use_ratio=None, meta_data=meta_data, **evidences)
    ).log_likelihood
    assert log_l is None if added is None else log_l.max() == pytest.approx(30 + added, abs=1e-3)


def test_a_ratio_to_unknown_noise_is_no_ln_l(tmp_path):
    file = write_one_parameter(tmp_path, use_ratio=True)
    assert "not recorded" in read(file).no_likelihood_because
    assert read(file, log_likelihood="log_likelihood").log_likelihood is not None


def test_weights_in_a_bilby_result_are_asked_about(tmp_path):
    weights = np.random.default_rng(1).random(ROWS)
    file = write_one_parameter(tmp_path, more={"weights": weights})
    assert 'weight="weights"' in refusal(file)
    np.testing.assert_allclose(read(file, weight="weights").log_weights, np.log(weights))
    assert not read(file, derived=("weights",)).log_weights.any()


@pytest.mark.parametrize(("edge", "known"), [(1, ()), (9, ("x",))])
def test_bilby_cannot_reweight_to_a_wider_range(tmp_path, edge, known):
    x = stats.truncnorm.rvs(-edge, edge, size=ROWS, random_state=np.random.default_rng(0))
    fields = {"meta_data": {"reweighted_using_rejection_sampling": True}, "log_likelihood_evaluations": []}
    assert read(write_one_parameter(tmp_path, x, **fields)).prior.parameters == known
