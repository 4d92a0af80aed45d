"""What `compare` prints, writes for a paper, and draws."""

import io
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from evidencesens.reporting.bayes_factors import BayesFactor, Sides
from evidencesens.reporting.comparison_view import comparison_view
from evidencesens.reporting.densities import Marginal, surface
from evidencesens.tables import as_terminal
from tests.analyses.gaussian_runs import LIKELIHOOD, close, flat_log_z, run_of

NAMES = ["m", "tau", "a", "b", "c", "d", "e"]
ALTERNATIVES = (
    '--alt "NO: mnu ~ uniform(0.059, 0.9)" --alt "IO: mnu ~ uniform(0.1, 0.9)" '
    '--alt "log: mnu ~ loguniform(0.01, 0.9)" --alt "tau: tau ~ normal(0, 3)" --define "mnu = 3*m"'
)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """`compare` on a chain whose seven priors are all improper, as MontePython's often are."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(3000, 7))
    table = np.c_[0.05 * np.abs(x[:, 0]), x[:, 1:], -0.5 * (x**2).sum(axis=1)]
    np.savetxt("run.csv", table, delimiter=",", header=",".join([*NAMES, "loglike"]), comments="")
    prior = "; ".join(f"{name} ~ uniform({0 if name == 'm' else '-inf'}, inf)" for name in NAMES)

    def run(arguments):
        status = main(["compare", "run.csv", "--prior", prior, *shlex.split(arguments)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_terminal_gives_the_answer_and_each_remedy_once(command):
    _, out = command(ALTERNATIVES)
    assert out.split()[:4] == ["prior", "verdict", "mnu", "tau"]
    assert len(out.splitlines()) <= 20
    assert out.count('--prior "m ~ uniform(0, HI)"') == 1
    assert not re.search("withheld|Excluded|e ~ uniform|ESS", out)
    _, out = command(ALTERNATIVES + " --verbose")
    assert all(words in out for words in ("withheld", "Excluded", "e ~ uniform(LO, HI)", "ESS"))


def test_no_changed_parameter_is_dropped(command):
    spec = "; ".join(f"{name} ~ normal(0, 5)" for name in NAMES[1:])
    _, out = command(f'--alt "all: {spec}" --latex t.tex')
    headers = [word for line in out.splitlines() if line.startswith("prior ") for word in line.split()]
    assert set(NAMES[1:]) <= set(headers)
    assert all(f"& ${name}$ " in Path("t.tex").read_text() for name in [r"\tau", *NAMES[2:]])


def test_the_table_and_the_figure_for_a_paper(command):
    status, out = command(ALTERNATIVES + r" --latex t.tex --plot t.pdf --param-label 'tau=\tau_\mathrm{re}'")
    assert (status, out.split()[-3:]) == (0, ["Written", "t.tex,", "t.pdf"])
    table = Path("t.tex").read_text()
    assert r"Prior & $\Sigma m_\nu{}\,[\mathrm{eV}]$ & $\tau_\mathrm{re}$ \tab" in table
    limit = re.search(r"\\mathcal\{U\}\(0.1, 0.9\)\\,\\mathrm\{eV\}\$ & \$< (0\.\d\d)\$", table)[1]
    assert float(limit) == pytest.approx(0.15 * stats.truncnorm(0.1 / 0.15, 6).ppf(0.95), abs=0.02)
    assert not re.search("withheld|ln B", table)
    if shutil.which("pdflatex"):
        body = r"\input{t}\includegraphics{t.pdf}"
        paper = rf"\documentclass[twocolumn]{{article}}\usepackage{{graphicx}}\begin{{document}}{body}\end{{document}}"
        Path("paper.tex").write_text(paper)
        subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, check=True, timeout=120
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--latex run.csv --overwrite", "one of the inputs"),
        ("--latex t.tex --plot t.gif", "must end in"),
        ("--latex t.pdf --plot t.pdf", "both"),
        ("--latex t.tex --param-label tau", "NAME=LATEX"),
        (r"--latex t.tex --param-label 'tau=\input{x}'", "only symbols"),
        ("--latex t.tex --param-label taux=t", "did you mean 'tau'"),
    ],
)
def test_a_bad_request_writes_nothing(command, arguments, message):
    status, out = command(f"--alt 'tau ~ normal(0, 3)' {arguments}")
    assert (status, out.count("\n"), message in out) == (2, 1, True)
    assert [path.name for path in Path().iterdir()] == ["run.csv"]


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (BayesFactor(3.0, 0.1), "moderate evidence for A"),
        (BayesFactor(-2.5, 0.1), "weak to moderate evidence for B"),
        (BayesFactor(1.0, 0.1), "inconclusive to weak evidence for A"),
        (BayesFactor(lower=3.0), "at least moderate evidence for A"),
        (BayesFactor(upper=-1.2), "at least weak evidence for B"),
        (BayesFactor(lower=-4.2), "at most moderate evidence for B"),
        (BayesFactor(lower=-0.5), "no evidence for B"),
        (BayesFactor(upper=0.5), "no evidence for A"),
        (BayesFactor(lower=-7.0), "no verdict"),
        (BayesFactor(lower=-1.5, upper=3.0), "at most weak evidence for B"),
    ],
)
def test_a_bayes_factor_in_words(factor, words):
    assert factor.in_words(Sides("A", "B")) == words


@pytest.fixture(scope="module")
def compared():
    """a has a half-Gaussian likelihood, and b a Gaussian one."""
    a, b = np.random.default_rng(0).normal(size=(2, 6000))
    run = es.read(
        {"a": np.abs(a), "b": b}, prior="a ~ uniform(0, 10); b ~ uniform(-9, 9)", kind="independent"
    )
    return es.compare(run, {"log": "a ~ loguniform(1e-5, 10)", "narrow": "b ~ normal(0, 2)"}, null="a = 0")


def test_a_narrow_range_is_quoted_as_a_limit_only_if_it_begins_at_the_same_edge(compared):
    run = compared.original.origin.run
    low, high = es.compare(run, ["a ~ uniform(0, 1)", "a ~ uniform(1, 1.5)"]).to_latex().splitlines()[5:7]
    assert "$< 0.9" in low
    assert re.search(r"\$1.2\d \\pm 0.14\$", high)


def test_an_axis_is_logarithmic_where_a_prior_is(compared):
    axes = es.plot_posteriors(compared, ["a", "b"])
    assert (axes[1, 0].get_xscale(), axes[1, 0].get_yscale(), axes[0, 1]) == ("log", "linear", None)
    places, heights = axes[0, 0].lines[1].get_data()
    at = np.array([1e-4, 1e-2, 1, 2])
    assert np.interp(at, places, heights) == pytest.approx(np.exp(-(at**2) / 2), abs=0.1)
    assert es.plot_posteriors(compared, "3 * a").get_xscale() == "log"
    assert es.plot_posteriors(compared, "a", ["narrow"]).get_xscale() == "linear"
    assert es.plot_posteriors(compared, "a", log=False).get_xscale() == "linear"
    assert compared["log"].plot()._repr_png_().startswith(b"\x89PNG")


def test_contours_under_the_marginal_route_are_smooth_and_hold_what_they_claim(compared):
    assert compared["log"].verdict == "marginal"
    posterior = compared["log"].posterior
    found = surface(Marginal(posterior, "a", log=True), Marginal(posterior, "b"))
    truth = np.outer(stats.norm.pdf(found.y), stats.norm.pdf(found.x))
    held = [truth[found.density > level].sum() / truth.sum() for level in found.levels]
    assert held == pytest.approx([0.95, 0.68], abs=0.03)
    # On the plateau, the top of the inner contour is a straight line.
    tops = [found.y[column > found.levels[1]].max() for column in found.density.T[found.x < 0.1]]
    assert np.ptp(tops) < 0.3


def test_contours_ignore_a_nested_runs_far_points_and_stop_at_an_unstated_edge():
    rng = np.random.default_rng(0)
    x, y = np.r_[rng.normal(size=(4000, 2)), rng.uniform(-3000, 3000, (1000, 2))].T
    run = es.read({"x": x, "y": np.abs(y)}, log_weights=np.r_[np.zeros(4000), np.full(1000, -60.0)])
    found = surface(Marginal(run.posterior, "x"), Marginal(run.posterior, "y"))
    rows, columns = np.nonzero(found.density > found.levels[0])
    radius = np.sqrt(stats.chi2(2).ppf(0.95))
    reach = [found.x[columns].min(), found.x[columns].max(), found.y[rows].min(), found.y[rows].max()]
    assert reach == pytest.approx([-radius, radius, 0, radius], abs=0.2)


def test_an_expression_that_turns_round_is_not_cut_at_its_ends(compared):
    places, heights = es.plot_posteriors(compared, "abs(b)", ["narrow"]).lines[0].get_data()
    assert np.interp([0.1, 1, 2], places, heights) == pytest.approx([1, 0.61, 0.14], abs=0.08)


FAR = {"wide": "x ~ uniform(-3, 10)"}


def outputs(result):
    names = es.plot_evidences(result).get_yticklabels()
    texts = [str(result), result._repr_html_(), result.to_latex(), " ".join(one.get_text() for one in names)]
    return [" ".join(text.split()) for text in texts]


def likelihood(x, y):
    return LIKELIHOOD.logpdf([x, y])


@pytest.mark.parametrize("question", [{"alternatives": FAR}, {"null": "y = 4.5"}], ids=["row", "null"])
def test_every_output_says_that_a_number_comes_from_past_the_rows(question):
    run = run_of(x=(-1, 10), rows=2000)
    texts = outputs(es.compare(run, extrapolate=True, **question))
    assert all("xtrapolated" in text for text in texts)
    assert all("no cliff" in text for text in texts[:2])
    assert "no sharp cut-off" in texts[2]
    called = es.compare(run, likelihood=likelihood, **question)
    assert all(f"{called.likelihood_calls} " in text for text in outputs(called))
    assert called.likelihood_calls > 0


def test_the_report_widens_a_live_edge_when_it_may_go_past_the_rows():
    run = run_of(x=(-1, 10), rows=2000)
    for options, words in (
        ({"extrapolate": True}, "no sharp cut-off"),
        ({"likelihood": likelihood}, "new evaluations"),
    ):
        result = es.report(run, quantities="x", output=None, **options)
        trial = result["x: lower edge widened"]
        truth = flat_log_z(x=trial.origin.model.prior.bounds("x")) - flat_log_z(x=(-1, 10))
        assert close(trial.log_bf, trial.log_bf_err, truth, 0.1)
        assert words in " ".join(str(result).split())
        assert (result.likelihood_calls > 0) == ("likelihood" in options)


def test_a_refusal_ends_with_a_command_that_can_be_pasted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    es.import_(run_of(x=(-1, 10), rows=2000), "my run.h5")
    main(["compare", "my run.h5", "--alt", FAR["wide"], "--latex", "t.tex"])
    (line,) = [line for line in capsys.readouterr().out.splitlines() if re.match(" *evid.* --extrap", line)]
    assert main(shlex.split(line)[1:]) == 0
    assert "extrapolated" in capsys.readouterr().out


def test_no_number_is_broken_on_a_narrow_terminal(compared):
    row = replace(compared["narrow"], name="a very long label that leaves no room for any of the numbers")
    view = comparison_view(replace(compared, alternatives=(row,)))
    lines = as_terminal.text(view, Console(width=60, file=io.StringIO())).splitlines()
    assert all(any(str(cell) in line for line in lines) for cell in view[0].rows[1] if cell)
    assert any(line.split()[:4] == ["A", "a", "very", "long"] for line in lines)
