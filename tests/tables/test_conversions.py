import csv
import io
import math

import pytest

import evidencesens as es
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
    assert r"=$<$script$>$5\%\_ & reweight" in comparison.to_latex()
    page = comparison._repr_html_()
    assert "<script>" not in page
    assert "=&lt;script&gt;5%_" in page


def test_a_refusal_shows_its_bound_and_its_reason(comparison):
    assert "wide & refit & withheld & $> -0.70$" in comparison.to_latex()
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
        assert result.to_latex().count(r"\tabularnewline") == rows + 1
        assert result._repr_html_().count("<tr>") == rows + 1
