"""Tables as people save them. Each gives what the clean table gives, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evidencesens as es
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, assert_is_the_posterior, read, refusal
from tests.io.text_checks import assert_same, said
from tests.toys import assert_within

X = posterior.draw(400, np.random.default_rng(3))
NAMES = [*posterior.NAMES, "loglike"]
MATRIX = np.column_stack([X, posterior.log_likelihood(X)])
FRAME = pd.DataFrame(MATRIX, columns=NAMES)
ROWS = [" ".join(map(repr, row)) for row in MATRIX.tolist()]


def assert_is_the_table(source, **options):
    samples = read(source, **options)
    assert_same(samples, read(FRAME))
    return samples


def written(folder, head, row="{values}", name="run.txt", end="\n"):
    lines = [
        row.format(number=i, values=text, cells=text.replace(" ", ",")) for i, text in enumerate(ROWS, 1)
    ]
    (folder / name).write_text("\n".join([head, *lines]) + end)
    return folder / name


@pytest.mark.parametrize("format", [None, "table"])
@pytest.mark.parametrize("name", ["chain.out", "chain.dat", "run.chain", "chain", "w=-0.9", "run.samples"])
def test_any_ending(tmp_path, name, format):
    assert_is_the_table(written(tmp_path, " ".join(NAMES), name=name), format=format)


@pytest.mark.parametrize("name", ["emcee.out", "emcee", "emcee.v2"])
def test_a_cosmosis_chain_is_known_under_any_ending(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.decompress((FOLDER / "cosmosis/emcee.txt.gz").read_bytes()))
    assert_same(read(tmp_path / name), read(FOLDER / "cosmosis/emcee.txt.gz"))


@pytest.mark.parametrize("end", ["\n", ""])
@pytest.mark.parametrize(
    ("head", "row"),
    [
        ('"omegam" "r" "tau" "loglike"', '"{number}" {values}'),
        ('"omegam" "r" "tau" "loglike"', '"draw {number}" {values}'),
        ('"omegam","r","tau","loglike"', '"{number}",{cells}'),
        ("      omegam  r  tau  loglike", "{number:<5} {values}"),
        ("Results of my first run\nomegam r tau loglike", "{number} {values}"),
        ("# omegam r tau loglike\n# was written by me", "{values}"),
        ("# omegam r tau loglike\n# Planck TT lowE run", "{values}"),
        ("# omegam, r, tau, loglike", "{values}"),
        ("omegam,r,tau,loglike", "{values}"),
        ("omegam , r , tau , loglike", "{values}"),
        ("omegam r tau loglike\n$\\Omega_m$ $r$ $\\tau$ $L$", "{values}"),
        ("omegam,r,tau,loglike,remark", "{cells},"),
    ],
)
def test_header_as_it_is_saved(tmp_path, head, row, end):
    assert_is_the_table(written(tmp_path, head, row, end=end))


@pytest.mark.parametrize("row", [0, 1, 399])
def test_a_remark_on_one_row(tmp_path, row):
    FRAME.assign(remark=np.where(FRAME.index == row, "checked", "")).to_csv(tmp_path / "run.csv", index=False)
    assert "remark" in said(assert_is_the_table(tmp_path / "run.csv"))


@pytest.mark.parametrize("name", ["toy.out", "toy.csv"])
def test_what_r_writes(name):
    (file,) = (FOLDER / "r_table").glob(f"{name}*")
    samples = read(file)
    assert (samples.sampled, samples.n_rows) == (posterior.NAMES, 400)
    np.testing.assert_allclose(samples.log_likelihood, MATRIX[:, 3], rtol=1e-8)
    assert read(file, names="a,b,c,loglike").sampled == ("a", "b", "c")


@pytest.mark.parametrize("first", ["0.5{number}", "1"])
def test_a_short_header_is_not_put_on_columns_that_are_no_labels(tmp_path, first):
    assert "one name for each of its 5 columns" in refusal(
        written(tmp_path, " ".join(NAMES), first + " {values}")
    )


def test_a_full_header_comes_before_a_shorter_comment(tmp_path):
    assert read(
        written(tmp_path, "# step a b c d\n# Planck TT lowE run", "{number} {values}")
    ).sampled == tuple("abcd")


def test_a_choice_between_two_headers_is_said(tmp_path):
    assert "not from 'a b c d'" in said(read(written(tmp_path, "# a b c d\n# e f g h")))


def test_pandas_numbers_for_names_are_no_row(tmp_path):
    pd.DataFrame(MATRIX).to_csv(tmp_path / "run.csv", index=False)
    assert_is_the_table(tmp_path / "run.csv", names=NAMES)


def test_weights_that_are_named_on_another_line_are_not_lost(tmp_path):
    file = written(tmp_path, "omegam,r,tau,loglike,\n,,,,weights", "{cells},2")
    assert "weight=5" in refusal(file)


@pytest.mark.parametrize("row", ['"{values}"', "{values},", "{values},checked"])
def test_a_chain_whose_rows_cannot_be_read_is_not_taken_as_empty(tmp_path, row):
    written(tmp_path, "", "1 {values}", "run_1.txt")
    written(tmp_path, "", row, "run_2.txt")
    (tmp_path / "run.paramnames").write_text("a\nb\nc\n")
    assert "run_2.txt, line 2" in refusal(tmp_path / "run")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    in_header=st.sampled_from([" ", ",", ", ", "\t", "; "]),
    in_rows=st.sampled_from([" ", ",", ", ", "\t", ";"]),
    mark=st.sampled_from(["", "#", "# "]),
    labelled=st.booleans(),
)
def test_any_separator_in_the_header_over_any_in_the_rows(
    tmp_path_factory, in_header, in_rows, mark, labelled
):
    rows = [(f"{i} " * labelled + row).replace(" ", in_rows) for i, row in enumerate(ROWS)]
    file = tmp_path_factory.getbasetemp() / "separators.txt"
    file.write_text("\n".join([mark + in_header.join(NAMES), *rows, ""]))
    assert_is_the_table(file)


@pytest.mark.parametrize("name", ["run.parquet", "run"])
def test_parquet(tmp_path, name):
    FRAME.assign(tag="first").set_axis(np.arange(400) ** 2).to_parquet(tmp_path / name)
    assert "tag" in said(assert_is_the_table(tmp_path / name))
    FRAME.assign(weight="1").to_parquet(tmp_path / name)
    assert "'weight' does not hold numbers" in refusal(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
    assert "is damaged" in refusal(tmp_path / name)


def test_npy(tmp_path):
    file = tmp_path / "run.npy"
    np.save(file, MATRIX)
    assert_is_the_table(file, names=NAMES)
    assert_is_the_table(file, names=posterior.NAMES, log_likelihood=4)
    assert "holds no names for its 4 columns" in refusal(file)
    np.save(file, FRAME.to_records(index=False))
    assert_is_the_table(file)
    np.save(file, MATRIX.T)
    assert "transposed" in refusal(file, names=NAMES)
    np.save(file, np.array([{}]))
    assert "pickled" in refusal(file)
    np.save(file, MATRIX)
    file.write_bytes(file.read_bytes()[:900])
    assert "not a sound .npy" in refusal(file, names=NAMES)


def test_an_npy_that_claims_to_be_huge_is_not_allocated(tmp_path):
    with (tmp_path / "run.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 3)}
        )
    assert "more than the limit" in refusal(tmp_path / "run.npy")


def test_saved_walkers_keep_their_steps(tmp_path):
    walkers = read(FOLDER / "emcee/run.h5", names=posterior.NAMES, log_prior="log_prior")
    x = walkers.positions(np.arange(walkers.n_rows)).reshape(-1, 16, 3)
    np.save(tmp_path / "run.npy", x)
    np.savez(tmp_path / "run.npz", chain=x, log_like=walkers.log_likelihood.reshape(-1, 16), cov=np.eye(3))
    for name in ("run.npy", "run.npz"):
        samples = read(tmp_path / name, names=posterior.NAMES)
        assert samples.kind == "ensemble"
        np.testing.assert_array_equal(samples.chain, walkers.chain)
        np.testing.assert_array_equal(samples.columns["tau"], walkers.columns["tau"])
    assert_is_the_posterior(samples, start=1000)
    np.savez(tmp_path / "run.npz", chain=x, weights=np.ones(walkers.n_rows))
    assert "weights does not have the shape" in refusal(tmp_path / "run.npz")


def test_a_parameter_within_the_expression_for_ln_l_is_still_one():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 1, 4000), rng.normal(70, (1 / 4 + 1 / 25) ** -0.5, 4000)
    table = {"x": x, "y": y, "target": -0.5 * (x**2 + ((y - 70) / 2) ** 2 + ((y - 70) / 5) ** 2)}
    prior = "x ~ uniform(-10, 10); y ~ normal(70, 5)"
    result = es.evidence(table, log_likelihood="target + 0.5*((y - 70)/5)**2", prior=prior)
    assert_within(
        result.log_z, result.log_z_err, np.log(np.sqrt(2 * np.pi) / 20 * 2 / np.hypot(2, 5)), most=0.02
    )


def test_terms_of_ln_l_are_no_parameters_and_emcees_parameters_stay():
    assert read({"x": X[:, 0], "cmb": X[:, 1], "bao": X[:, 2]}, log_likelihood="-(cmb + bao)/2").sampled == (
        "x",
    )
    samples = read(FOLDER / "emcee/run.h5", names=posterior.NAMES, log_likelihood="log_prob + 3*tau")
    assert samples.sampled == posterior.NAMES
