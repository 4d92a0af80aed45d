"""The arithmetic of values and bounds, and the two wordings of a message."""

import ast
import pickle
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.messages import for_command_line, for_python, joined, option
from evidencesens.reasons import Code, Reason, explained
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
TAIL = Reason(Code.HEAVY_TAIL, "a heavy tail", "run again")
GAP = Reason(Code.UNCOVERED, "a gap", "run again")
MODE = Reason(Code.ASSUMPTION, "no further mode")


@st.composite
def truths_and_values(draw):
    """A number, and a Value that is right about it."""
    truth, slack = draw(st.floats(-50, 50)), st.floats(0, 10)
    if draw(st.booleans()):
        error = draw(slack)
        return truth, Value(Estimate(truth + error * draw(st.floats(-2.9, 2.9)), systematic=error), (MODE,))
    lower, upper = (
        draw(st.none() | slack.map(lambda gap, side=side: truth + side * gap)) for side in (-1, 1)
    )
    return truth, Value(None, (TAIL,), lower, upper)


@quick
@given(truths_and_values(), truths_and_values(), st.floats(-5, 5))
def test_bounds_hold_through_arithmetic_and_reasons_are_kept(first, second, factor):
    (a, of_a), (b, of_b) = first, second
    result = of_a.times(factor) - of_b
    assert result.known == (of_a.known and of_b.known)
    assert set(result.reasons) == {*of_a.reasons, *of_b.reasons}
    assert result.lower is None or result.lower <= factor * a - b + 1e-9
    assert result.upper is None or result.upper >= factor * a - b - 1e-9


def test_a_difference_takes_the_opposite_bound_of_what_is_subtracted():
    difference = Value(Estimate(1.0, systematic=0.1)) - Value(None, (GAP,), upper=-2.0)
    assert (difference.value, difference.lower, difference.upper) == (None, pytest.approx(2.7), None)


def test_a_fault_withholds_the_bounds_too():
    assert Value(None, (GAP,), 0.0, 1.0).unless([TAIL]).range == (None, None)
    assert Value(Estimate(1.0)).unless([]).value == 1.0


def test_a_shared_remedy_is_said_once():
    assert explained([GAP, TAIL, GAP, MODE]) == "a gap; a heavy tail: run again; no further mode"
    assert explained([]) is None


@quick
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_an_option_can_be_pasted_into_python_and_into_a_shell(text):
    message = pickle.loads(pickle.dumps(joined(" ", ["f(", None]) + option("log_likelihood", text) + ")"))
    (keyword,) = ast.parse(for_python(message), mode="eval").body.keywords
    assert (keyword.arg, keyword.value.value) == ("log_likelihood", text)
    words = shlex.split(for_command_line(message)[2:-1])
    assert words in (["--log-likelihood", text], [f"--log-likelihood={text}"])
