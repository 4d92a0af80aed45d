import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.tables import as_latex
from evidencesens.tables.as_html import typeset
from evidencesens.tables.inline import marked, unmarked
from evidencesens.tables.notation import Notation
from evidencesens.tables.numerals import Number, measured, quoted_log

NOTATION = Notation({"A": r"A_\mathrm{d}", "H0": "H0", "bad": r"\input{x}"})


@pytest.mark.parametrize(
    ("statement", "latex"),
    [
        ("r ~ loguniform(1e-05, 0.5)", r"r \sim \log\mathcal{U}(10^{-5}, 0.5)"),
        ("A ~ normal(-1, 2e-09)", r"A_\mathrm{d} \sim \mathcal{N}(-1, (2\times10^{-9})^2)"),
        ("tau ~ truncnormal(0.05, 0.01, 0, inf)", r"\tau \sim \mathcal{N}_{[0,\infty]}(0.05, 0.01^2)"),
        ("cosmological_parameters--omega_m = 0.3", r"\Omega_\mathrm{m} = 0.3"),
        ("omega_b = 0.02", r"\mathrm{omega\_b} = 0.02"),
        ("bad = 1", r"\mathrm{bad} = 1"),
        ("H0 > 70", r"H_0 > 70\,\mathrm{km\,s^{-1}\,Mpc^{-1}}"),
        ("log10(r) ~ uniform(-3, 0)", r"\log_{10} r \sim \mathcal{U}(-3, 0)"),
        ("-1 < w0 + wa and w0 + wa < 0", "-1 < w_0 + w_a < 0"),
        ("x - (y - z) < (x / y)**2", "x - (y - z) < (x/y)^{2}"),
        ("x / (y * z) < -(x + y)", r"x/(y\,z) < -(x + y)"),
    ],
)
def test_a_statement_in_notation(statement, latex):
    shown = NOTATION.prior([statement])
    assert (as_latex.text(shown), unmarked(shown)) == (f"${latex}$", statement)


@pytest.mark.parametrize(
    "statement",
    [
        "x ~ tabulated([0, 1], [1, 2])",
        'x ~ posterior("run")',
        "(x, y) ~ mvnormal([0, 0], [[1, 0], [0, 1]])",
        "log",
    ],
)
def test_what_has_no_short_form_stays_text(statement):
    assert NOTATION.prior([statement]) is None
    assert NOTATION.statement(statement) == statement


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(r"<>&ab\{}^_$ " + "\ue000\ue001\ue002"), st.sampled_from(["<b>", r"\input{x}", "$"]))
def test_no_text_or_label_becomes_markup(text, label):
    both = text + marked("name", label)
    assert set(re.findall(r"</?(\w+)", typeset(both))) <= {"span", "i", "sub", "sup"}
    assert r"\input" not in as_latex.text(both)


def test_mathematics_in_html():
    shown = re.sub("</?span[^>]*>", "", typeset(marked("", r"\Omega_{\rm b} h^2 < 10^{-5}")))
    assert shown == "Ω<sub>b</sub> <i>h</i><sup>2</sup> &lt; 10<sup>\u22125</sup>"


def test_numbers_have_the_digits_of_a_paper():
    assert str(measured(-0.6792, 0.0893, brief=True)) == "-0.68 ± 0.09"
    assert str(measured(0.05441, 0.0023, brief=True)) == "0.0544 ± 0.0023"
    assert [str(quoted_log(-0.8797, error)) for error in (0.001, 0.06, 0.4)] == [
        "-0.88",
        "-0.88 ± 0.06",
        "-0.9 ± 0.4",
    ]
    assert quoted_log(0.001, 0.0) == Number("0.00")
