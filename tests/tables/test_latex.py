import random
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.tables import as_latex as latex
from evidencesens.tables.abridging import abridged
from evidencesens.tables.as_html import typeset
from evidencesens.tables.numerals import Number, log_bf_text, measured
from evidencesens.tables.parts import Label, Table
from evidencesens.tables.safe_math import mathematics

REAL_LABELS = [
    r"\Omega_b h^2",
    r"{\rm{ln}}(10^{10} A_s)",
    r"A^{{\rm dust}TE}_{100\times143}",
    r"10^{-2}\omega{}_{b }",
    r"n_\mathrm{s}",
    r"$\sum m_\nu\,[\text{eV}]$",
    r"\frac{\bar{x}}{\sqrt{2}}",
    r"\log_{10} r",
]


@pytest.mark.parametrize("label", REAL_LABELS)
def test_real_labels_pass(label):
    assert mathematics(label)


@pytest.mark.parametrize(
    "label",
    [
        r"\input{x}",
        r"\write18{x}",
        r"\csname x\endcsname",
        "^^5cinput x",
        "a$b",
        "50%",
        "a&b",
        "{a",
        "a}",
        "a_b_c",
        "a_",
        "",
    ],
)
def test_anything_else_falls_back_to_the_name(label):
    assert mathematics(label) is None
    assert latex.cell(Label("a_b", label)) == r"a\_b"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text())
def test_text_is_ascii_on_one_line(words):
    shown = latex.text(words)
    assert shown.isascii()
    assert shown.isprintable()
    assert "%" not in shown.replace(r"\%", "")


def test_numbers_are_set_as_mathematics():
    assert latex.cell(Number("2.1", "0.3", exponent=-9)) == r"$(2.1 \pm 0.3)\times10^{-9}$"
    assert latex.cell(Number(upper="0.117", level="95%")) == r"$< 0.117\ (95\%)$"
    assert latex.cell(measured(1.5e-7, None)) == r"$1.5\times10^{-7}$"
    assert latex.cell(log_bf_text(None, None, -0.701, 0.2)) == "between $-0.71$ and $+0.20$"


def test_text_that_looks_like_a_number_and_a_withheld_number_are_text():
    assert [latex.cell(cell) for cell in ("1e5", log_bf_text(None, None), None)] == ["1e5", "withheld", ""]


def test_prose_gets_its_minus_signs_and_quotes():
    assert latex.text("\u201ca--b\u201d is -0.5, log-2") == "``a-{}-b'' is $-$0.5, log-2"


def test_long_tables_of_numbers_are_abridged():
    numbers = str(list(range(500)))
    assert abridged(f"x ~ tabulated({numbers}, {numbers})") == "x ~ tabulated([0, ..., 499], [0, ..., 499])"
    assert abridged("mvnormal([1, 2], -0.3010299956639812)") == "mvnormal([1, 2], -0.30103)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_whatever_passes_compiles(tmp_path):
    rng = random.Random(0)
    alphabet = (
        r"a 1 { { } } _ ^ ' [ ] + \alpha \mathrm \mathcal \rm \hat \sqrt \frac \log \, \_ \% \quad \sum"
    )
    labels = [" ".join(rng.choices(alphabet.split(), k=rng.randint(1, 7))) for _ in range(6000)]
    passed = [label for label in labels if mathematics(label)]
    assert 300 < len(passed) < 5000
    assert all(typeset(Label("x", label)).startswith("<span") for label in passed)
    texts = [
        "".join(map(chr, range(32, 127))),
        "[x]",
        "*",
        "\u03a9\u03bb ü 宇 \x00",
        r"\input{absent}",
        "^^41",
    ]
    cells = [*(Label("x", label) for label in (*REAL_LABELS, *passed)), *texts]
    long = latex.floats(Table(["a_b", "50%"], [[cell, cell] for cell in cells], "#1", ["&"]), "t")
    short = latex.tabular(Table(["a"], [[cell] for cell in texts]))
    body = rf"\documentclass{{article}}\begin{{document}}{long}{short}\end{{document}}"
    (tmp_path / "t.tex").write_text(body)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "t.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert done.returncode == 0, done.stdout[-800:]
