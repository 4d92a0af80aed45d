import csv
import io
import math
import re

import pytest

import evidencesens as es
from evidencesens.tables.numerals import constraint
from tests.analyses.gaussian_runs import run_of

NAME = "=<script>5%_"


@pytest.fixture(scope="module")
def run():
    return run_of(x=(-1, 1), valued=False)


@pytest.fixture(scope="module")
def comparison(run):
    return es.compare(run, {NAME: "y ~ uniform(-5, 5)", "wide": "x ~ uniform(-2, 2)"})


def test_a_frame_has_a_row_for_each_prior_and_nan_where_a_number_is_withheld(comparison):
    frame = comparison.to_pandas().set_index("name")
    assert list(frame.index) == ["original", NAME, "wide"]
    assert frame.log_bf[NAME] == pytest.approx(math.log(2), abs=1e-3)
    assert frame.log_z.dtype == float
    assert frame.log_z.isna().all()
    assert math.isnan(frame.log_bf["wide"])
    assert frame["y.sd"]["original"] == comparison.original.summaries["y"].sd


def test_a_name_stays_text_in_each_form(comparison):
    row = list(csv.DictReader(io.StringIO(comparison.to_csv())))[1]
    assert (row["name"], float(row["log_bf"])) == (f"'{NAME}", comparison[NAME].log_bf)
    assert r"=$<$script$>$5\%\_ & reweight" in comparison.to_latex(columns=["name", "verdict"])
    page = comparison._repr_html_()
    assert "<script>" not in page
    assert "=&lt;script&gt;5%_" in page


def test_a_refusal_shows_its_bound_and_its_reason(comparison):
    assert r"$x \sim \mathcal{U}(-2, 2)$ & at least $-0.70$ & " in comparison.to_latex()
    assert "are bounds, not estimates" in comparison.to_latex()
    for text in (str(comparison), re.sub("<[^>]*>", "", comparison._repr_html_()).replace("\u2212", "-")):
        assert "at least -0.70" in text
        assert "only a bound: no evidence for the original" in text
    assert "run the sampler again" in comparison._repr_html_()


def test_files_are_not_replaced_unasked(comparison, tmp_path):
    path = tmp_path / "table.tex"
    text = comparison.to_latex(path, columns=["name", "y.mean"])
    assert path.read_text() == text
    assert text.count(r"\pm") == 2
    with pytest.raises(es.InputError, match="exists"):
        comparison.to_csv(path)
    with pytest.raises(es.InputError, match="log_bf"):
        comparison.to_latex(columns=["logbf"])


def test_every_kind_of_result_converts(run):
    swept = es.sweep(run, "y ~ uniform(-a, a)", "a=4,5,6", log_z=False, refine=False)
    for result, rows in ((es.evidence(run), 1), (es.info(run), 1), (es.power(run), 2), (swept, 3)):
        assert len(result.to_pandas()) == rows
        assert "withheld" not in result.to_latex()
        assert result.to_latex().count(r"\tabularnewline") > rows
        assert "<dl>" in result._repr_html_()
        assert "=None" not in str(result)


def test_printing_gives_the_commands_table_and_the_notebook_has_the_limits(comparison):
    assert str(comparison) == repr(comparison)
    assert str(comparison).split()[:5] == ["prior", "verdict", "ln", "B", "vs"]
    limit = str(constraint(comparison.original.summaries["y"])).replace("-", "\u2212")
    assert limit in comparison._repr_html_()
    assert "k-hat" not in str(comparison[NAME])
    assert "ESS fraction" in comparison[NAME].to_text(verbose=True)


def test_a_row_goes_to_getdist_and_anesthetic_as_export_sends_it(run):
    row = es.compare(run, "y ~ normal(1, 1)").with_labels({"y": r"\psi"})[0]
    theirs, exported = row.to_getdist(), es.export(run, "y ~ normal(1, 1)").to_getdist()
    assert theirs.mean("y") == pytest.approx(row.summary("y").mean) == exported.mean("y")
    assert theirs.mean("y") > 0.3
    assert (theirs.getLower("x"), theirs.getParamNames().parWithName("y").label) == (-1, r"\psi")
    assert row.to_anesthetic()["y"].mean() == pytest.approx(row.summary("y").mean)


@pytest.mark.parametrize(
    ("call", "accepted"),
    [
        (lambda result: result.to_latex(columns=3), "a list of strings or None"),
        (lambda result: result.to_csv(3), "name of a file"),
        (lambda result: result.with_labels(["x"]), "a dict of strings"),
        (lambda result: result[1.5], "give a name"),
        (lambda result: result[0].summary(3), "a string"),
        (lambda result: result[0].draws("many"), "a whole number or None"),
        (lambda result: result[0].plot(3), "a list of strings, a string or None"),
        (lambda result: result["wide"].to_getdist(), "no posterior"),
        (lambda result: es.plot_posteriors(result[0], "x"), "a Comparison or a Robustness"),
        (lambda result: es.plot_posteriors(result, "x", ax="left"), "an Axes or None"),
        (lambda result: es.plot_sweep(result), "a Sweep"),
    ],
)
def test_a_wrong_type_is_an_input_error_that_names_what_is_accepted(comparison, call, accepted):
    with pytest.raises(es.InputError, match=accepted):
        call(comparison)
