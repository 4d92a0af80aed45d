"""Whether data sets agree, from a run on each and one on all (Handley & Lemos 2019, PRD 100, 043504)."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evidencesens.analyses.models.analysis import run_warnings
from evidencesens.analyses.models.fit import Fitted, fits, numbers
from evidencesens.analyses.models.results import RunFit
from evidencesens.analyses.models.runs import ORIGINAL, Sources, choices, labelled, named_sources, read_runs
from evidencesens.analyses.models.sigmas import log_p_of_chi2, sigma_of
from evidencesens.errors import InputError
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.results import Result, by_name
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class TensionRow(Result):
    """ln R = `information` + `log_s`. `p_value` is the chance that consistent data would look this discordant."""

    name: str
    log_r: float | None = None
    log_r_err: float | None = None
    information: float | None = None
    information_err: float | None = None
    log_s: float | None = None
    log_s_err: float | None = None
    dimensionality: float | None = None
    dimensionality_err: float | None = None
    p_value: float | None = None
    p_value_err: float | None = None
    sigma: float | None = None
    sigma_err: float | None = None
    reason: str | None = None
    runs: tuple[RunFit, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Tension(Result):
    """`result["wide"]` is the row for the alternative of that name."""

    separate: tuple[str, ...]
    joint: str
    original: TensionRow
    alternatives: tuple[TensionRow, ...]
    warnings: tuple[str, ...]

    def __getitem__(self, name: str) -> TensionRow:
        return by_name(self.rows, name, "alternative")

    @property
    def rows(self) -> tuple[TensionRow, ...]:
        return (self.original, *self.alternatives)

    @property
    def withheld(self) -> bool:
        return any(row.log_r is None or row.sigma is None for row in self.rows)

    def records(self) -> list[dict[str, Any]]:
        return [{key: value for key, value in row.to_dict().items() if key != "runs"} for row in self.rows]


def tension(
    separate: Sources,
    joint: Any,
    alternatives: Mapping[str, Spec] | Sequence[Spec] | str = (),
    *,
    progress: Progress = iter,
    **options: Any,
) -> Tension:
    """R, I and suspiciousness for runs on `separate` data sets and the run on them all, under the same model.

    Runs are named, and take `alternatives` and `options`, as in `models`.
    """
    sources, (label, joint) = named_sources(separate), labelled(joint)
    both = label or "joint"
    if len(sources) < 2:
        raise InputError("tension needs a run for each of two data sets or more, besides the joint one")
    if both in sources:
        raise InputError(f"two runs are both called {both!r}: name each, as in 'label: CHAIN'")
    runs = read_runs({**sources, both: joint}, **options)
    fitted = dict(fits(runs, choices(runs, alternatives), progress))
    rows = [_row(name, each, both) for name, each in fitted.items()]
    return Tension(
        separate=tuple(sources),
        joint=both,
        original=rows[0],
        alternatives=tuple(rows[1:]),
        warnings=(*run_warnings(fitted[ORIGINAL]), *_unlike_data(runs, both)),
    )


def _unlike_data(runs: Mapping[str, Run], joint: str) -> list[str]:
    listed = {name: run.samples.source.details.get("likelihoods", "") for name, run in runs.items()}
    if not all(listed.values()):
        return []
    whole = listed.pop(joint)
    if Counter(whole.split(",")) == Counter(",".join(listed.values()).split(",")):
        return []
    return [
        f"the likelihoods of {joint} ({whole}) are not those of the other runs together "
        f"({' and '.join(listed.values())}): data that are shared or left out, or constants that do not cancel, "
        "would make every statistic wrong"
    ]


def _row(label: str, fitted: Mapping[str, Fitted], joint: str) -> TensionRow:
    runs = tuple(RunFit(name=name, priors=label, **fit.fields()) for name, fit in fitted.items())
    reasons = [f"{name}: {fit.reason}" for name, fit in fitted.items() if fit.reason]
    if all(fit.scored for fit in fitted.values()) and (fault := _unshared_prior(fitted, joint)):
        return TensionRow(name=label, reason=fault, runs=runs)

    def gain(of: Callable[[Fitted], Estimate | None]) -> Estimate | None:
        """The joint run's, less the sum of the others'."""
        total = Estimate(0.0)
        for name, fit in fitted.items():
            if (part := of(fit)) is None:
                return None
            total += part.detached() if name == joint else -part.detached()
        return total

    log_s, freedom = gain(lambda fit: fit.mean_log_l), gain(lambda fit: _mixed(fit, 0, -1))
    fields = {
        **numbers("log_r", gain(lambda fit: fit.log_z)),
        **numbers(
            "information", gain(lambda fit: fit.log_z and fit.mean_log_l and fit.log_z - fit.mean_log_l)
        ),
        **numbers("log_s", log_s),
        **numbers("dimensionality", freedom),
    }
    if log_s and freedom and (chi2 := gain(lambda fit: _mixed(fit, -2, -1))):
        if freedom.value < 2 * freedom.error:
            reasons.append(
                "the runs do not show that the data sets constrain any parameter in common, so no p-value"
            )
        elif chi2.value < -1 - 4 * chi2.error:
            reasons.append(
                f"d - 2 ln S is {chi2.value:.3g}, and cannot be negative for Gaussian posteriors, so no p-value: "
                "check that ln L of the joint run is the sum of the others', constants included"
            )
        else:
            fields |= _significance(log_s, freedom, lambda a, b: gain(lambda fit: _mixed(fit, a, -b)))
    return TensionRow(name=label, **fields, reason="; ".join(reasons) or None, runs=runs)


def _mixed(fit: Fitted, of_mean: float, of_dimensionality: float) -> Estimate | None:
    """A sum of one run's two moments of ln L, whose errors are correlated."""
    if fit.mean_log_l is None or fit.dimensionality is None:
        return None
    return fit.mean_log_l.times(of_mean) + fit.dimensionality.times(of_dimensionality)


def _significance(
    log_s: Estimate, freedom: Estimate, combined: Callable[[float, float], Estimate | None]
) -> dict[str, Any]:
    """d - 2 ln S follows a chi-squared law with d degrees of freedom. Slopes are taken across one error."""

    def log_p(s: float, d: float) -> float:
        return log_p_of_chi2(d - 2 * s, d)

    fields: dict[str, Any] = {}
    s, d, ds, dd = log_s.value, freedom.value, log_s.error or 1e-6, freedom.error or 1e-6
    for name, function in (("p_value", math.exp), ("sigma", sigma_of)):
        by_s = (function(log_p(s + ds, d)) - function(log_p(s - ds, d))) / (2 * ds)
        by_d = (function(log_p(s, d + dd)) - function(log_p(s, d - dd))) / (2 * dd)
        moved = combined(by_s, by_d)
        fields |= {name: function(log_p(s, d)), f"{name}_err": moved and moved.error}
    return fields


def _unshared_prior(fitted: Mapping[str, Fitted], joint: str) -> str | None:
    """Why the runs are not of one model. The joint prior must be each run's own, times that of the rest."""
    whole, others = fitted[joint], {name: fit for name, fit in fitted.items() if name != joint}
    for name, fit in others.items():
        if lacking := sorted(fit.free - whole.free):
            return f"{name} samples {', '.join(lacking)}, and {joint} does not, so they are not runs of one model"
    if lacking := sorted(whole.free.difference(*(fit.free for fit in others.values()))):
        return f"only {joint} samples {', '.join(lacking)}, so these are not runs of one model"
    for name, fit in fitted.items():
        if unknown := [p for p in fit.run.samples.sampled if p not in fit.model.prior.parameters]:
            return (
                f"the files of {name} do not state the prior of {', '.join(unknown)}: "
                + fit.run.ask_for_prior(unknown)
            )
    blocks = _blocks(whole.model.prior)
    for name, fit in others.items():
        if differing := [block for block in _blocks(fit.model.prior) if block not in blocks]:
            names = sorted({p for block in differing for factor in block for p in factor.names})
            return (
                f"{name} and {joint} have different priors on {', '.join(names)}, and tension is defined under one: "
                "give them the same with --alt"
            )
    theirs = Counter(extra for fit in others.values() for extra in fit.model.prior.unnormalised)
    ours = Counter(whole.model.prior.unnormalised)
    if uneven := (theirs - ours) + (ours - theirs):
        return (
            f"{' and '.join(extra.text for extra in uneven)} cannot be normalised, so it counts as data, and must be "
            f"in {joint} and in just one of the other runs"
        )
    return None


def _blocks(prior: Prior) -> list[frozenset[Factor]]:
    """The independent parts of the prior, without the factors that count as data."""
    data = prior.unnormalised
    kept = Prior(prior.densities, tuple(extra for extra in prior.extras if extra not in data))
    return [frozenset(block.factors) for block in kept.blocks()]
