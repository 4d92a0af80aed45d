"""Tables of unknown origin, and prior files."""

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from evidencesens.errors import InputError
from evidencesens.io.readers.prior_files import read_prior_file
from evidencesens.priors import spec
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, read, refusal
from tests.io.text_checks import said

X = np.random.default_rng(0).random((40, 3))


def write(folder, header, values=X):
    np.savetxt(folder / "run.csv", values, delimiter=",", header=header, comments="")
    return folder / "run.csv"


@pytest.mark.parametrize("header", ["x,weight,lnL", "x,Weights,Log Likelihood", "x,WEIGHT,loglike"])
def test_plain_names_are_taken_and_said(tmp_path, header):
    samples = read(write(tmp_path, header))
    assert (samples.sampled, samples.derived) == (("x",), ())
    np.testing.assert_array_equal([samples.log_weights, samples.log_likelihood], [np.log(X[:, 1]), X[:, 2]])
    assert "taken as weight=" in said(samples)


@pytest.mark.parametrize(
    "name", ["chi2", "like", "-logL", "minuslogpost", "loglikes", "lp", "post", "prior", "-2lnL"]
)
def test_an_unclear_name_is_neither_a_parameter_nor_guessed(tmp_path, name):
    samples = read(write(tmp_path, f"w,chi_2,{name}"))
    assert (samples.sampled, samples.log_likelihood, samples.log_posterior) == (("w", "chi_2"), None, None)
    assert name in samples.no_likelihood_because


def test_what_may_be_weights_must_be_settled(tmp_path):
    file = write(tmp_path, "x,y,logw")
    assert "log_weight=" in refusal(file)
    np.testing.assert_array_equal(read(file, log_weight="logw").log_weights, X[:, 2])
    assert read(file, sampled=("x", "logw")).sampled == ("x", "logw")
    assert "both" in refusal(write(tmp_path, "x,logl,loglike"))
    assert read(write(tmp_path, "x,y,logL"), sampled="x y logL").log_likelihood is None


def test_columns_by_name_number_or_expression(tmp_path):
    file = write(tmp_path, "x,n,Chi2")
    for choice in ("-0.5*Chi2", "-chi2/2", "-0.5*col3"):
        samples = read(file, weight=2, log_likelihood=choice)
        assert samples.sampled == ("x",)
        np.testing.assert_allclose(samples.log_likelihood, -X[:, 2] / 2)
    assert "from 1 to 3" in refusal(file, weight=4)
    assert "did you mean" in refusal(file, log_likelihood="chi3")


def test_without_a_header_the_user_must_say(tmp_path):
    file = write(tmp_path, "")
    assert "names=" in refusal(file)
    assert read(file, weight=1, log_likelihood="-col2", names=("x",)).sampled == ("x",)
    assert read(file, names="a,b,c").sampled == ("a", "b", "c")
    assert "lists 2" in refusal(file, names="a,b")


def test_a_stated_temperature(tmp_path):
    samples = read(write(tmp_path, "x,log_posterior,log_prior"), temperature=2)
    np.testing.assert_allclose(samples.log_likelihood, 2 * X[:, 1] - X[:, 2])
    np.testing.assert_allclose(normalised_weights(samples.log_weights), normalised_weights(X[:, 1]))
    assert "temperature= needs" in refusal(write(tmp_path, "x,y,z"), temperature=2)


def test_a_frame_and_the_csv_that_it_writes(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"x": X[:, 0], "run name": "first, best", "chain": np.arange(40) // 20, "fixed": 1.0}
    )
    frame.to_csv(tmp_path / "run.csv")
    for samples in (read(frame), read(tmp_path / "run.csv")):
        assert (samples.sampled, samples.derived) == (("x",), ("fixed",))
        assert np.bincount(samples.chain).tolist() == [20, 20]
        assert "run name" in said(samples)


@pytest.mark.parametrize("rows", ["1,NA,2\n2,1,3\n3,2,4\n", '1,"-1,001.5",2\n2,"-1,002.5",3\n'])
def test_numbers_that_cannot_be_read_do_not_drop_their_column(tmp_path, rows):
    (tmp_path / "run.csv").write_text(f"x,logl,y\n{rows}")
    assert "line 2" in refusal(tmp_path / "run.csv")


def test_npz_never_unpickles(tmp_path):
    file = tmp_path / "run.npz"
    np.savez(file, theta=X[:, :2], weights=X[:, 2], logz=1.0, extra=np.array([{}], dtype=object))
    samples = read(file, names=("a", "b"))
    assert samples.sampled == ("a", "b")
    assert "was not opened" in said(samples)
    file.write_bytes(file.read_bytes()[:200])
    assert "not a sound .npz" in refusal(file)


PRIOR_FILES = {
    "run.yaml": "params:\n  omegam: [0.1, 0.5]\n  r: {prior: {min: 0, max: 5e-1}}\n  other: [0, 1]\n"
    "prior:\n  elsewhere: 'lambda other: -other'\n",
    "run.ranges": "omegam 0.1 0.5\nr 0 0.5\nw -1 -1\namp 0 N\n",
    "run.prior": "omegam = Uniform(0.1, 0.5)\nr = Uniform(minimum=0, maximum=0.5)\nother = Uniform(0, 1)\n",
    "run.txt": "\ufeff# mine\r\nomegam ~ uniform(0.1, 0.5)\r\n\r\nr ~ uniform(0, 0.5)\r\n",
}


@pytest.fixture(scope="module")
def unnamed_prior():
    return read(FOLDER / "multinest", names=(*posterior.NAMES, "amp"))


@pytest.mark.parametrize("name", PRIOR_FILES)
def test_prior_files(tmp_path, unnamed_prior, name):
    (tmp_path / name).write_bytes(PRIOR_FILES[name].encode())
    stated = read_prior_file(tmp_path / name, unnamed_prior)
    assert (
        spec.apply(unnamed_prior.prior, stated, unnamed_prior.scope).text
        == posterior.PRIOR.rpartition(";")[0]
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "r ~ uniform(0, 1)\ntau ~ uniform(0,", "a.txt, line 2"),
        ("a.ranges", "other 0 1", "states no prior"),
        ("a.yaml", "params:\n  r: [0, 1]\nprior:\n  mine: import_module('m').f", "mine cannot be worked out"),
        ("a.yaml", "params:\n  r: {prior: {dist: nonsense}}", "the prior of r"),
    ],
)
def test_bad_prior_files(tmp_path, unnamed_prior, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_prior_file(tmp_path / name, unnamed_prior)


def test_a_runs_own_yaml_restates_its_prior():
    samples = read(FOLDER / "cobaya/external")
    stated = read_prior_file(FOLDER / "cobaya/external/toy.updated.yaml", samples)
    assert spec.apply(samples.prior, stated, samples.scope) == samples.prior


def test_a_misspelt_column_is_suggested_as_the_file_spells_it(tmp_path):
    (tmp_path / "t.csv").write_text("x,Chisq_all\n1,2\n3,5\n")
    assert "'Chisq_all'?" in refusal(tmp_path / "t.csv", log_likelihood="-chisq_al/2")
    assert read(tmp_path / "t.csv", log_likelihood="-chisq_all/2").log_likelihood.tolist() == [-1, -2.5]


@pytest.mark.parametrize("name", ["run.1.txt", "run.h5", "run_result.json"])
def test_a_pointer_in_place_of_the_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    assert "git lfs pull" in refusal(tmp_path / name)


def test_a_header_with_no_rows(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n")
    assert "no rows" in refusal(tmp_path / "t.csv")
