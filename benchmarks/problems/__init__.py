"""Posteriors with known evidences. `make(name, seed)` draws one's shape, so tuning and reporting can differ.

An unstated cut counts as zero likelihood: the prior is not renormalised.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.problems import astronomy, bkp, hard, injection, ordinary, regression
from benchmarks.problems.base import Problem

__all__ = ["FIELDS", "HARD", "NAMES", "ORDINARY", "Problem", "make"]

# name: family, builder, default sampler, distinct rows
_Table = dict[str, tuple[str, Callable[[Generator], Problem], str, int]]

_ORDINARY: _Table = {
    "gaussian_1": ("gaussian", partial(ordinary.gaussian, d=1), "metropolis", 8_000),
    "gaussian_2": ("gaussian", partial(ordinary.gaussian, d=2), "dynesty", 10_000),
    "gaussian_10": ("gaussian", partial(ordinary.gaussian, d=10), "metropolis", 32_000),
    "gaussian_30": ("gaussian", partial(ordinary.gaussian, d=30), "metropolis", 60_000),
    "gaussian_60": ("gaussian", partial(ordinary.gaussian, d=60), "exact", 30_000),
    "rosenbrock": ("rosenbrock", ordinary.rosenbrock, "exact", 20_000),
    "rosenbrock_swapped": ("rosenbrock", partial(ordinary.rosenbrock, swapped=True), "exact", 20_000),
    "bkp": ("bkp", bkp.bkp, "metropolis", 7_000),
    "planck_27": ("planck", ordinary.planck_like, "metropolis", 91_000),
    "normal_gamma": ("regression", regression.normal_gamma, "emcee", 20_000),
    "radiata_pine": ("regression", regression.radiata_pine, "emcee", 20_000),
}
_HARD: _Table = {
    "modes_2": ("modes", partial(hard.modes, count=2), "exact", 20_000),
    "modes_5": ("modes", partial(hard.modes, count=5), "metropolis", 30_000),
    "ring": ("ring", hard.ring, "metropolis", 20_000),
    "funnel": ("funnel", hard.funnel, "exact", 20_000),
    "student_t": ("student_t", hard.student_t, "metropolis", 32_000),
    "ridge": ("ridge", hard.ridge, "metropolis", 32_000),
    "wrapped_angle": ("wrapped_angle", hard.wrapped_angle, "metropolis", 20_000),
    **{
        f"cut_{percent}_in_{d}d": (
            "cut",
            partial(hard.unstated_cut, d=d, fraction=percent / 100),
            "metropolis",
            n,
        )
        for d, n in [(2, 10_000), (10, 32_000), (27, 60_000)]
        for percent in [3, 10, 40]
    },
    "few_rows": ("few_rows", partial(hard.ridge, d=5, bend=0.15), "metropolis", 1_400),
    "short_lensing_15": ("short", partial(ordinary.lensing, d=15), "exact", 500),
    "short_lensing_24": ("short", partial(ordinary.lensing, d=24), "exact", 1_200),
    "short_lensing_39": ("short", partial(ordinary.lensing, d=39), "exact", 3_000),
    "short_banana_20": ("short", partial(hard.banana, d=20), "exact", 800),
    "short_gaussian_60": ("short", partial(ordinary.gaussian, d=60), "exact", 3_000),
    "patches_3": ("patches", hard.patches, "exact", 4_000),
}
_FIELDS: _Table = {
    **{f"gw_{n}": ("gravitational waves", astronomy.gravitational_wave, "exact", n) for n in (5_000, 15_000)},
    "injection": ("bilby injection", injection.injection, "exact", 6_000),
    "injection_over_phase": (
        "injection, phase marginalised",
        partial(injection.injection, over_phase=True),
        "exact",
        6_000,
    ),
    **{
        f"planets_{count}_{kind}": (
            f"planets, {kind}",
            partial(astronomy.planets, count=count, switching=kind == "switching"),
            "exact",
            8_000,
        )
        for kind in ("ordered", "switching")
        for count in (2, 3, 4)
    },
    **{f"spectrum_{n}": ("free spectrum", astronomy.free_spectrum, "exact", n) for n in (2_000, 8_000)},
    **{f"3x2pt_{n}": ("3x2pt", astronomy.three_by_two, "exact", n) for n in (500, 1_500, 5_000)},
    **{
        f"dense_{d}": ("dense maps", partial(astronomy.dense_map, d=d), "exact", 400 * d)
        for d in (15, 30, 60)
    },
    **{
        f"population_{d}": ("hierarchical", partial(astronomy.population, d=d), "exact", 80 * d)
        for d in (100, 300)
    },
    "bent_300": ("bent, 300", partial(astronomy.bent, d=300), "exact", 50_000),
}
# Outside the benchmark, for studies of the example.
_EXTRA: _Table = {"bkp_log_r": ("bkp", partial(bkp.bkp, log_r=True), "metropolis", 7_000)}

ORDINARY, HARD, FIELDS = tuple(_ORDINARY), tuple(_HARD), tuple(_FIELDS)
NAMES = (*ORDINARY, *HARD, *_EXTRA)


def make(name: str, seed: int = 0) -> Problem:
    family, build, sampler, size = (_ORDINARY | _HARD | _FIELDS | _EXTRA)[name]
    problem = build(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    return replace(problem, name=name, family=family, hard=name in HARD, sampler=sampler, size=size)
