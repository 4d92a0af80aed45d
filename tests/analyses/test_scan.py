"""The grid and the scan over it, on functions that are known exactly."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.analyses.grid import Grid
from evidencesens.analyses.jeffreys import grade
from evidencesens.analyses.scan import Evaluation, Scan
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value


def known(value, error=0.0):
    return Evaluation({"y": Value(Estimate(value, systematic=error))}, None)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.floats(1e-20, 1e20), st.floats(1.001, 1e6), st.integers(2, 50), st.booleans())
def test_a_grid_keeps_its_ends_count_and_spacing(start, factor, count, log):
    stop = start * factor
    (axis,) = Grid.of(f" a = {start!r} : {stop!r} : {count}{' :LOG' if log else ''}").axes
    assert (axis.values[0], axis.values[-1], axis.log) == (start, stop, log)
    assert axis.values == pytest.approx(
        (np.geomspace if log else np.linspace)(start, stop, count), rel=1e-9, abs=0
    )


def test_noise_about_a_level_is_no_change_of_conclusion():
    def crossings(error):
        values = {1: 0.99, 2: 1.01, 3: 0.99, 4: 1.01}
        return Scan(Grid.of("a=1:4:4"), lambda point: known(values[point[0]], error)).crossings("y", None)

    assert not crossings(0.05)
    assert len(crossings(0.001)) == 3
    assert [grade(x) for x in (-6, -1, 0.9, 2.5)] == [
        "strong against",
        "weak against",
        "inconclusive",
        "moderate for",
    ]


def test_no_point_is_evaluated_twice_and_blocks_are_used_where_they_answer():
    singly, together = Counter(), Counter()

    def peak(a, b):
        return known(1.5 - (a - 0.3) ** 2 - (b - 1.25) ** 2)

    def evaluate(point):
        singly[point] += 1
        return peak(*point)

    def evaluate_block(points):
        together.update(point for point in points if point[0] < 2)
        return {point: peak(*point) for point in points if point[0] < 2}

    scan = Scan(Grid.of(["a=0:2:3", "b=0:2:3"]), evaluate, evaluate_block=evaluate_block, block_size=4)
    scan.prefetch("y")
    span = scan.spans(["y"], (0, 1))["y"]
    assert scan.crossings("y", (0, 1))
    assert span.highest.hyper == pytest.approx({"a": 0.3, "b": 1.25}, abs=1 / 64) and not span.highest.on_grid
    assert span.lowest.hyper == {"a": 2, "b": 0} and span.lowest.on_grid
    assert {a for a, _ in singly} == {2} and max((singly + together).values()) == 1


@pytest.mark.parametrize(("code", "complete"), [(Code.NO_SUCH_PRIOR, True), (Code.UNCOVERED, False)])
def test_only_a_refused_prior_leaves_a_span_incomplete(code, complete):
    def evaluate(point):
        return (
            known(point[0]) if point[0] < 2.5 else Evaluation({"y": Value.absent(Reason(code, "no"))}, None)
        )

    span = Scan(Grid.of("a=1:3:3"), evaluate).spans(["y"], None)["y"]
    assert span.complete is complete and span.highest.value == 2.5 - 1 / 64
