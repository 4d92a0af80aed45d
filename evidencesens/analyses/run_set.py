"""Several named runs, each answered under its original prior and under its share of every alternative.

Each ln Z is split into a fit and an Occam penalty (Hergt et al. 2021, PRD 103, 123511). `models` and `tension` then
set the runs against each other.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy

from evidencesens.analyses.evidence import evidence_cautions
from evidencesens.answering import Answer, Model, Verdict, answer
from evidencesens.answering.model import Alternatives, named
from evidencesens.answering.other_sources import is_prior_file, targets_of
from evidencesens.calls.pool import DEFAULT_MAX_CALLS
from evidencesens.errors import InputError, SpecError
from evidencesens.io import names_a_run
from evidencesens.io.readers.bilby_alternatives import is_prior_dict
from evidencesens.messages import option, quoted
from evidencesens.priors.forward import free_names
from evidencesens.priors.grammar import Statement, parse
from evidencesens.priors.items import given_names, items_of, used_names
from evidencesens.priors.prior import connected
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reach import CALL_KEYWORDS, with_one_pool
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.stating import Definitions, StatedPrior, shared_among, which_run
from evidencesens.value import Value

# {name: chain}, or a list of chains, each with an optional "label:" in front.
NamedChains = Mapping[str, Chain] | Sequence[Chain]

# Every pair of runs is checked for mismatches, so the work grows as the square of their number.
MAX_RUNS = 64
ORIGINAL = "original"


@dataclass(frozen=True, kw_only=True)
class RunFit(Result):
    """One run under the priors called `priors`: `log_z` = `mean_log_l` - `kl_divergence`.

    `verdict` is None where those leave its own prior alone. `best_chi2` is -2 ln L of the best row, which in a Markov
    chain of a Gaussian posterior lies about `best_chi2_shortfall` above the minimum.
    """

    name: str
    priors: str
    verdict: Verdict | None
    log_z: float | None
    log_z_err: float | None
    mean_log_l: float | None
    mean_log_l_err: float | None
    kl_divergence: float | None
    kl_divergence_err: float | None
    dimensionality: float | None
    dimensionality_err: float | None
    best_chi2: float | None
    best_chi2_shortfall: float | None
    n_parameters: int
    convention: str
    changes: tuple[str, ...]
    prior: tuple[str, ...]
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))


Row = TypeVar("Row", bound=RunFit)


@dataclass(frozen=True, eq=False)
class OccamSplit:
    """One run under one prior: ln Z = <ln L> - D, where D is the KL divergence from the prior to the posterior.

    There is no `answer` if the run cannot take the prior. `reasons` cover every number that is absent.
    """

    run: Run
    answer: Answer | None
    reasons: tuple[Reason, ...]
    mean_log_l: Value = field(default_factory=Value)
    dimensionality: Value = field(default_factory=Value)  # 2 Var(ln L)
    best_chi2: float | None = None
    best_chi2_shortfall: float | None = None

    @property
    def log_z(self) -> Value:
        return self.answer.log_z if self.answer else Value.absent(*self.reasons)

    @property
    def kl_divergence(self) -> Value:
        return self.mean_log_l - self.log_z

    @property
    def model(self) -> Model:
        return self.answer.model if self.answer else Model(self.run.prior)

    @property
    def free_parameters(self) -> set[str]:
        """The parameters that the prior varies, whether or not the chain has columns for them."""
        prior = self.model.prior
        return ({*self.run.samples.sampled, *self.run.samples.missing} - set(prior.parameters)) | free_names(
            prior
        )

    def row(self, kind: type[Row], name: str, priors: str, **own_fields: Any) -> Row:
        """As a `RunFit`, or as a subclass that has `own_fields`."""
        changes = self.model.changes(self.run)
        verdict: Verdict | None = "refit"
        if self.answer:
            verdict = self.answer.verdict if changes else None
        return kind(
            name=name,
            priors=priors,
            verdict=verdict,
            log_z=self.log_z.value,
            log_z_err=self.log_z.error,
            mean_log_l=self.mean_log_l.value,
            mean_log_l_err=self.mean_log_l.error,
            kl_divergence=self.kl_divergence.value,
            kl_divergence_err=self.kl_divergence.error,
            dimensionality=self.dimensionality.value,
            dimensionality_err=self.dimensionality.error,
            best_chi2=self.best_chi2,
            best_chi2_shortfall=self.best_chi2_shortfall,
            n_parameters=len(self.free_parameters),
            convention=self.model.convention,
            changes=changes,
            prior=self.model.prior.statements if self.answer else (),
            reasons=self.reasons,
            **own_fields,
        )

    def noting(self, *reasons: Reason) -> OccamSplit:
        return replace(self, reasons=(*self.reasons, *reasons))


def splits_under_each(
    runs: Mapping[str, Run], alternatives: Alternatives, progress: Progress
) -> dict[str, dict[str, OccamSplit]]:
    """For the `ORIGINAL` priors and then for each alternative, every run's split, by the run's name."""
    choices = _choices_of_prior(runs, alternatives)
    # Many alternatives leave a run as it is, or change it alike, and it is answered once for all of them.
    done: dict[tuple[str, _Share], OccamSplit] = {}
    splits = {}
    for label in progress(list(choices)):
        for name, share in choices[label].items():
            if (name, share) not in done:
                done[name, share] = _split(runs[name], share)
        splits[label] = {name: done[name, share] for name, share in choices[label].items()}
    return splits


def run_cautions(original: Mapping[str, OccamSplit]) -> list[Reason]:
    """What to know before quoting each run's ln Z."""
    cautions = []
    for name, split in original.items():
        if split.answer:
            cautions += [caution.within(name) for caution in evidence_cautions(split.answer)]
    return cautions


def _split(run: Run, share: _Share) -> OccamSplit:
    if share.fault:
        return OccamSplit(run, None, (share.fault.within("it cannot take this prior"),))
    found = answer(run, share.model)
    unsplit = OccamSplit(run, found, (*found.log_z.reasons, *found.log_ratio.reasons))
    if found.verdict in ("marginal", "extrapolated", "top_up"):
        text = "ln L is not known on the points of that posterior, so ln Z is not split"
        return unsplit.noting(
            Reason(Code.NO_LOG_LIKELIHOOD, text, "run the sampler with this prior for the split")
        )
    if found.make_posterior is None or run.samples.log_likelihood is None or run.faults(log_likelihood=True):
        return unsplit

    posterior = found.make_posterior()
    weights, batches = posterior.weights, posterior.batches
    stored = run.samples.log_likelihood[posterior.rows]
    # A factor that cannot be normalised is part of the likelihood in ln Z, so it is here too.
    log_l = stored + sum(extra.log_density(posterior.columns) for extra in share.model.prior.unintegrable)
    log_l = np.where(weights > 0, log_l, 0.0)
    mean = batches.mean(weights, log_l)
    # The first rows of a nested run have no weight, and values whose squares would overflow.
    variance = batches.mean(weights, np.minimum(np.abs(log_l - mean.value), 1e100) ** 2)
    shortfall = None
    if run.samples.kind in ("mcmc", "ensemble"):
        # In a Gaussian posterior chi^2 less its minimum follows a chi^2 law, whose 1/n quantile is the best of n rows.
        shortfall = 2 * float(
            scipy.special.gammaincinv(len(unsplit.free_parameters) / 2, 1 / np.count_nonzero(weights))
        )
    return replace(
        unsplit,
        mean_log_l=Value(mean),
        dimensionality=Value(variance.times(2)),
        best_chi2=-2 * float(stored[weights > 0].max()),
        best_chi2_shortfall=shortfall,
    )


# Naming and reading the runs.


def named_sources(sources: NamedChains) -> dict[str, Chain]:
    """The chains by name. One without a label is named by the shortest part of its path that tells all apart."""
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items()}
    pairs = [labelled(source) for source in (sources if isinstance(sources, list | tuple) else [sources])]
    candidates = [_candidate_names(label, source, number) for number, (label, source) in enumerate(pairs, 1)]
    for length in range(3):
        names = [own[length] for own in candidates]
        if all(names) and len(set(names)) == len(names):
            return {name: source for name, (_, source) in zip(names, pairs, strict=True)}
    raise same_name_error(max(names, key=names.count))


def same_name_error(name: str) -> InputError:
    return InputError(f"two runs are both called {name!r}: name each, as in 'label: CHAIN'")


def _candidate_names(label: str, source: Chain, number: int) -> tuple[str, str, str]:
    """Three names for a chain, shortest first: its file's stem, its folder, and its whole path."""
    location = source.samples.source.path if isinstance(source, Run) else source
    if not label and isinstance(location, str | os.PathLike) and location:
        path = Path(location)
        return path.stem, path.parent.name, str(path)
    name = label or f"run {number}"
    return name, name, name


def labelled(source: Chain) -> tuple[str, Chain]:
    """The label, which may be empty, and the chain.

    A colon may end a label or be part of a path. The text is read in the one way that names a run. If both ways do
    it is refused, and never guessed at.
    """
    if not isinstance(source, str) or ":" not in source:
        return "", source
    label, _, path = (part.strip() for part in source.partition(":"))
    if not _can_be_read(source):
        return label, path
    if _can_be_read(path):
        raise InputError(
            f"{source!r} names a run here, and so does {path!r} after the label {label!r}: write "
            + quoted("NAME: " + source)
            + " for the first, or "
            + quoted(f"{label} : {path}")
            + " for the second"
        )
    return "", source


def _can_be_read(text: str) -> bool:
    # A file in no known format can be read once its format is given. os.path accepts text too long to be a name.
    return names_a_run(text) or os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def read_runs(
    sources: Mapping[str, Chain],
    *,
    prior: StatedPrior = None,
    define: Definitions = None,
    progress: Progress = iter,
    **options: Any,
) -> dict[str, Run]:
    """The runs, with `prior`, `define` and the budget of likelihood calls shared among them."""
    if len(sources) > MAX_RUNS:
        raise InputError(f"at most {MAX_RUNS} runs can be compared at once, not {len(sources)}")
    likelihood = options.get("likelihood")
    if isinstance(likelihood, Mapping):
        own = {which_run(str(name), list(sources)): function for name, function in likelihood.items()}
        if options.get("save_calls") is not None:
            raise InputError(option("save_calls") + " keeps the calls of one likelihood, and not of several")
        total = options.get("max_calls")
        budget = (DEFAULT_MAX_CALLS if total is None else total) // max(len(own), 1)
        settings = {
            name: options | {"likelihood": function, "max_calls": budget} for name, function in own.items()
        }
        others = {key: value for key, value in options.items() if key not in CALL_KEYWORDS}
    else:
        settings, others = {}, with_one_pool(options, progress)
    runs = {
        name: read(source, progress=progress, **settings.get(name, others))
        for name, source in sources.items()
    }
    if others.get("likelihood") and len({frozenset(run.samples.sampled) for run in runs.values()}) > 1:
        raise InputError(
            "these runs sampled different parameters, so one "
            + option("likelihood")
            + " cannot suit them all: "
            "in Python, give {name: function} for those that need one"
        )
    return shared_among(runs, prior, define)


def likelihood_calls(runs: Iterable[Run]) -> int:
    """Runs that share a pool of calls count it once."""
    return sum({id(run.reach.calls): run.likelihood_calls for run in runs}.values())


# Sharing an alternative among the runs.


class _Share(NamedTuple):
    """What one run takes of an alternative. With a `fault` it cannot take it, and `model` is its original."""

    model: Model
    fault: Reason | None = None


def _choices_of_prior(runs: Mapping[str, Run], alternatives: Alternatives) -> dict[str, dict[str, _Share]]:
    """The original priors, and then each alternative. A statement goes to every run that varies its parameters."""
    choices = {ORIGINAL: {name: _Share(Model(run.prior)) for name, run in runs.items()}}
    known_names = [name for run in runs.values() for name in run.scope.names]
    for label, spec in named(alternatives).items():
        statements = _with_models_whole(list(_single_statements(spec, known_names)), runs)
        for statement in statements:
            if not any(all(_varied_in(run, statement)) for run in runs.values()):
                # If a name is misspelt, the largest model raises the error that suggests the right one.
                Model.stated(max(runs.values(), key=lambda run: len(run.scope.sampled)), statement)
                raise SpecError(f"{label}: no run varies all the parameters of one of its statements")
        shares = {name: _share_of(run, statements) for name, run in runs.items()}
        faults = [share.fault for share in shares.values() if share.fault]
        if faults and all(shares[name].model.prior == run.prior for name, run in runs.items()):
            raise SpecError(faults[0].text)
        choices[f"{label} (alternative)" if label in choices else label] = shares
    return choices


def _single_statements(spec: Spec, known_names: list[str]) -> Iterator[Spec]:
    if isinstance(spec, str) and not is_prior_file(spec):
        yield from parse(spec, known_names)
    elif isinstance(spec, Mapping) and not is_prior_dict(spec):
        for key, value in spec.items():
            yield {key: value}
    elif isinstance(spec, list | tuple):
        for part in spec:
            yield from _single_statements(part, known_names)
    else:
        yield spec


def _with_models_whole(statements: list[Spec], runs: Mapping[str, Run]) -> list[Spec]:
    """The statements that share a model's own parameter mean nothing apart, so they go to a run together."""
    names, own = [name for run in runs.values() for name in run.scope.names], []
    for statement in statements:
        items = items_of(statement, names) if isinstance(statement, Statement | dict) else ()
        words = [word for item in items for word in (*given_names(item), *used_names(item))]
        if isinstance(statement, Statement) and statement.relation == "cut":
            words = list(statement.right.names)
        own.append(
            [
                word
                for word in words
                if word != "pi" and not any(run.scope.knows(word) for run in runs.values())
            ]
        )
    return [group if group[1:] else group[0] for group in connected(statements, own)]


def _varied_in(run: Run, statement: Spec) -> list[bool]:
    """For each name that a statement is about, whether it varies in this run."""
    if isinstance(statement, Statement) and not any(target.op == "pattern" for target in statement.targets):
        # A cut has no target, and nor has "_ *= formula".
        untargeted = statement.relation == "cut" or statement.targets[0].text == "_"
        exprs = (statement.right,) if untargeted else statement.targets
    elif isinstance(statement, Mapping) and not is_prior_dict(statement):
        exprs = targets_of(run, next(iter(statement)))
    else:
        # A function or another object shows its names only by being applied.
        try:
            Model.stated(run, statement)
        except SpecError:
            return [False]
        return [True]
    return [_varies(run, word) for expr in exprs for word in expr.names]


def _varies(run: Run, word: str) -> bool:
    try:
        name = run.scope.full_name(word)
    except SpecError:
        return run.scope.formula(word) is not None
    is_defined_name = name not in run.scope.columns
    return is_defined_name or bool(np.ptp(run.scope.columns[name]) != 0)


def _share_of(run: Run, statements: list[Spec]) -> _Share:
    def refused(text: str) -> _Share:
        return _Share(
            Model(run.prior), Reason(Code.NO_SUCH_PRIOR, text, "state a prior that every model can take")
        )

    taken = []
    for statement in statements:
        varied = _varied_in(run, statement)
        is_density = not isinstance(statement, Statement) or statement.relation in ("~", "=")
        if all(varied):
            taken.append(statement)
        elif any(varied) and is_density:
            return refused("it has only some of the parameters that share a new prior")
    try:
        return _Share(Model.stated(run, taken) if taken else Model(run.prior))
    except SpecError as error:
        return refused(error.message)
