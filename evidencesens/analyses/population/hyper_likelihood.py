"""The sum over events, its Monte Carlo variance, and the gate on it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evidencesens import limits
from evidencesens.analyses.grid import Grid, GridSpec
from evidencesens.analyses.population.family_of_priors import FamilyOfPriors
from evidencesens.analyses.population.terms import Terms, event_terms, selection_terms
from evidencesens.analyses.run_set import NamedChains, named_sources
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reading import read
from evidencesens.results import Result


@dataclass(frozen=True, kw_only=True)
class PopulationCell:
    """`log_likelihood` is `log_bf`, the events' summed ln B, less their number times `log_selection`."""

    hyper: Mapping[str, float]
    log_likelihood: float | None = None
    log_likelihood_err: float | None = None
    log_bf: float | None = None
    log_bf_err: float | None = None
    log_selection: float | None = None
    effective_rows: float | None = None  # Of the event that has fewest.
    effective_injections: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Population(Result):
    """What `population` returns: a cell for each point of the grid, whose last axis varies fastest."""

    spec: str
    events: tuple[str, ...]
    cells: tuple[PopulationCell, ...]
    warnings: tuple[str, ...]
    grid: Grid = field(repr=False)

    def __repr__(self) -> str:
        return f"<Population of {len(self.events)} events: {self.spec}, in {len(self.cells):,} cells>"

    @property
    def best(self) -> PopulationCell | None:
        """The cell of highest hyper-likelihood, among those that have one."""
        values = self.array("log_likelihood").ravel()
        return None if np.isnan(values).all() else self.cells[int(np.nanargmax(values))]

    @property
    def withheld(self) -> bool:
        return any(cell.log_likelihood is None for cell in self.cells)

    def array(self, key: str = "log_likelihood") -> Floats:
        """One number of every cell, in the grid's shape. It is NaN where that number is withheld."""
        keys = [name for name in vars(self.cells[0]) if name not in ("hyper", "reason")]
        if key not in keys:
            raise InputError(f"a cell has no number {key!r}; {suggestion(key, keys)}")
        return self.grid.array([getattr(cell, key) for cell in self.cells])

    def _flat_rows(self) -> list[dict[str, Any]]:
        return [
            {**cell.hyper, **{k: v for k, v in vars(cell).items() if k != "hyper"}} for cell in self.cells
        ]


def population(
    sources: NamedChains,
    spec: Spec,
    grid: GridSpec,
    *,
    injections: Any = None,
    injection_density: str | None = None,
    n_injected: float | None = None,
    progress: Progress = iter,
    **options: Any,
) -> Population:
    """The hyper-likelihood of a population over a grid, from a run on each of its independent events.

    Parameters
    ----------
    sources
        The events: {name: chain}, or a list of chains.
    spec
        The population, with names where numbers would stand, such as "chi_eff ~ normal(mu, sigma)". Every other
        parameter keeps each event's own prior.
    grid
        The values of each name, as for `sweep`.
    injections
        The found injections, for the selection term: a table, or the path of one.
    injection_density
        Their column that holds the density which they were drawn from, in the quantities of `spec` alone. By default
        it is the one called "sampling_pdf", "prior" or "p_draw".
    n_injected
        How many were drawn, found or not. Without it, the hyper-likelihood is given up to a constant.
    progress
        A function such as `tqdm` that wraps the list of events.
    **options
        As for `read`, for every event.

    Returns
    -------
    Population
        The `cells`, their numbers as an `array`, and the `best`. A cell whose Monte Carlo variance is over 1 is
        withheld, and its `reason` says so.

    Examples
    --------
    >>> result = es.population([es.example_chain()], "r ~ uniform(0, hi)", {"hi": [0.1, 0.25, 0.5]})
    >>> result.array().round(1).tolist()
    [1.5, 0.7, 0.0]
    """
    box, events = Grid.of(grid), named_sources(sources)
    if not events:
        raise InputError("a population needs the run of at least one event")
    family, selection, terms, warnings = None, None, {}, list[str]()
    for name in progress(list(events)):
        run = read(events[name], **options)
        if family is None:
            family = FamilyOfPriors.of(run, spec, box)
            if injections is not None:
                selection = selection_terms(run, family, injections, injection_density, n_injected)
        try:
            terms[name] = event_terms(run, family)
        except InputError as error:
            raise InputError(f"{name}: " + error.message) from None
        warnings += [caution.within(name).message for caution in run.cautions]
    assert family is not None
    cells = totals(box, terms, selection, family.faults)
    return Population(
        spec=family.template.text, events=tuple(events), cells=cells, warnings=tuple(warnings), grid=box
    )


def totals(
    grid: Grid, events: Mapping[str, Terms], selection: Terms | None, faults: Mapping[int, str]
) -> tuple[PopulationCell, ...]:
    """`faults` says why some cells make no prior."""
    names, count = list(events), len(events)
    log_means, variances, effective, outside = np.array(list(events.values())).swapaxes(0, 1)
    cells = []
    for i, point in enumerate(grid.points):
        hyper = grid.named(point)
        if i in faults:
            cells.append(PopulationCell(hyper=hyper, reason="these values make no prior: " + faults[i]))
            continue
        fewest, beyond = int(effective[:, i].argmin()), float(outside[:, i].sum())
        variance = float(variances[:, i].sum()) + (beyond / 2) ** 2
        whole = variance + (count**2 * float(selection.variance[i]) if selection else 0.0)
        injected = float(selection.effective[i]) if selection else None
        reason = None
        if not effective[fewest, i] >= limits.MIN_EVENT_ROWS:
            reason = (
                f"{names[fewest]} has only {effective[fewest, i]:.0f} effective rows under this population, of the "
                f"{limits.MIN_EVENT_ROWS} needed: give it more rows, or run it again under a prior more like this one"
            )
        elif beyond > limits.MAX_POPULATION_OUTSIDE:
            reason = (
                f"this population reaches past the prior of {names[int(outside[:, i].argmax())]}, where its likelihood "
                "is not known: cut it with truncated(...), or run the events again under a wider prior"
            )
        elif injected is not None and not injected > limits.MIN_INJECTIONS_PER_EVENT * count:
            reason = (
                f"the found injections are worth only {injected:.0f} under this population, of the "
                f"{limits.MIN_INJECTIONS_PER_EVENT * count} needed: give more"
            )
        elif not whole <= limits.MAX_POPULATION_VARIANCE:
            reason = variance_fault(whole, "injections" if whole > 2 * variance else "rows for each event")
        numbers: dict[str, Any] = {
            "effective_rows": float(effective[fewest, i]),
            "effective_injections": injected,
        }
        if reason is None:
            log_bf, log_found = (
                float(log_means[:, i].sum()),
                float(selection.log_mean[i]) if selection else None,
            )
            numbers |= {"log_bf": log_bf, "log_bf_err": math.sqrt(variance), "log_selection": log_found}
            numbers |= {
                "log_likelihood": log_bf - count * (log_found or 0.0),
                "log_likelihood_err": math.sqrt(whole),
            }
        cells.append(PopulationCell(hyper=hyper, reason=reason, **numbers))
    return tuple(cells)


def variance_fault(variance: float, wanted: str) -> str:
    most = limits.MAX_POPULATION_VARIANCE
    return f"the Monte Carlo variance of the total is {variance:.2g}, above {most:g}: give more {wanted}"
