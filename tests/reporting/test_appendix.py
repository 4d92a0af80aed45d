import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from evidencesens.reporting.appendix import report
from evidencesens.reporting.contents import Contents
from evidencesens.tables.inline import unmarked
from tests.analyses.gaussian_runs import run_of

AWKWARD = "=<script>alert(1)</script> 5%_$"
FIGURES = 7


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data.replace("\u00a0", " ")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """x is an amplitude with an upper limit, and the data pin y down."""
    folder = tmp_path_factory.mktemp("report")
    run = run_of(x=(0, 10), labels={"x": r"\alpha_{\rm s}", "y": r"\input{absent} <script>"})
    before = dict(dict.items(matplotlib.rcParams))
    result = report(
        run,
        {AWKWARD: "x ~ uniform(-1, 10)", "_tight": "y ~ normal(0, 1)"},
        null="x = 0",
        output=folder / "r.html",
        files=folder / "files",
    )
    assert dict(dict.items(matplotlib.rcParams)) == before
    return result, folder


def conclusions(result):
    return dict(Contents(result).conclusions.with_text(unmarked).lines)


def test_the_page_stands_alone_and_names_stay_text(made):
    page = Page((made[1] / "r.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert len(page.addresses) == FIGURES
    assert all(address.startswith("data:image/svg+xml") for address in page.addresses)
    assert AWKWARD in page.text
    order = ["In short", "Table 1", "Method", "Dickey", "Not tested", "Diagnostics", "seed 0"]
    assert sorted(order, key=page.text.index) == order


def test_the_first_paragraph_gives_the_bayes_factor_its_range_and_then_the_limit(made):
    said = conclusions(made[0])
    log_z = float(re.search(r"ln Z = (-[\d.]+\d)", said["Evidence"])[1])
    assert log_z == pytest.approx(np.log(0.5 / 200), abs=0.01)
    found = re.search(r"is ln B = (\S+\d).*ranges from (\S+\d).*limit x < (\S+)", said["In short"])
    truth = np.log(0.05 / stats.norm.pdf(0))
    assert list(map(float, found.groups()[:2])) == pytest.approx([truth, truth - np.log(2)], abs=0.03)
    assert float(found[3]) == pytest.approx(1.96, abs=0.1)
    assert "which is weak evidence for the null" in said["In short"]
    assert "therefore depends on the prior" in said["In short"]
    assert "x ~ uniform(-1, 10)" in said["Not tested"]
    assert "beyond x = 0, which we treat as a physical limit" in said["Not tested"]


def test_a_verdict_depends_on_the_prior_only_beyond_its_errors(made):
    def in_short(error):
        original = replace(made[0].original, log_bf_vs_null=0.95, log_bf_vs_null_err=error)
        other = replace(made[0]["_tight"], log_bf_vs_null=1.05, log_bf_vs_null_err=error)
        return conclusions(
            replace(made[0], original=original, alternatives=(other,), sweeps=(), constraints=())
        )["In short"]

    assert "depends on the prior" in in_short(0.01)
    assert "depends on the prior" not in in_short(0.1)
    assert "the comparison is the same" in in_short(0.1).lower()


def test_the_referee_gets_no_advice_and_the_author_does(made):
    texts = [Page((made[1] / "r.html").read_text(encoding="utf-8")).text]
    texts += [path.read_text() for path in (made[1] / "files").glob("*.tex")]
    assert not any(re.search(r"run the sampler again|nearest prior|\buniform\(|U\+", text) for text in texts)
    assert "run the sampler again" in " ".join(str(made[0]).split())


def test_a_live_edge_is_widened_and_listed_if_it_cannot_be_answered():
    result = report(run_of(x=(0.5, 10), valued=False), output=None)
    assert result["x: lower edge widened"].changes == ("x ~ uniform(0, 10)",)
    assert not any("edge" in trial.name for trial in result.alternatives if trial.subject == "y")
    assert "reaches the edge of the prior at x = 0.5" in conclusions(result)["Not tested"]


def test_a_limit_whose_prior_moves_the_cosmology_leads_whatever_its_name():
    rng = np.random.default_rng(0)
    mass, unrelated = np.abs(rng.normal(0, 0.05, (2, 8000)))
    columns = {"H0": 68 - 20 * mass + rng.normal(0, 0.5, 8000), "m_ncdm": mass, "a_ksz": unrelated}
    prior = "H0 ~ uniform(40, 100); m_ncdm ~ uniform(0, 1); a_ksz ~ uniform(0, 1)"
    said = conclusions(report(columns, prior=prior, output=None))["In short"]
    assert re.findall(r"The (?:95% limit|constraint) (\w+)", said)[0] == "m_ncdm"
    assert "limit a_ksz" not in said


def test_the_files_hold_the_same_numbers(made):
    result, files = made[0], made[1] / "files"
    with (files / "priors.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert float(rows[0]["log_bf"]) == result.alternatives[0].log_bf
    assert f"'{AWKWARD}" in [row["name"] for row in rows]
    assert json.loads((files / "report.json").read_text())["original"]["log_z"] == result.original.log_z
    assert r"$\alpha_{\rm s}$" in (files / "constraints.tex").read_text()
    assert not any(r"\input{absent" in path.read_text() for path in files.glob("*.tex"))
    assert {path.stem for path in files.glob("*.png")} == {path.stem for path in files.glob("*.pdf")} != set()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(made, tmp_path):
    folder = shutil.copytree(made[1] / "files", tmp_path / "files")
    parts = "".join(rf"\input{{{path.name}}}" for path in folder.glob("*.tex") if path.stem != "report")
    (folder / "paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}\usepackage{{graphicx}}\begin{{document}}{parts}\end{{document}}"
    )
    for name in ("report.tex", "paper.tex"):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120
        )
        assert done.returncode == 0, done.stdout[-800:]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_draws_every_figure_within_the_page(made, tmp_path):
    """The page forbids scripts, so another page frames it and does the measuring."""
    shutil.copy(made[1] / "r.html", tmp_path)
    (tmp_path / "frame.html").write_text(
        """<iframe src="r.html" width="375" onload="const d = this.contentDocument, e = d.documentElement;
        document.body.textContent = JSON.stringify({drawn: [...d.images].map(i => i.naturalWidth > 100),
        scripts: d.scripts.length, spills: e.scrollWidth > e.clientWidth})"></iframe>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "frame.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert json.loads(Page(done.stdout).text) == {"drawn": [True] * FIGURES, "scripts": 0, "spills": False}


def test_plots_draw_the_right_curves_on_the_axes_given(made):
    result, ax = made[0], Figure().add_subplot()
    assert es.plot_posteriors(result, "x", ["_tight"], ax=ax) is ax
    x, height = ax.lines[0].get_data()
    assert x.min() >= 0
    assert np.abs(height - np.exp(-(x**2) / 2))[1:].max() < 0.1
    assert ax.get_xlabel() == r"$\alpha_{\rm s}$"
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["original", "_tight"]
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()
    bars = es.plot_ranking(result).patches
    assert [bar.get_width() for bar in bars] == [trial.move.size for trial in result.answered]
    assert es.plot_evidences(result, "log_z").lines[0].get_xdata() == [result.original.log_z]


def test_a_chain_with_no_likelihood_still_gives_changes_of_evidence():
    result = report(run_of(valued=False), output=None)
    said = conclusions(result)
    assert "does not hold the likelihood" in said["Evidence"]
    assert re.search(r"ranges from -0.69 for .* to \+0.69 for", said["In short"])
    assert "move by less than 0.2" in said["In short"]
    assert not re.search("2111.12720|Dickey", " ".join(said.values()))


def test_unknown_priors_earn_no_claim_of_robustness(tmp_path):
    result = report(run_of(prior=None), output=tmp_path / "r.html")
    said = conclusions(result)
    assert "nothing here shows that the results are robust" in said["In short"]
    assert "Constraints" not in said
    assert "prior=" in str(result)
    assert "prior=" not in " ".join(said.values())
    assert len(Page((tmp_path / "r.html").read_text(encoding="utf-8")).addresses) == 3


def test_chains_that_disagree_give_no_number_and_no_figure(tmp_path):
    chain = np.repeat(np.arange(4), 500)
    points = np.random.default_rng(0).normal(size=(2000, 1)) + 5 * chain[:, None]
    result = report(
        points, names=["x"], chain=chain, kind="mcmc", prior="x ~ uniform(-9, 30)", output=tmp_path / "r.html"
    )
    assert list(conclusions(result)) == ["No conclusion"]
    assert not Page((tmp_path / "r.html").read_text(encoding="utf-8")).addresses


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=2000)
    (tmp_path / "private").mkdir()
    np.savetxt(tmp_path / "private" / "chain.csv", values, header="cosmology--w", comments="")
    return ["report", str(tmp_path / "private" / "chain.csv"), "--prior", "w ~ uniform(-9, 9)"]


def test_the_command_writes_one_page_and_never_replaces_it_unasked(command, tmp_path, capsys):
    assert main([*command, "--sweep", "w ~ uniform(-a, a)", "--grid", "a=4.5,9", "--strict", "-v"]) == 1
    assert "lies between 0.00 and +0.69" in " ".join(capsys.readouterr().out.split())
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "private" not in Page(html).text
    assert "cosmology--" not in html
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == html


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "private/chain.csv", "--overwrite"], "must end in .html"),
        (["--files", "private"], "not empty"),
        (["--files", "private/chain.csv"], "not a folder"),
        (["--sweep", "w ~ uniform(-a, a)"], "needs a --grid"),
        (["--grid", "a=1,2"], "no --sweep"),
        (["--quantity", "z"], "no parameter 'z'"),
    ],
)
def test_bad_requests_get_one_line_and_write_nothing(command, tmp_path, capsys, arguments, message):
    assert main([*command, *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.rglob("*")] == ["private", "chain.csv"]
