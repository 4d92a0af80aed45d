"""Nothing is remembered that could go stale, whatever is returned can be pickled, and no path is taken for a spec."""

import os
import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import evidencesens as es
from evidencesens.messages import for_command_line

BOX = "x ~ uniform(0, 1); y ~ uniform(50, 90)"
LOG_Z = np.log(2 * np.pi * 0.05 * 2 / 40)
LOG_BF_VS_NULL = np.log(0.05 * np.sqrt(2 * np.pi)) + 0.5  # against x = 0.25, which is one sigma out


def toy(seed=0, with_log_l=True, centre=0.3):
    """The data say x = centre +- 0.05 and y = 70 +- 2."""
    z = np.random.default_rng(seed).normal(size=(2, 4000))
    columns = {"x": centre + 0.05 * z[0], "y": 70 + 2 * z[1]}
    return columns | ({"loglike": -0.5 * (z**2).sum(axis=0)} if with_log_l else {})


def log_bf_of_width(width):
    prior = stats.truncnorm(-0.3 / width, 0.7 / width, 0.3, width)
    return np.log(
        integrate.quad(lambda x: prior.pdf(x) * stats.norm.pdf(x, 0.3, 0.05), 0, 1, points=[0.3])[0]
    )


def agrees(value, error, truth):
    return abs(value - truth) < max(4 * error, 1e-3)


class Width:
    """A function prior that reads a variable, as one in a notebook does."""

    width = 0.2

    def __call__(self, x):
        return -0.5 * ((x - 0.3) / self.width) ** 2


@pytest.mark.parametrize("form", ["replaces", "multiplies"])
def test_a_function_prior_is_normalised_afresh_after_its_variable_changes(form):
    run, function = es.read(toy(with_log_l=False), prior=BOX), Width()
    for function.width in (0.2, 0.05):
        row = es.compare(run, {"f": {"x": function} if form == "replaces" else function})["f"]
        assert agrees(row.log_bf, row.log_bf_err, log_bf_of_width(function.width))
    assert not agrees(row.log_bf, row.log_bf_err, log_bf_of_width(0.2))


def test_a_function_prior_is_weighed_afresh_beside_a_fixed_value():
    """The posterior under the easy part of a change is kept with the run, and must not outlive the function's state."""
    z = np.random.default_rng(1).normal(size=(3, 4000))
    columns = {"x": 0.3 + 0.05 * z[0], "u": 0.8 * z[0] + 0.6 * z[1], "v": z[2]}
    prior, function = "x ~ uniform(0, 1); u ~ uniform(-9, 9); v ~ uniform(-9, 9)", Width()
    used, specs = es.read(columns, prior=prior), {"f": [function, "u = 0.5; v ~ uniform(-8, 8)"]}
    es.compare(used, specs)
    function.width = 0.08
    assert es.compare(used, specs)["f"].log_bf == es.compare(columns, specs, prior=prior)["f"].log_bf


def test_a_run_refuses_a_stated_function_that_has_since_changed():
    function = Width()
    run = es.read(toy(with_log_l=False), prior=[BOX, function])
    assert es.compare(run, "x > 0.3")[0].log_bf is not None
    function.width = 0.05
    with pytest.raises(es.InputError, match="other values than when it was stated"):
        es.compare(run, "x > 0.25")


def test_a_chain_that_a_spec_names_is_read_again_when_it_changes(tmp_path):
    run, other = es.read(toy(with_log_l=False), prior=BOX), tmp_path / "other.h5"
    for version, centre in enumerate((0.3, 0.4)):
        es.import_(toy(2, False, centre), other, prior=BOX, overwrite=True)
        os.utime(other, (version, version))
        row = es.compare(run, f'x ~ posterior("{other}")')[0]
        assert agrees(row.log_bf, row.log_bf_err, stats.norm.logpdf(centre, 0.3, 0.05 * np.sqrt(2)))


def round_trip(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize(
    "alternative",
    ["x ~ uniform(0.3, 1)", "x = 0.25", "x = 0.9", {"x": lambda x: -x}, {"x": stats.t(3, 0.3, 0.1)}],
    ids=["weights", "marginal", "refused", "lambda", "scipy"],
)
def test_a_comparison_can_be_pickled_before_its_posterior_is_made(alternative):
    result = es.compare(toy(with_log_l=False), {"a": alternative}, null="y = 70", prior=BOX)
    assert round_trip(result).to_dict() == result.to_dict()


def test_a_used_run_can_be_pickled_and_keeps_its_fit(monkeypatch):
    run = es.read(toy(), prior=BOX)
    es.compare(run, "x ~ uniform(0.3, 1)", null="x = 0.25")
    monkeypatch.setattr("evidencesens.estimator.fit", None)
    result = round_trip(es.evidence(round_trip(run)))
    assert agrees(result.log_z, result.log_z_err, LOG_Z)
    assert agrees(result.summaries["y"].mean, result.summaries["y"].mean_err, 70)


def test_a_pool_and_added_data_can_be_pickled():
    pool = es.read([es.read(toy(seed, False), prior=BOX) for seed in (0, 1)])
    result = es.compare(round_trip(pool), add=np.zeros(8000))
    assert round_trip(result)[0].log_bf == pytest.approx(0, abs=1e-9)


def null_chain(folder):
    folder.mkdir()
    y = toy(seed=1)["y"]
    columns = {"y": y, "loglike": -0.5 - 0.5 * ((y - 70) / 2) ** 2}
    es.import_(columns, folder / "null.h5", prior="y ~ uniform(50, 90)")


@pytest.mark.parametrize("null", ["x=0.25/null.h5", "./x=0.25", "x=0.25;", "x = 0.25"])
def test_a_null_is_read_in_the_one_way_that_works(tmp_path, monkeypatch, null):
    monkeypatch.chdir(tmp_path)
    null_chain(tmp_path / "x=0.25")
    result = es.compare(toy(), null=null, prior=BOX)
    assert hasattr(result.null, "verdict") == ("/" not in null)
    assert agrees(result.original.log_bf_vs_null, result.original.log_bf_vs_null_err, LOG_BF_VS_NULL)


@pytest.mark.parametrize(("keyword", "text"), [("null", "x=0.25"), ("add", "x>0.25"), ("prior", "x>0")])
def test_text_that_is_both_a_spec_and_a_path_is_refused(tmp_path, monkeypatch, keyword, text):
    monkeypatch.chdir(tmp_path)
    if keyword == "prior":
        (tmp_path / text).write_text(BOX)
    else:
        null_chain(tmp_path / text)
    with pytest.raises(es.InputError, match=f"is a spec, and also the name of .* write './{text}'"):
        es.compare(es.read(toy(with_log_l=False), prior=BOX), "y ~ uniform(60, 80)", **{keyword: text})


def test_a_folder_that_holds_no_chain_leaves_a_spec_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x=0.25").mkdir()
    assert es.compare(toy(with_log_l=False), null="x=0.25", prior=BOX).null.verdict == "marginal"


@pytest.mark.parametrize(
    ("distribution", "numbers"),
    [
        (stats.Normal(mu=0.35, sigma=0.07), ["0.35", "0.07"]),
        (stats.truncate(stats.Normal(mu=0.35, sigma=0.07), 0.125, 0.75), ["0.35", "0.07", "0.125"]),
        (stats.rv_histogram(([1, 1], [0.25, 0.375, 0.5]), density=True), ["0.375"]),
    ],
)
def test_a_scipy_object_is_recorded_by_its_numbers(distribution, numbers):
    (text,) = es.compare(toy(with_log_l=False), {"n": {"x": distribution}}, prior=BOX)["n"].changes
    assert all(number in text for number in numbers)
    assert "0x" not in text


def test_a_remedy_names_keywords_in_python_and_flags_on_the_command_line():
    reason = es.compare(toy(with_log_l=False), "x ~ uniform(0.3, 1)")[0].reason
    assert 'give prior="x ~ uniform(LO, HI)"' in reason
    assert 'give --prior "x ~ uniform(LO, HI)"' in for_command_line(reason)
