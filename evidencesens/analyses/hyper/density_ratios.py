"""Bayes factors over a range of priors, from runs that sampled the priors' hyper-parameters.

BF(g) = BF(g0) x p(g | data) / p(g0 | data) x pi(g0) / pi(g) (Bartos et al. 2026, arXiv:2604.21596).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from evidencesens.analyses import scan as summary
from evidencesens.analyses.grid import Grid, GridSpec, Point, as_text, flat_row, point_text
from evidencesens.analyses.hyper import models
from evidencesens.analyses.hyper.anchors import log_bf_at, log_z_at
from evidencesens.analyses.hyper.curves import NO_PRIOR, REFUSE, WARN, Curve
from evidencesens.analyses.hyper.models import Member
from evidencesens.analyses.hyper.spec import Conditional, clauses, rows_where, shared_out
from evidencesens.analyses.jeffreys import grades
from evidencesens.analyses.scan import Crossing, Span
from evidencesens.answering.comparable import mismatches
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io import names_a_run
from evidencesens.priors.scope import Scope
from evidencesens.progress import Progress
from evidencesens.reading import read
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

KEYS = (
    *("log_bf", "log_bf_err", "log_bf_vs_null", "log_bf_vs_null_err"),
    *("relative_error", "effective_rows", "largest_share"),
)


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
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class DensityRatios(Result):
    """Laid out as a `Sweep` is. With several models `log_bf_vs_null` is the inclusion Bayes factor.

    `anchored_by` says where the Bayes factor at `anchor` came from, and `reason` why every cell lacks a number.
    """

    spec: str
    grid: Grid
    method: str
    hyper_prior: tuple[str, ...]
    null: str | None
    measure: str
    anchor: Mapping[str, float]
    anchored_by: str | None
    reference: Mapping[str, float]
    spans: Mapping[str, Span]
    grades: Mapping[str, int]
    crossings: tuple[Crossing, ...]
    n_refused: int
    reason: str | None
    warnings: tuple[str, ...]
    cells: tuple[HyperCell, ...]
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __iter__(self) -> Iterator[HyperCell]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: int) -> HyperCell:
        return self.cells[index]

    def __repr__(self) -> str:
        return f"<DensityRatios of {self.spec}: {len(self.cells)} cells, {self.n_refused} refused>"

    @property
    def withheld(self) -> bool:
        return bool(self.n_refused or self.reason)

    def array(self, key: str | None = None) -> Floats:
        """One of the cells' numbers (by default `measure`) in the grid's shape, with NaN where it is withheld."""
        key = key or self.measure
        if key not in KEYS:
            raise InputError(f"the cells have no {key!r}; {suggestion(key, KEYS)}")
        return self.grid.array([getattr(cell, key) for cell in self.cells])

    def records(self) -> list[dict[str, Any]]:
        """One flat row for each cell."""
        keys = [key for key in ("verdict", *KEYS, "reason") if self.null or "null" not in key]
        return [flat_row(cell.hyper, {key: getattr(cell, key) for key in keys}) for cell in self.cells]


METHODS = ("iwmde", "kde")
MOST_HYPERS, MOST_MODELS = 2, 1000

# A model is a run's curve, or the ln Z of a model that has no parameters.
Source = Curve | float


@dataclass(frozen=True)
class _Sides:
    """The models on each side of the Bayes factor. With a `reason`, only the first side's curve is left."""

    ours: Sequence[Member]
    theirs: Sequence[Member] = ()
    null: str | None = None
    anchored_by: str | None = None
    reason: str | None = None


def hyper(
    source: Any,
    spec: Any,
    grid: GridSpec,
    *,
    null: Any = None,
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
    """The Bayes factor over `grid`, from a run that sampled g under the conditional prior `spec`.

    `spec` is such as "delta ~ cauchy(0, g)". The Bayes factor at `anchor` is `anchor_log_bf` if given, and is
    otherwise computed against `null`. For a product-space run, `include` is the test that picks the rows of the
    models with the effect, whose prior probability was `prior_inclusion`. For a run of each model, `source` and
    `null` are lists, in which a number is a model's ln Z; `anchor_log_bf` then has a value for each run (against
    any one model, or its ln Z), and `model_priors` one for each model.
    """
    box = Grid.of(grid)
    if len(box.axes) > MOST_HYPERS:
        raise InputError(f"`hyper` takes one or two hyper-parameters, not {len(box.axes)}")
    if method not in METHODS:
        raise InputError(f"the method is {' or '.join(METHODS)}, not {method!r}")
    is_spec = isinstance(null, Mapping) or (
        isinstance(null, str) and not names_a_run(null) and bool(set(null) & set("~=<>"))
    )
    ours, theirs = _sources(source, None if is_spec else null, spec, box.names, method, options)
    curves = [curve for curve in (*ours, *theirs) if isinstance(curve, Curve)]
    at = _anchor(anchor, box, curves)
    reason = next(filter(None, (curve.obstacle for curve in curves)), None)
    warnings = [w if len(curves) == 1 else f"{curve.name}: {w}" for curve in curves for w in curve.warnings]
    warnings += [w.message for curve in curves[1:] for w in mismatches(curves[0].run, curve.run)]

    if include is not None or prior_inclusion is not None:
        if (
            len(curves) < len(ours)
            or len(ours) > 1
            or any(np.size(other) for other in (null, anchor_log_bf, model_priors) if other is not None)
        ):
            raise InputError(
                "a product-space run holds every model, so it takes no other run, null or anchor value"
            )
        sides = _product_space(curves[0], include, prior_inclusion)
    else:
        reason = reason or _anchor_complaint(curves, at, refusing=True)
        given = _given(anchor_log_bf, anchor_error, anchor, len(curves))
        sides = (
            _Sides(())
            if reason
            else _anchored(ours, theirs, null if is_spec else None, at, given, model_priors)
        )
        warnings += filter(None, [None if reason else _anchor_complaint(curves, at, refusing=False)])

    named = len(curves) > 1
    at_anchor = models.total(sides.ours, at, named) if sides.ours and not reason else None
    at_anchor = None if at_anchor is None or at_anchor.complaint(refusing=True) else at_anchor

    @cache
    def cell(point: Point) -> HyperCell:
        values = box.named(point)
        if reason or not sides.ours:
            return HyperCell(hyper=values, verdict="refused", reason=reason or sides.reason)
        other = models.total(sides.theirs, values, named) if sides.theirs else None
        found = _cell(values, models.total(sides.ours, values, named), other, at_anchor)
        return (
            replace(found, log_bf=0.0, log_bf_err=0.0) if values == at and found.log_bf is not None else found
        )

    cells = tuple(cell(point) for point in progress(box.points))
    measure = "log_bf_vs_null" if sides.theirs else "log_bf"

    def probe(key: str, point: Point) -> tuple[float, float] | None:
        value, error = (getattr(cell(point), key + end) for end in ("", "_err"))
        return None if value is None else (value, error)

    values, errors = (box.array([getattr(c, measure + end) for c in cells]) for end in ("", "_err"))
    exists = box.array([not (c.reason or "").startswith(NO_PRIOR) for c in cells]) > 0
    index = box.nearest(at)
    span = summary.span(box, values, errors, index, partial(probe, measure), exists)
    hyper_prior = (owner.text for c in curves for owner in map(c.run.prior.owner, c.columns) if owner)
    return DensityRatios(
        spec=as_text(spec, curves[0].run.scope),
        grid=box,
        method=method,
        hyper_prior=tuple(dict.fromkeys(hyper_prior)),
        null=sides.null,
        measure=measure,
        anchor=at,
        anchored_by=sides.anchored_by,
        reference=box.named(box.at(index)),
        spans={measure: span} if span else {},
        grades=grades(values),
        crossings=summary.crossings(box, values, errors, index, partial(probe, measure)),
        n_refused=int(np.isnan(values).sum()),
        reason=reason or sides.reason,
        warnings=tuple(dict.fromkeys(warnings)),
        cells=cells,
        labels={name: label for curve in curves for name, label in curve.run.samples.labels.items()},
    )


def _sources(
    source: Any, null: Any, spec: Any, names: tuple[str, ...], method: str, options: dict[str, Any]
) -> tuple[list[Source], list[Source]]:
    sides = [
        list(side) if isinstance(side, list | tuple) else [side]
        for side in (source, [] if null is None else null)
    ]
    if (count := len(sides[0]) + len(sides[1])) > MOST_MODELS:
        raise InputError(f"an ensemble may have at most {MOST_MODELS:,} models")
    prior = options.pop("prior", None) if count > 1 else None
    found = [
        [_finite(s, "a model's ln Z") if isinstance(s, Real) else read(s, **options) for s in side]
        for side in sides
    ]
    runs = [run for side in found for run in side if isinstance(run, Run)]
    if not runs or not found[0]:
        raise InputError("give the chain of at least one extended model")
    if len({run.samples.source.files or run for run in runs}) < len(runs):
        raise InputError(
            "a run is named twice: each CHAIN is one model, and any one of a run's files names it all"
        )
    everything = Scope(dict.fromkeys((name for run in runs for name in run.scope.names), np.empty(0)), ())
    stated = clauses(spec, names, everything)
    priors = shared_out(prior, runs, everything) if prior else [None] * len(runs)
    curves = {
        run: Curve(Conditional.of(read(run, prior=own), stated, names), method)
        for run, own in zip(runs, priors, strict=True)
    }
    for clause in stated:
        if not any(clause in curve.conditional.clauses for curve in curves.values()):
            for target in clause.statement.targets:
                runs[0].scope.resolve(target)
    ours, theirs = ([curves[item] if isinstance(item, Run) else item for item in side] for side in found)
    return ours, theirs


def _finite(value: Any, what: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def _anchor(given: Any, grid: Grid, curves: Sequence[Curve]) -> dict[str, float]:
    """As given; by default the posterior median, where the rows say most, rounded to a number that can be quoted."""
    if given:
        if not isinstance(given, Mapping):
            given = (given if isinstance(given, str) else ",".join(map(str, given))).split(",")
        stated = Grid.of(given)
        if set(stated.names) != set(grid.names) or max(stated.shape) > 1:
            example = ",".join(f"{axis.name}={axis.values[0]:g}" for axis in grid.axes)
            raise InputError(f"the anchor needs one value for each hyper-parameter, as in {example}")
        anchor = {name: stated.named(stated.points[0])[name] for name in grid.names}
    else:
        anchor = {}
        for name in grid.names:
            own = [c.hypers[c.conditional.names.index(name)] for c in curves if name in c.conditional.names]
            quartiles = [np.interp([0.25, 0.5, 0.75], *hyper.distribution()[::-1]) for hyper in own]
            low, middle, high = np.median(quartiles, axis=0).tolist()
            anchor[name] = round(middle, -math.floor(math.log10(max(high - low, 1e-300) / 5))) + 0.0
    for curve in curves:
        if fault := curve.conditional.fault(curve.point(anchor)):
            raise SpecError(f"at the anchor {point_text(anchor)}: {fault}")
    return anchor


def _anchor_complaint(curves: Sequence[Curve], anchor: Mapping[str, float], refusing: bool) -> str | None:
    for curve in curves:
        if why := curve.at(anchor).fails(REFUSE if refusing else WARN):
            effect = "so no cell can be tied to it" if refusing else "and every cell inherits its error"
            return (
                f"the anchor {point_text(anchor)} lies where {curve.name} says little ({why}), {effect}: "
                "choose one nearer the middle of the posterior"
            )
    return None


def _given(values: Any, error: float, anchor: Any, runs: int) -> list[Value] | None:
    listed = [] if values is None else list(values) if np.ndim(values) else [values]
    if not listed:
        return None
    if not anchor:
        raise InputError("say at which values the given Bayes factor holds, with --anchor")
    if len(listed) != runs:
        raise InputError(f"give one anchor value for each of the {runs} run(s), in order, not {len(listed)}")
    error = abs(_finite(error, "the anchor's error"))
    return [Value(Estimate(_finite(value, "an anchor value"), systematic=error)) for value in listed]


def _product_space(curve: Curve, include: str | None, prior_inclusion: float | None) -> _Sides:
    if include is None or prior_inclusion is None or not 0 < prior_inclusion < 1:
        raise InputError(
            'a product-space run needs both --include, such as "effect == 1", and --prior-inclusion, the '
            "probability (between 0 and 1) that the sampler's prior gave those models"
        )
    rows = rows_where(curve.run, include)
    null = f"the models without {include}"
    if rows.all() or not rows.any():
        reason = f"{include} is {bool(rows.any())} on every row: run again with prior odds that favour the other side"
        return _Sides((), null=null, reason=reason)
    ours = Member(curve, Estimate(-math.log(prior_inclusion)), rows)
    theirs = Member(curve, Estimate(-math.log1p(-prior_inclusion)), ~rows)
    return _Sides([ours], [theirs], null, f"the model indicator, with prior inclusion {prior_inclusion:g}")


def _anchored(
    ours: list[Source],
    theirs: list[Source],
    null_spec: Any,
    anchor: Mapping[str, float],
    given: list[Value] | None,
    model_priors: Sequence[float] | None,
) -> _Sides:
    """Each model's curve, raised to its evidence at the anchor."""
    everyone = [*ours, *theirs]
    curves = [curve for curve in everyone if isinstance(curve, Curve)]
    stated = model_priors if model_priors is not None and len(model_priors) else [1.0] * len(everyone)
    priors = np.array([_finite(p, "a model's prior") for p in stated])
    if len(priors) != len(everyone) or priors.min() <= 0:
        raise InputError(
            f"give a positive prior probability for each of the {len(everyone)} models, in order"
        )
    if null_spec is not None and len(ours) > 1:
        raise InputError("with several runs, the null models are runs too, or numbers (their ln Z)")
    bare = [Member(curves[0], Estimate(0.0))] if len(ours) == 1 and ours[0] is curves[0] else []
    if len(everyone) == 1 and not given and null_spec is None:
        return _Sides(bare)

    names = [source.name if isinstance(source, Curve) else f"ln Z = {source:g}" for source in theirs]
    null = str(null_spec or (", ".join(names) if len(names) < 3 else f"{len(names)} models"))
    if len(everyone) == 1:
        theirs, priors, null = [0.0], np.ones(2), null or "the anchor's null model"
    find = log_z_at if null_spec is None else partial(log_bf_at, null=null_spec)
    bases = dict(zip(curves, given or [find(curve, anchor) for curve in curves], strict=True))
    for curve, base in bases.items():
        if base.estimate is None:
            reason = f"the anchor cannot be computed for {curve.name} ({base.reason!s}): give it with --anchor-log-bf"
            return _Sides(bare, null=null, reason=reason)

    def member(source: Source, probability: float) -> Member:
        if not isinstance(source, Curve):
            return Member(None, Estimate(source + math.log(probability)))
        base, ordinate = bases[source].estimate, source.at(anchor).log_ratio
        assert base is not None and ordinate is not None
        return Member(source, base - ordinate + math.log(probability))

    sides = (
        [member(source, p) for source, p in zip(side, shares / shares.sum(), strict=True)]
        for side, shares in zip((ours, theirs), np.split(priors, [len(ours)]), strict=True)
    )
    how = (
        "the value given" if given else "this run's marginal density" if null_spec else "each run's own ln Z"
    )
    return _Sides(next(sides), next(sides), null or None, how)


def _cell(
    hyper: Mapping[str, float], ours: models.Total, theirs: models.Total | None, anchor: models.Total | None
) -> HyperCell:
    """`ours` against the null side `theirs`, and against itself at the anchor."""
    sides = [ours, *([theirs] if theirs else [])]
    gated = [o for side in sides for o, share, _ in side.counted if o.effective_rows is not None]
    diagnostics = {
        "relative_error": max((o.log_ratio.error for o in gated if o.log_ratio), default=None),
        "effective_rows": min((o.effective_rows or 0.0 for o in gated), default=None),
        "largest_share": max((o.largest_share for o in gated if o.largest_share), default=None),
    }
    refusal, warning = (
        next(filter(None, (side.complaint(refusing) for side in sides)), None) for refusing in (True, False)
    )
    if refusal or ours.parts is None:
        return HyperCell(hyper=hyper, verdict="refused", reason=refusal, **diagnostics)
    others = {"log_bf": anchor and anchor.parts, "log_bf_vs_null": theirs and theirs.parts}
    for name, other in others.items():
        diagnostics |= {
            name: (e := models.difference(ours.parts, other) if other else None) and e.value,
            name + "_err": e and e.error,
        }
    return HyperCell(hyper=hyper, verdict="warned" if warning else "passed", reason=warning, **diagnostics)
