"""The Jeffreys scale as cosmologists use it (Trotta 2008, table 1)."""

from __future__ import annotations

import numpy as np

from evidencesens.arrays import Floats

SCALE = "Jeffreys, as in Trotta (2008): |ln B| of 1, 2.5 and 5 is weak, moderate and strong"
# Each grade begins at this |ln B|.
GRADES = {"strong": 5.0, "moderate": 2.5, "weak": 1.0, "inconclusive": 0.0}
# The values of ln B at which the grade or the sign changes. Adding 0.0 turns -0.0 into 0.0.
LEVELS = tuple(sorted({sign * level + 0.0 for level in GRADES.values() for sign in (-1, 1)}))


def strength(log_bf: float) -> str:
    """The strength of one Bayes factor, such as "weak", whichever model it favours."""
    return next(name for name, least in GRADES.items() if abs(log_bf) >= least)


def grade(log_bf: float) -> str:
    """The grade of one Bayes factor, such as "weak for" or "strong against"."""
    name = strength(log_bf)
    if not GRADES[name]:
        return name
    return f"{name} for" if log_bf > 0 else f"{name} against"


def grades(log_bfs: Floats) -> dict[str, int]:
    """How many of the finite values have each grade, from the lowest ln B up."""
    finite = log_bfs[np.isfinite(log_bfs)]
    starts = np.sort(list(GRADES.values()))
    # Each value is rounded towards zero, to where its grade begins, so that each grade is named only once.
    rounded = np.sign(finite) * starts[np.searchsorted(starts, np.abs(finite), side="right") - 1]
    levels, counts = np.unique(rounded, return_counts=True)
    return dict(zip(map(grade, levels.tolist()), counts.tolist(), strict=True))
