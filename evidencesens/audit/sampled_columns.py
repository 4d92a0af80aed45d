"""Checks for columns that are taken as sampled, but are constant, derived, discrete or missing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit import stated_prior
from evidencesens.audit.findings import Finding
from evidencesens.messages import listed, option
from evidencesens.priors.prior import Prior
from evidencesens.priors.spread_integers import is_spread_integer
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats import dependence
from evidencesens.stats.rounding import rounding_step
from evidencesens.stats.weighted import even_draws

# A column shows that it is discrete only if there are this many rows for each value that it should have.
ROWS_PER_DISTINCT_VALUE = 5
# The search for derived columns stops after this many, since each costs several polynomial fits.
MAX_REPORTED_COLUMNS = 5


def repair(samples: Samples) -> tuple[Samples, list[str], list[str]]:
    """Take as derived the columns that have no prior and were plainly not sampled.

    Returns the repaired samples, notes on the repairs, and a note if some column could not be decided.
    """
    with_prior = set(samples.prior.parameters) - samples.prior.fixed
    without_prior = [name for name in samples.sampled if name not in with_prior]
    if not without_prior:
        return samples, [], []
    rows = np.flatnonzero(np.isfinite(samples.log_weights))
    if len(rows) < limits.MIN_EFFECTIVE_ROWS:
        return samples, [], []

    repairs = []
    constant = [name for name in without_prior if _is_constant(samples.columns[name][rows])]
    if constant and len(constant) < len(samples.sampled):
        samples = _as_derived(samples, constant)
        without_prior = [name for name in without_prior if name not in constant]
        repairs.append(f"took {listed(constant)} as fixed: the same on every row")

    inputs = [name for name in samples.sampled if name in with_prior]
    if samples.roles_known or not inputs:
        return samples, repairs, []
    search = _FunctionSearch(samples, _bulk_rows(samples, rows))
    for name in without_prior:
        if search.inputs_of(name, inputs) is None:
            note = (
                f"the files do not say which columns were sampled, and {name} is not plainly a function of "
                "those that have priors: give its prior, or name the sampled columns with "
            )
            return samples, repairs, [note + option("sampled")]
    if without_prior:
        repairs.append(
            f"took {listed(without_prior)} as derived: each follows from the columns that have priors"
        )
    return replace(_as_derived(samples, without_prior), roles_known=True), repairs, []


def _is_constant(values: Floats) -> bool:
    return bool((values == values[0]).all() or np.isnan(values).all())


def _as_derived(samples: Samples, names: Collection[str]) -> Samples:
    densities = tuple(density for density in samples.prior.densities if set(density.names).isdisjoint(names))
    sampled = tuple(name for name in samples.sampled if name not in names)
    return replace(samples, sampled=sampled, prior=Prior(densities, samples.prior.extras))


def _bulk_rows(samples: Samples, rows: Ints) -> Ints:
    """Rows from the bulk of the posterior. The far rows of a burn-in or a nested run would swamp a polynomial."""
    if samples.kind in ("mcmc", "ensemble"):
        rows = rows[len(rows) // 2 :]
    draws = even_draws(normalised_weights(samples.log_weights[rows]), 2 * dependence.FITTED_ROWS)
    return np.unique(rows[draws])


def check(samples: Samples, draws: Ints) -> list[Finding]:
    """Find the sampled columns that are missing, discrete or derived. `draws` are equally weighted rows."""
    findings = []
    if samples.missing:
        text = (
            f"the files hold no column for the sampled {listed(samples.missing)}, so ln L cannot be used and "
            "there is no ln Z"
        )
        findings.append(Finding(Code.MISSING_PARAMETERS, text, "use the full chain", "values"))
    rows = np.unique(draws)
    if len(rows) < ROWS_PER_DISTINCT_VALUE * limits.MIN_DISTINCT_VALUES:
        return findings
    continuous, spread = [], integers(samples)
    for name in samples.sampled:
        n_values = len(np.unique(samples.columns[name][rows]))
        if n_values > 1 and name in spread:
            continue
        if n_values < limits.MIN_DISTINCT_VALUES:
            finding = _discrete_column(name, n_values)
            # The rows of an integer give its probabilities and Bayes factors, whatever a flow can make of them.
            is_integer = n_values > 1 and replace(samples.scope, sampled_under=samples.prior).is_integer(name)
            findings.append(replace(finding, spoils="values") if is_integer else finding)
        else:
            continuous.append(name)
    return findings + _check_derived(samples, rows, continuous)


def integers(samples: Samples) -> list[str]:
    """The sampled integers that a flow can take."""
    scope = replace(samples.scope, sampled_under=samples.prior)
    return [name for name in samples.sampled if is_spread_integer(scope, name)]


def _discrete_column(name: str, n_values: int) -> Finding:
    if n_values == 1:
        text = f"{name} is taken as sampled, but never varies"
        remedy = "if it was fixed, give " + option("derived", name)
    else:
        text = f"{name} is taken as sampled, but takes only {n_values} values"
        remedy = "a discrete parameter needs a run for each value, and a rounded one more digits"
    return Finding(Code.NOT_SAMPLED, text, remedy, "parameters", (name,))


def _check_derived(samples: Samples, rows: Ints, names: list[str]) -> list[Finding]:
    search = _FunctionSearch(samples, rows)
    with_prior = set(samples.prior.parameters)
    findings: list[Finding] = []
    while len(names) > 1 and len(findings) < MAX_REPORTED_COLUMNS:
        found = search.first_derived(names, with_prior)
        if found is None:
            break
        name, inputs = found
        text = f"{name} is taken as sampled, but is a function of {listed(inputs)}"
        remedy = "name the one that is derived, as in " + option("derived", name)
        # Any column of the relation could be the derived one, unless just one of them has no prior.
        is_certain = name not in with_prior and with_prior.issuperset(inputs)
        parameters = (name,) if is_certain else (*inputs, name)
        findings.append(Finding(Code.NOT_SAMPLED, text, remedy, "parameters", parameters))
        names = [other for other in names if other != name]
    return findings


class _FunctionSearch:
    """Tests, on some rows, whether one sampled column is a function of others."""

    def __init__(self, samples: Samples, rows: Ints) -> None:
        self._columns = {name: samples.columns[name][rows] for name in samples.sampled}
        self._rounding_steps: dict[str, float] = {}
        self._log_posterior = stated_prior.log_posterior_at(samples, rows)
        if self._log_posterior is not None and not np.isfinite(self._log_posterior).all():
            self._log_posterior = None

    def first_derived(
        self, names: Sequence[str], with_prior: Collection[str]
    ) -> tuple[str, list[str]] | None:
        """One of `names` that is a function of the others, and its inputs."""
        candidates = [names[j] for j in dependence.suspects(self._table(names))[::-1]]
        if with_prior:
            unstated = [name for name in names if name not in with_prior and name not in candidates]
            candidates += unstated[:MAX_REPORTED_COLUMNS]
        # A relation can be solved for any of its columns, so one with no prior is tried first, and else the last.
        for name in sorted(candidates, key=lambda name: name in with_prior):
            inputs = self.inputs_of(name, [other for other in names if other != name])
            if inputs:
                return name, inputs
        return None

    def inputs_of(self, name: str, others: Sequence[str]) -> list[str] | None:
        """Those of `others` that `name` is a function of. None if it is not a function of them."""
        names = [name, *others]
        table = self._table(names)
        finite = np.isfinite(table).all(axis=1)
        if not finite.any():
            return None
        steps = np.array([self._rounding_step(name) for name in names])
        log_posterior = None if self._log_posterior is None else self._log_posterior[finite]
        inputs = dependence.inputs_of(table[finite], steps, log_posterior)
        return None if inputs is None else [names[j] for j in inputs]

    def _table(self, names: Sequence[str]) -> Floats:
        return np.column_stack([self._columns[name] for name in names])

    def _rounding_step(self, name: str) -> float:
        if name not in self._rounding_steps:
            values = self._columns[name][np.isfinite(self._columns[name])]
            self._rounding_steps[name] = float(rounding_step(values, values).mean())
        return self._rounding_steps[name]
