"""Whether data sets agree, from a run on each and one on all (Handley & Lemos 2019, PRD 100, 043504)."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evidencesens import limits
from evidencesens.analyses.models import log_p_of_chi2, sigma_of
from evidencesens.analyses.run_set import (
    ORIGINAL,
    NamedChains,
    OccamSplit,
    RunFit,
    labelled,
    likelihood_calls,
    named_sources,
    read_runs,
    run_cautions,
    same_name_error,
    splits_under_each,
)
from evidencesens.answering.comparable import overruled
from evidencesens.answering.model import Alternatives
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.pooling.likelihoods import differs, remainder_of_sum
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.progress import Progress
from evidencesens.reading import Chain
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Result, by_name
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

_CHECK_THE_SUM = (
    "check that ln L of the joint run is the sum of the others', constants included, and if it is, give "
    + option("offset_is_real", True)
)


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
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)
    runs: tuple[RunFit, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))


@dataclass(frozen=True, kw_only=True)
class Tension(Result):
    """`result["wide"]` is the row for the alternative of that name."""

    separate: tuple[str, ...]
    joint: str
    original: TensionRow
    alternatives: tuple[TensionRow, ...]
    warnings: tuple[str, ...]
    likelihood_calls: int = 0

    def __getitem__(self, name: str) -> TensionRow:
        return by_name(self.rows, name, "alternative")

    @property
    def rows(self) -> tuple[TensionRow, ...]:
        return (self.original, *self.alternatives)

    @property
    def withheld(self) -> bool:
        return any(row.log_r is None or row.sigma is None for row in self.rows)

    def _flat_rows(self) -> list[dict[str, Any]]:
        return [
            {key: value for key, value in row._json_fields().items() if key != "runs"} for row in self.rows
        ]


def tension(
    separate: NamedChains,
    joint: Chain,
    alternatives: Alternatives = (),
    *,
    offset_is_real: bool = False,
    progress: Progress = iter,
    **options: Any,
) -> Tension:
    """Whether independent data sets agree under one model: R, the information, the suspiciousness and a p-value.

    Parameters
    ----------
    separate
        A run on each data set: {name: chain}, or a list of chains with an optional "label:" in front.
    joint
        The run on all of them together.
    alternatives
        Other priors, as for `models`.
    offset_is_real
        Give the statistics even where the joint run's ln L seems not to be the sum of the others'.
    progress
        A function such as `tqdm` that wraps the list of steps.
    **options
        As for `models`.

    Returns
    -------
    Tension
        The `original` row, and that of each alternative by name.

    Examples
    --------
    Two measurements of x, -2 and 2, each with an error of 1, lie 2.8 sigma apart.

    >>> import numpy as np
    >>> def run(*data):
    ...     x = np.random.default_rng(0).normal(np.mean(data), len(data) ** -0.5, 20_000)
    ...     log_l = sum(-0.5 * (x - datum) ** 2 for datum in data)
    ...     return es.read({"x": x}, log_likelihood=log_l, kind="independent", prior="x ~ uniform(-20, 20)")
    >>> result = es.tension({"A": run(-2), "B": run(2)}, run(-2, 2))
    >>> round(result.original.sigma, 1)
    2.8
    """
    sources = named_sources(separate)
    label, joint_chain = labelled(joint)
    joint_name = label or "joint"
    if len(sources) < 2:
        raise InputError("tension needs a run for each of two data sets or more, besides the joint one")
    if joint_name in sources:
        raise same_name_error(joint_name)
    runs = read_runs({**sources, joint_name: joint_chain}, progress=progress, **options)
    splits = splits_under_each(runs, alternatives, progress)
    found = _unlike_names(runs, joint_name) or _not_the_sum(runs, joint_name)
    rows = [_DataSets(by_run, joint_name, offset_is_real).row(name, found) for name, by_run in splits.items()]
    cautions = run_cautions(splits[ORIGINAL]) + (overruled(found) if offset_is_real else found)
    return Tension(
        separate=tuple(sources),
        joint=joint_name,
        original=rows[0],
        alternatives=tuple(rows[1:]),
        warnings=tuple(caution.message for caution in cautions),
        likelihood_calls=likelihood_calls(runs.values()),
    )


def _unlike_names(runs: Mapping[str, Run], joint: str) -> list[Reason]:
    """Where the files name their likelihoods, the joint run must have each of the others' once."""
    likelihoods = {name: run.samples.source.details.get("likelihoods", "") for name, run in runs.items()}
    if not all(likelihoods.values()):
        return []
    together = likelihoods.pop(joint)
    if Counter(together.split(",")) == Counter(",".join(likelihoods.values()).split(",")):
        return []
    text = (
        f"the likelihoods of {joint} ({together}) are not those of the other runs together "
        f"({' and '.join(likelihoods.values())}): data that are shared or left out, or constants that do not cancel, "
        "would make every statistic wrong"
    )
    return [Reason(Code.NOT_COMPARABLE, text, _CHECK_THE_SUM)]


def _not_the_sum(runs: Mapping[str, Run], joint: str) -> list[Reason]:
    """The stored values show a wrong constant or other data too, where the likelihoods are close to Gaussian."""
    remainder = remainder_of_sum(runs[joint], [run for name, run in runs.items() if name != joint])
    if remainder is None or not differs(remainder, limits.MAX_POOLED_LOG_DIFFERENCE):
        return []
    text = f"ln L of {joint} differs from the sum of the other runs' by about {remainder.value:.3g}"
    return [Reason(Code.NOT_COMPARABLE, text, _CHECK_THE_SUM)]


@dataclass(frozen=True)
class _DataSets:
    """Every run under one choice of priors. `joint` names the run on all the data."""

    splits: Mapping[str, OccamSplit]
    joint: str
    offset_is_real: bool

    def row(self, label: str, obstacles: Sequence[Reason]) -> TensionRow:
        runs = tuple(split.row(RunFit, name, label) for name, split in self.splits.items())
        all_take_the_prior = all(split.answer for split in self.splits.values())
        if all_take_the_prior and (fault := self._parameter_fault() or self._prior_fault()):
            return TensionRow(name=label, reasons=(fault,), runs=runs)

        impossible = self._impossible_fit()
        if not self.offset_is_real and (obstacles or impossible):
            return TensionRow(name=label, reasons=(*obstacles, *impossible), runs=runs)

        log_r = self._excess(lambda split: split.log_z)
        information = self._excess(lambda split: -split.kl_divergence)
        log_s, dimensionality = self._combination(1, 0), self._combination(0, 1)
        p_value = sigma = Value()
        reasons = [reason.within(name) for name, split in self.splits.items() for reason in split.reasons]
        if log_s.estimate and dimensionality.estimate:
            if faults := self._nothing_shared(dimensionality.estimate) or impossible:
                reasons += faults
            else:
                p_value = self._significance(math.exp, log_s.estimate, dimensionality.estimate)
                sigma = self._significance(sigma_of, log_s.estimate, dimensionality.estimate)
        return TensionRow(
            name=label,
            log_r=log_r.value,
            log_r_err=log_r.error,
            information=information.value,
            information_err=information.error,
            log_s=log_s.value,
            log_s_err=log_s.error,
            dimensionality=dimensionality.value,
            dimensionality_err=dimensionality.error,
            p_value=p_value.value,
            p_value_err=p_value.error,
            sigma=sigma.value,
            sigma_err=sigma.error,
            reasons=tuple(reasons),
            runs=runs,
        )

    @property
    def _separate(self) -> dict[str, OccamSplit]:
        return {name: split for name, split in self.splits.items() if name != self.joint}

    def _excess(self, number_of: Callable[[OccamSplit], Value]) -> Value:
        """The joint run's number, less the sum of the others'. The runs' errors are independent."""
        total = number_of(self.splits[self.joint]).detached()
        for split in self._separate.values():
            total -= number_of(split).detached()
        return total

    def _combination(self, a: float, b: float) -> Value:
        """a ln S + b d. Each run's two moments of ln L are added first, since their errors are correlated.

        ln S is the excess of <ln L>, and the shared dimensionality d is minus the excess of the runs' own.
        """
        return self._excess(lambda split: split.mean_log_l.times(a) - split.dimensionality.times(b))

    def _nothing_shared(self, dimensionality: Estimate) -> list[Reason]:
        if dimensionality.value >= limits.MIN_SHARED_DIMENSIONALITY_ERRORS * dimensionality.error:
            return []
        text = "the runs do not show that the data sets constrain any parameter in common, so no p-value"
        return [Reason(Code.LARGE_ERROR, text, "run longer chains, if they do")]

    def _impossible_fit(self) -> list[Reason]:
        """The joint run cannot fit all the data better than the others fit their parts."""
        chi2 = self._combination(-2, 1).estimate
        if not chi2 or chi2.value >= limits.MIN_TENSION_CHI2 - limits.DISAGREEMENT_ERRORS * chi2.error:
            return []
        text = f"d - 2 ln S is {chi2.value:.3g}, and cannot be negative for Gaussian posteriors"
        return [Reason(Code.NOT_COMPARABLE, text, _CHECK_THE_SUM)]

    def _significance(
        self, from_log_p: Callable[[float], float], log_s: Estimate, dimensionality: Estimate
    ) -> Value:
        """A function of the p-value, where d - 2 ln S follows a chi-squared law with d degrees of freedom."""

        def at(s: float, d: float) -> float:
            return from_log_p(log_p_of_chi2(d - 2 * s, d))

        # The error is propagated with slopes that are taken across one error.
        s, d = log_s.value, dimensionality.value
        step_s, step_d = log_s.error or 1e-6, dimensionality.error or 1e-6
        slope_s = (at(s + step_s, d) - at(s - step_s, d)) / (2 * step_s)
        slope_d = (at(s, d + step_d) - at(s, d - step_d)) / (2 * step_d)
        return Value(Estimate(at(s, d), systematic=self._combination(slope_s, slope_d).error or 0.0))

    def _parameter_fault(self) -> Reason | None:
        """The joint run must sample the parameters of the other runs, and no more."""
        joint, together = self.joint, self.splits[self.joint].free_parameters
        remedy = (
            "fix the odd ones with " + option("alternatives", flag="--alt") + ", or give runs of one model"
        )
        for name, split in self._separate.items():
            if odd := sorted(split.free_parameters - together):
                text = f"{name} samples {', '.join(odd)}, and {joint} does not, so they are not runs of one model"
                return Reason(Code.NOT_COMPARABLE, text, remedy)
        separately = {parameter for split in self._separate.values() for parameter in split.free_parameters}
        if odd := sorted(together - separately):
            text = f"only {joint} samples {', '.join(odd)}, so these are not runs of one model"
            return Reason(Code.NOT_COMPARABLE, text, remedy)
        return None

    def _prior_fault(self) -> Reason | None:
        """The joint prior must be each run's own, times a prior on the other parameters."""
        for name, split in self.splits.items():
            known = split.model.prior.parameters
            if unknown := [parameter for parameter in split.run.samples.sampled if parameter not in known]:
                text = f"the files of {name} do not state the prior of {', '.join(unknown)}"
                return Reason(Code.UNKNOWN_PRIOR, text, split.run.ask_for_prior(unknown))

        joint, joint_prior = self.joint, self.splits[self.joint].model.prior
        joint_parts = _independent_parts(joint_prior)
        for name, split in self._separate.items():
            differing = [part for part in _independent_parts(split.model.prior) if part not in joint_parts]
            if differing:
                columns = sorted({column for part in differing for factor in part for column in factor.names})
                text = (
                    f"{name} and {joint} have different priors on {', '.join(columns)}, "
                    "and tension is defined under one"
                )
                return Reason(
                    Code.NOT_COMPARABLE,
                    text,
                    "give them the same with " + option("alternatives", flag="--alt"),
                )

        in_joint = Counter(joint_prior.unintegrable)
        in_others = Counter(
            extra for split in self._separate.values() for extra in split.model.prior.unintegrable
        )
        if uneven := (in_others - in_joint) + (in_joint - in_others):
            text = (
                f"{' and '.join(extra.text for extra in uneven)} cannot be normalised, so it counts as data"
            )
            return Reason(
                Code.COUNTS_AS_DATA, text, f"it must be in {joint} and in just one of the other runs"
            )
        return None


def _independent_parts(prior: Prior) -> list[frozenset[Factor]]:
    """The independent parts of a prior, without the factors that count as data."""
    normalised = Prior.of([factor for factor in prior.factors if factor not in prior.unintegrable])
    return [frozenset(part.factors) for part in normalised.blocks()]
