"""Bayes factors over a range of priors, from runs that sampled the priors' hyper-parameters.

B(g) = B(g0) x p(g | data) / p(g0 | data) x pi(g0) / pi(g) (Bartos et al. 2026, arXiv:2604.21596).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from evidencesens.analyses.grid import Grid, GridSpec, Point, as_text, point_text
from evidencesens.analyses.hyper.conditional_prior import ConditionalPrior, parse_clauses
from evidencesens.analyses.hyper.extended_run import ExtendedRun, gate_failure
from evidencesens.analyses.hyper.model_average import (
    Hypotheses,
    ModelAverage,
    average_at,
    in_product_space,
    tied_to_anchor,
)
from evidencesens.analyses.jeffreys import grades
from evidencesens.analyses.scan import Evaluation, Scan, ScanResult
from evidencesens.answering.comparable import differing_priors, obstacles, overruled
from evidencesens.answering.nulls import NullSource
from evidencesens.errors import InputError, SpecError
from evidencesens.io import names_a_run
from evidencesens.messages import option
from evidencesens.priors import spec as specs
from evidencesens.priors.scope import Scope
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.spec_or_path import spec_or_path
from evidencesens.stating import shared_among
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.gate import DENSITY_RATIO_GATE, DENSITY_RATIO_WARNING, Gate

METHODS = ("iwmde", "kde")
# The quadrature on each row is a product over the hyper-parameters, so more would take too long.
MAX_HYPER_PARAMETERS = 2
# Every model's run is held in memory at once.
MAX_AVERAGED_MODELS = 1000

_WIDER_HYPER_PRIOR = "run again with a hyper-prior that puts more of its mass there"


@dataclass(frozen=True, kw_only=True)
class HyperCell(Result):
    """`log_bf` = ln Z(`hyper`) - ln Z(anchor). The diagnostics are those of the worst density that counts here."""

    hyper: Mapping[str, float]
    verdict: Literal["passed", "warned", "refused"]
    log_bf: float | None = None
    log_bf_err: float | None = None
    log_bf_vs_null: float | None = None
    log_bf_vs_null_err: float | None = None
    relative_error: float | None = None
    effective_rows: float | None = None
    largest_share: float | None = None
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))

    def number(self, key: str) -> float | None:
        return getattr(self, key)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DensityRatios(ScanResult[HyperCell]):
    """What `hyper` returns. With several models, `log_bf_vs_null` is the inclusion Bayes factor.

    `anchored_by` says where the Bayes factor at `anchor` came from, and `reason` why every cell lacks a number.
    `reference` is the cell that is nearest to the anchor.
    """

    reference: Mapping[str, float]
    method: str
    hyper_prior: tuple[str, ...]
    anchor: Mapping[str, float]
    anchored_by: str | None
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))

    @property
    def withheld(self) -> bool:
        """Whether a number is missing, or rests on a density that the gate warns of, its own or the anchor's."""
        return bool(self.n_refused or self.reasons or any(cell.verdict == "warned" for cell in self.cells))

    @property
    def keys(self) -> list[str]:
        ratios = ["log_bf", "log_bf_err", "log_bf_vs_null", "log_bf_vs_null_err"]
        return [*ratios, "relative_error", "effective_rows", "largest_share"]

    def _record(self, cell: HyperCell) -> dict[str, Any]:
        numbers = {key: cell.number(key) for key in self.keys}
        if not self.null:
            del numbers["log_bf_vs_null"], numbers["log_bf_vs_null_err"]
        return {"verdict": cell.verdict, **numbers, "reason": cell.reason}


def hyper(
    source: Chain,
    spec: Spec,
    grid: GridSpec,
    *,
    null: NullSource = None,
    offset_is_real: bool = False,
    anchor: Mapping[str, float] | Sequence[str] | str | None = None,
    anchor_log_bf: float | Sequence[float] | None = None,
    anchor_error: float = 0.0,
    include: str | None = None,
    prior_inclusion: float | None = None,
    model_priors: Sequence[float] | None = None,
    method: str = "iwmde",
    progress: Progress = iter,
    **options: Any,
) -> DensityRatios:
    """The Bayes factor over a grid of priors, from a run that sampled their hyper-parameters too.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes. A list holds one run for each model with the effect, and is not pooled.
    spec
        The conditional prior as it was sampled, such as "delta ~ cauchy(0, g)".
    grid
        The values of one or two hyper-parameters, as for `sweep`.
    null
        The simpler model: a spec such as "delta = 0", a run, or the ln Z of a model that has no parameters. A list
        of runs and numbers holds the models without the effect.
    offset_is_real
        As for `models`.
    anchor
        The values that `log_bf` is relative to. The default is the posterior median.
    anchor_log_bf, anchor_error
        ln B at the anchor and its error, if they are known. With several runs, give a value for each, against any
        one model.
    include, prior_inclusion
        For a product-space run: the test that picks the rows of the models with the effect, such as "effect == 1",
        and the probability that the run's prior gave those models.
    model_priors
        The prior probability of each model, those of `source` first. By default they are equal.
    method
        "iwmde", or "kde" for comparison.
    progress
        A function such as `tqdm` that wraps the list of cells.
    **options
        As for `read`. Several runs share `prior` and `define` as the chains of a pool do.

    Returns
    -------
    DensityRatios
        The `cells`, `array`, `spans` and `crossings`, as for a sweep.

    Examples
    --------
    An effect that is measured as 0.5 +- 0.2, under normal(0, g) with g sampled too:

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> g = rng.uniform(0.1, 2, 20_000)
    >>> delta = rng.normal(0, g)
    >>> kept = rng.random(g.size) < np.exp(-0.5 * ((delta - 0.5) / 0.2) ** 2)
    >>> run = es.read({"delta": delta[kept], "g": g[kept]}, prior="g ~ uniform(0.1, 2)")
    >>> es.hyper(run, "delta ~ normal(0, g)", "g=0.5,1,2", anchor="g=1").array().round(1).tolist()
    [0.3, 0.0, -0.6]
    """
    box = Grid.of(grid)
    if len(box.axes) > MAX_HYPER_PARAMETERS:
        raise InputError(f"`hyper` takes one or two hyper-parameters, not {len(box.axes)}")
    if method not in METHODS:
        raise InputError(f"the method is {' or '.join(METHODS)}, not {method!r}")
    read_models, n_with_effect, null_spec = _read_models(source, null, options)
    models = _with_conditional_priors(read_models, spec, box.names, method)
    runs = [model for model in models if isinstance(model, ExtendedRun)]
    anchor_values = _anchor_values(anchor, box, runs)
    faults = next(filter(None, (extended.faults for extended in runs)), ())
    cautions = _cautions(runs)
    poor_anchor: tuple[Reason, ...] = ()

    if include is not None or prior_inclusion is not None:
        if len(models) > 1 or null_spec is not None or _listed(anchor_log_bf) or _listed(model_priors):
            raise InputError(
                "a product-space run holds every model, so it takes no other run, null or anchor value"
            )
        hypotheses = in_product_space(runs[0], include, prior_inclusion)
    else:
        faults = faults or _poor_anchor(
            runs, anchor_values, DENSITY_RATIO_GATE, "so no cell can be tied to it"
        )
        given = _given_evidences(anchor_log_bf, anchor_error, bool(anchor), len(runs))
        hypotheses = Hypotheses()
        if not faults:
            sides = models[:n_with_effect], models[n_with_effect:]
            priors = _model_priors(model_priors, len(models))
            hypotheses = tied_to_anchor(*sides, null_spec, anchor_values, given, priors)
            poor_anchor = _poor_anchor(
                runs, anchor_values, DENSITY_RATIO_WARNING, "and every cell inherits its error"
            )
            # Anchor values that the user gives already say how the runs' evidences compare.
            at_odds = [] if given else _obstacles(runs)
            cautions += [*poor_anchor, *(overruled(at_odds) if offset_is_real else ())]
            faults = () if offset_is_real else tuple(at_odds)
    measure = "log_bf_vs_null" if hypotheses.without_effect else "log_bf"
    if faults:
        hypotheses = replace(hypotheses, with_effect=(), reasons=faults)

    name_runs = len(runs) > 1
    at_anchor = (
        average_at(hypotheses.with_effect, anchor_values, name_runs) if hypotheses.with_effect else None
    )
    evaluate = partial(_evaluation, box, hypotheses, anchor_values, at_anchor, poor_anchor, name_runs)
    scan = Scan(box, evaluate, progress=progress)
    reference = box.nearest(anchor_values)
    values, _ = scan.arrays(measure)
    return DensityRatios(
        spec=as_text(spec, runs[0].run.scope),
        grid=box,
        method=method,
        hyper_prior=_hyper_priors(runs),
        null=hypotheses.null_name,
        measure=measure,
        anchor=anchor_values,
        anchored_by=hypotheses.anchored_by,
        reference=box.named(box.at(reference)),
        spans=scan.spans([measure], reference),
        grades=grades(values),
        crossings=scan.crossings(measure, reference),
        n_refused=int(np.isnan(values).sum()),
        reasons=hypotheses.reasons,
        warnings=tuple(dict.fromkeys(caution.message for caution in cautions)),
        evaluations=scan.evaluations,
        labels={name: label for extended in runs for name, label in extended.run.samples.labels.items()},
    )


def _evaluation(
    grid: Grid,
    hypotheses: Hypotheses,
    anchor: Mapping[str, float],
    at_anchor: ModelAverage | None,
    poor_anchor: Sequence[Reason],
    name_runs: bool,
    point: Point,
) -> Evaluation[HyperCell]:
    """The models with the effect at `point`, against those without it and against themselves at the anchor."""
    hyper = grid.named(point)
    if not hypotheses.with_effect:
        withheld = Value.absent(*hypotheses.reasons)
        cell = HyperCell(hyper=hyper, verdict="refused", reasons=hypotheses.reasons)
        return Evaluation({"log_bf": withheld, "log_bf_vs_null": withheld}, cell)

    ours = average_at(hypotheses.with_effect, hyper, name_runs)
    theirs = average_at(hypotheses.without_effect, hyper, name_runs) if hypotheses.without_effect else None
    sides = [ours, theirs] if theirs else [ours]
    refusals = [side.refusal for side in sides if side.refusal]
    warnings = [side.warning for side in sides if side.warning] + list(poor_anchor)
    verdict: Literal["passed", "warned", "refused"]
    if refusals:
        refusal = refusals[0]
        if refusal.code is not Code.NO_SUCH_PRIOR and not refusal.remedy:
            refusal = replace(refusal, remedy=_WIDER_HYPER_PRIOR)
        verdict, reasons = "refused", [refusal]
        log_bf = vs_null = Value.absent(refusal)
    else:
        verdict, reasons = "warned" if warnings else "passed", warnings[:1]
        log_bf, vs_null = ours.over(at_anchor), ours.over(theirs)
        if hyper == anchor and log_bf.known:
            log_bf = Value(Estimate(0.0))

    counted = [found for side in sides for found in side.diagnostics]
    cell = HyperCell(
        hyper=hyper,
        verdict=verdict,
        log_bf=log_bf.value,
        log_bf_err=log_bf.error,
        log_bf_vs_null=vs_null.value,
        log_bf_vs_null_err=vs_null.error,
        relative_error=max((d.error for d in counted if d.error is not None), default=None),
        effective_rows=min((d.effective_rows for d in counted if d.effective_rows is not None), default=None),
        largest_share=max((d.largest_share for d in counted if d.largest_share is not None), default=None),
        reasons=tuple(reasons),
    )
    return Evaluation({"log_bf": log_bf, "log_bf_vs_null": vs_null}, cell)


def _cautions(runs: Sequence[ExtendedRun]) -> list[Reason]:
    cautions = []
    for extended in runs:
        own = extended.cautions
        cautions += own if len(runs) == 1 else [caution.within(extended.name) for caution in own]
    for extended in runs[1:]:
        cautions += differing_priors(runs[0].run, extended.run)
    return cautions


def _obstacles(runs: Sequence[ExtendedRun]) -> list[Reason]:
    """Why the other runs' evidences cannot be set against the first's."""
    return [
        reason.within(f"{runs[0].name} and {extended.name}")
        for extended in runs[1:]
        for reason in obstacles(runs[0].run, extended.run)
    ]


def _hyper_priors(runs: Sequence[ExtendedRun]) -> tuple[str, ...]:
    owners = [extended.run.prior.owner(column) for extended in runs for column in extended.hyper_columns]
    return tuple(dict.fromkeys(owner.text for owner in owners if owner))


# Reading the models.


def _read_models(
    source: Chain, null: NullSource, options: dict[str, Any]
) -> tuple[list[Run | float], int, Spec | None]:
    """Each model's run or ln Z, how many of them (the first) have the effect, and the null if it is a spec."""
    with_effect = list(source) if isinstance(source, list | tuple) else [source]
    if null is None or isinstance(null, Mapping):
        without_effect = []
    elif isinstance(null, str):
        without_effect = [null] if names_a_run(null) else []
    else:
        without_effect = list(null) if isinstance(null, list | tuple) else [null]
    given = [*with_effect, *without_effect]
    if len(given) > MAX_AVERAGED_MODELS:
        raise InputError(f"an ensemble may have at most {MAX_AVERAGED_MODELS:,} models")
    n_runs = sum(not isinstance(model, Real) for model in given)
    if not n_runs or not with_effect:
        raise InputError("give the chain of at least one extended model")

    statements = {key: options.pop(key, None) for key in ("prior", "define")} if n_runs > 1 else {}
    models: list[Run | float] = []
    for model in given:
        models.append(_finite(model, "a model's ln Z") if isinstance(model, Real) else read(model, **options))
    runs = [model for model in models if isinstance(model, Run)]
    null_spec = _null_spec(null, runs[0])
    if len({run.samples.source.files or run for run in runs}) < len(runs):
        raise InputError(
            "a run is named twice: each CHAIN is one model, and any one of a run's files names it all"
        )
    if statements:
        names = [run.name for run in runs]
        named = {run.name if names.count(run.name) == 1 else str(i): run for i, run in enumerate(runs, 1)}
        restated = dict(zip(runs, shared_among(named, **statements).values(), strict=True))
        models = [restated[model] if isinstance(model, Run) else model for model in models]
    return models, len(with_effect), null_spec


def _null_spec(null: NullSource, run: Run) -> Spec | None:
    """The null if it is a spec for `run`. Text that is both a spec and a run, or is neither, is refused."""
    if not isinstance(null, str):
        return null if isinstance(null, Mapping) else None

    def as_spec() -> Spec | None:
        specs.read(null, run.scope, run.prior)
        return null

    def as_path() -> Spec | None:
        if not names_a_run(null):
            read(null)  # The reader's error says what is wrong with the path.
        return None

    return spec_or_path("null", null, as_spec=as_spec, as_path=as_path, exists=names_a_run)


def _with_conditional_priors(
    models: Sequence[Run | float], spec: Spec, hyper_names: Sequence[str], method: str
) -> list[ExtendedRun | float]:
    """The models, after each run has taken the clauses of `spec` that it has the parameters for."""
    runs = [model for model in models if isinstance(model, Run)]
    all_names = Scope(dict.fromkeys((name for run in runs for name in run.scope.names), np.empty(0)), ())
    clauses = parse_clauses(spec, hyper_names, all_names)
    conditionals = {run: ConditionalPrior.of(run, clauses, hyper_names) for run in runs}
    for clause in clauses:
        if not any(clause in conditional.clauses for conditional in conditionals.values()):
            for target in clause.statement.targets:
                runs[0].scope.resolve(target)  # Its error names the parameter that is lacking.
    return [ExtendedRun(conditionals[model], method) if isinstance(model, Run) else model for model in models]


def _finite(value: object, what: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def _listed(numbers: float | Sequence[float] | None) -> list[object]:
    return [] if numbers is None else list(np.array(numbers, dtype=object, ndmin=1))


def _model_priors(given: Sequence[float] | None, n_models: int) -> list[float]:
    priors = [_finite(prior, "a model's prior") for prior in _listed(given)] or [1.0] * n_models
    if len(priors) != n_models or min(priors) <= 0:
        raise InputError(f"give a positive prior probability for each of the {n_models} models, in order")
    return priors


# The anchor.


def _anchor_values(
    given: Mapping[str, float] | Sequence[str] | str | None, grid: Grid, runs: Sequence[ExtendedRun]
) -> dict[str, float]:
    if given:
        if not isinstance(given, Mapping):
            given = (given if isinstance(given, str) else ",".join(map(str, given))).split(",")
        stated = Grid.of(given)
        if set(stated.names) != set(grid.names) or max(stated.shape) > 1:
            example = ",".join(f"{axis.name}={axis.values[0]:g}" for axis in grid.axes)
            raise InputError(f"the anchor needs one value for each hyper-parameter, as in {example}")
        values = stated.named(stated.points[0])
        anchor = {name: values[name] for name in grid.names}
    else:
        anchor = {name: _rounded_median(name, runs) for name in grid.names}
    for extended in runs:
        if fault := extended.conditional.fault(extended.conditional.point(anchor)):
            raise SpecError(fault.within(f"at the anchor {point_text(anchor)}").message)
    return anchor


def _rounded_median(name: str, runs: Sequence[ExtendedRun]) -> float:
    """The posterior median, where the rows say most, to a fifth of the interquartile range so that it can be quoted."""
    sampled = [extended.hypers[name] for extended in runs if name in extended.conditional.hyper_names]
    low, median, high = np.median([each.quantiles([0.25, 0.5, 0.75]) for each in sampled], axis=0).tolist()
    decimals = -math.floor(math.log10(max(high - low, 1e-300) / 5))
    return round(median, decimals) + 0.0


def _poor_anchor(
    runs: Sequence[ExtendedRun], anchor: Mapping[str, float], gate: Gate, consequence: str
) -> tuple[Reason, ...]:
    """The reason, if any run's density at the anchor fails `gate`."""
    for extended in runs:
        if failure := gate_failure(gate, *extended.log_density_ratio(anchor)):
            text = f"the anchor {point_text(anchor)} lies where {extended.name} says little ("
            text += failure.text + f"), {consequence}"
            return (Reason(failure.code, text, "choose one nearer the middle of the posterior"),)
    return ()


def _given_evidences(
    values: float | Sequence[float] | None, error: float, has_anchor: bool, n_runs: int
) -> list[Value]:
    """Each run's ln B at the anchor, if the user gave them."""
    listed = _listed(values)
    if not listed:
        return []
    if not has_anchor:
        raise InputError("say at which values the given Bayes factor holds, with " + option("anchor"))
    if len(listed) != n_runs:
        raise InputError(
            f"give one anchor value for each of the {n_runs} run(s), in order, not {len(listed)}"
        )
    error = abs(_finite(error, "the anchor's error"))
    return [Value(Estimate(_finite(value, "an anchor value"), systematic=error)) for value in listed]
