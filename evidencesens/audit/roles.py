"""Columns that are taken as sampled, but are constant, derived, discrete or absent."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit import stated_prior
from evidencesens.audit.findings import Finding
from evidencesens.messages import listed, option
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats import dependence
from evidencesens.stats.convergence import even_draws
from evidencesens.stats.rounding import rounding_step

FEWEST_LEVELS = 12  # about two to a standard deviation
MOST_REPORTED = 5


def repaired(samples: Samples) -> tuple[Samples, list[str], list[str]]:
    """With the columns that were plainly not sampled made derived; notes on those, and on any left in doubt."""
    stated = {name for density in samples.prior.densities if not density.has_point for name in density.names}
    free = [name for name in samples.sampled if name not in stated]
    weighted = np.flatnonzero(np.isfinite(samples.log_weights)) if free else np.arange(0)
    if len(weighted) < dependence.FEWEST_ROWS:
        return samples, [], []
    notes = []
    fixed = [name for name in free if _is_constant(samples.columns[name][weighted])]
    if fixed and len(fixed) < len(samples.sampled):
        samples, free = _without(samples, fixed), [name for name in free if name not in fixed]
        notes.append(f"took {listed(fixed)} as fixed: the same on every row")
    inputs = [name for name in samples.sampled if name in stated]
    if samples.roles_known or not inputs:
        return samples, notes, []
    # Only the bulk is used: far-flung rows of burn-in or of a nested run would swamp a polynomial.
    rows = weighted[len(weighted) // 2 :] if samples.kind in ("mcmc", "ensemble") else weighted
    rows = np.unique(rows[even_draws(normalised_weights(samples.log_weights[rows]), 2 * dependence.ROWS)])
    table = _Table(samples, rows)
    if unexplained := next((name for name in free if table.inputs_of(name, inputs) is None), None):
        doubt = (
            f"the files do not say which columns were sampled, and {unexplained} is not plainly a function of "
            "those that have priors: give its prior, or name the sampled columns with " + option("sampled")
        )
        return samples, notes, [doubt]
    if free:
        notes.append(f"took {listed(free)} as derived: each follows from the columns that have priors")
    return replace(_without(samples, free), roles_known=True), notes, []


def check(samples: Samples, draws: Ints) -> list[Finding]:
    """`draws` are rows that stand for the posterior."""
    findings = []
    if samples.missing:
        message = (
            f"the files hold no column for the sampled {listed(samples.missing)}, so ln L cannot be used and "
            "there is no ln Z"
        )
        findings.append(Finding(Code.MISSING_PARAMETERS, message, "use the full chain", "values"))
    rows = np.unique(draws)
    if len(rows) < 5 * FEWEST_LEVELS:
        return findings
    levels = {name: len(np.unique(samples.columns[name][rows])) for name in samples.sampled}
    for name in (name for name in samples.sampled if levels[name] < FEWEST_LEVELS):
        cause = "never varies" if levels[name] == 1 else f"takes only {levels[name]} values"
        advice = (
            "if it was fixed, give " + option("derived", name)
            if levels[name] == 1
            else "a discrete parameter needs a run for each value, and a rounded one more digits"
        )
        findings.append(
            Finding(
                Code.NOT_SAMPLED, f"{name} is taken as sampled, but {cause}", advice, "parameters", (name,)
            )
        )
    return findings + _functions(samples, rows, [name for name in levels if levels[name] >= FEWEST_LEVELS])


def _functions(samples: Samples, rows: Ints, names: list[str]) -> list[Finding]:
    table, stated = _Table(samples, rows), samples.prior.parameters
    findings: list[Finding] = []
    while len(names) > 1 and len(findings) < MOST_REPORTED:
        doubted = [names[j] for j in dependence.suspects(table.matrix(names))[::-1]]
        doubted += [name for name in names if stated and name not in (*stated, *doubted)][:MOST_REPORTED]
        # A relation can be solved for any of its columns, so blame one with no prior, or else the last.
        for name in sorted(doubted, key=lambda name: name in stated):
            if inputs := table.inputs_of(name, [other for other in names if other != name]):
                break
        else:
            break
        message = f"{name} is taken as sampled, but is a function of {listed(inputs)}"
        remedy = "name the one that is derived, as in " + option("derived", name)
        plain = name not in stated and set(inputs) <= set(stated)
        findings.append(
            Finding(Code.NOT_SAMPLED, message, remedy, "parameters", (name,) if plain else (*inputs, name))
        )
        names = [other for other in names if other != name]
    return findings


class _Table:
    """Some rows of the sampled columns, with the rounding step of each."""

    def __init__(self, samples: Samples, rows: Ints) -> None:
        self.columns = {name: samples.columns[name][rows] for name in samples.sampled}
        self.steps: dict[str, float] = {}
        height = stated_prior.height(samples, rows)
        self.height = height if height is not None and np.isfinite(height).all() else None

    def matrix(self, names: Sequence[str]) -> Floats:
        return np.column_stack([self.columns[name] for name in names])

    def step(self, name: str) -> float:
        if name not in self.steps:
            values = self.columns[name][np.isfinite(self.columns[name])]
            self.steps[name] = float(rounding_step(values, values).mean())
        return self.steps[name]

    def inputs_of(self, name: str, others: Sequence[str]) -> list[str] | None:
        names = [name, *others]
        table = self.matrix(names)
        finite = np.isfinite(table).all(axis=1)
        if not finite.any():
            return None
        height = None if self.height is None else self.height[finite]
        found = dependence.inputs_of(table[finite], np.array([self.step(name) for name in names]), height)
        return None if found is None else [names[j] for j in found]


def _is_constant(values: Floats) -> bool:
    return bool((values == values[0]).all() or np.isnan(values).all())


def _without(samples: Samples, names: Collection[str]) -> Samples:
    densities = tuple(density for density in samples.prior.densities if not set(density.names) & set(names))
    sampled = tuple(name for name in samples.sampled if name not in names)
    return replace(samples, sampled=sampled, prior=Prior(densities, samples.prior.extras))
