"""Exact nested sampling of a `Model` with no bend and no nuisances, by rejection."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from benchmarks.broken_runs.truths import Y_REACH, Model, X, quantiles
from evidencesens.arrays import Floats

BEFORE_BIRTH = -1e30
_CANDIDATES = 2000


def nested_run(model: Model, rng: Generator, live_points: int, walks: bool = False) -> Floats:
    """The dead points and then the last live ones, with the columns x, each y, ln L and ln L at birth.

    With `walks`, a new point has the sign of x of a random live one. A random walk between far modes does that,
    and so the modes' weights drift.
    """
    live = np.c_[_above(model, rng, BEFORE_BIRTH)[:live_points], np.full(live_points, BEFORE_BIRTH)]
    dead: list[Floats] = []
    waiting: Iterator[Floats] = iter(())
    log_z = -math.inf
    while live[:, -2].max() - len(dead) / live_points > log_z + math.log(0.01):
        worst = live[:, -2].argmin()
        contour = live[worst, -2]
        log_z = np.logaddexp(log_z, contour - len(dead) / live_points - math.log(live_points))
        dead.append(live[worst].copy())
        start = live[(worst + rng.integers(1, live_points)) % live_points, 0]
        # Candidates from within an earlier contour are still uniform within this one.
        while (
            point := next((p for p in waiting if p[-1] > contour and (not walks or p[0] * start > 0)), None)
        ) is None:
            waiting = iter(_above(model, rng, contour))
        live[worst] = [*point, contour]
    return np.vstack([dead, live[np.argsort(live[:, -2])]])


def _above(model: Model, rng: Generator, contour: float) -> Floats:
    """Draws from the prior that lie above the contour, with their ln L."""
    curve, k = model.curve(X), len(model.slopes)
    # A cell counts if any part of it can be above the contour.
    reaches = np.convolve(curve > contour, np.ones(3), "same") > 0
    x = quantiles(model.prior.density * reaches, rng.random(_CANDIDATES))
    radius = math.sqrt(2 * (curve.max() + 1e-4 - contour))
    box = rng.uniform(-1, 1, (_CANDIDATES, k))
    if radius < Y_REACH:
        rows = model.rows_from(x, radius * box, np.empty((_CANDIDATES, 0)))
    else:
        rows = {"x": x} | dict(zip(model.measured, Y_REACH * box.T, strict=True))
    points = np.column_stack([*rows.values(), model.log_likelihood(rows)])
    return points[(points[:, -1] > contour) & (abs(points[:, 1:-1]) < Y_REACH).all(axis=1)]
