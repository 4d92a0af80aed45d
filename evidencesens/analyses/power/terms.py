"""The two things that are raised to a power, as values on the rows, and what the gates make of each power."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from evidencesens.analyses.power.results import Component
from evidencesens.arrays import Floats, normalised_weights
from evidencesens.errors import InputError
from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Factor, Formula
from evidencesens.reasons import explained
from evidencesens.run import Run
from evidencesens.weights.importance import Reweighting, reweight_by

Blocks = Mapping[str, str | Sequence[str]] | Sequence[str] | str
# A log density that varies by less than this over the posterior is flat, but for rounding.
FLAT = 1e-7
# A row this far below the heaviest, in ln weight, counts for nothing.
NEGLIGIBLE = 50


@dataclass(frozen=True, eq=False)
class LogTerm:
    """ln prior or ln L on the rows. `blocks` add up to it, less constants, and `factors` are those of each block."""

    component: Component
    posterior: Posterior
    values: Floats
    blocks: Mapping[str, Floats] = field(default_factory=dict)
    factors: Mapping[str, Sequence[Factor]] = field(default_factory=dict)

    @cached_property
    def mean(self) -> float:
        return float(self.posterior.weights @ self.values)

    @cached_property
    def centred(self) -> Floats:
        return np.zeros(len(self.values)) if np.ptp(self.values) < FLAT else self.values - self.mean

    @cached_property
    def sd(self) -> float:
        return math.sqrt(self.posterior.weights @ np.clip(self.centred, -1e100, 1e100) ** 2)

    def log_ratio(self, alpha: float) -> Floats:
        """Less (alpha - 1) x `mean`."""
        ratio = (alpha - 1) * self.centred
        total = self.posterior.log_weights + ratio
        # A nested run's first rows can have vast ratios and still no weight; the others would underflow beside them.
        return np.where(total < total.max() - NEGLIGIBLE, np.minimum(ratio, 0), ratio)

    def weighed(self, alpha: float) -> Reweighting:
        return gated(self.posterior, self.log_ratio(alpha))

    def weights(self, log_ratio: Floats) -> Floats:
        return normalised_weights(self.posterior.log_weights + log_ratio)


def gated(posterior: Posterior, log_ratio: Floats) -> Reweighting:
    """The gates' view of ratios that leave the prior's support as it is."""
    return reweight_by(posterior, log_ratio)


def unknown_priors(run: Run) -> tuple[str, ...]:
    """Sampled parameters whose prior is not stated, or that the audit found to be stated wrongly."""
    doubted = {name for f in run.audit.findings if f.spoils == "parameters" for name in f.parameters}
    return tuple(name for name in run.samples.sampled if name in doubted or name not in run.prior.parameters)


def prior_term(run: Run, blocks: Blocks | None) -> LogTerm:
    """The factors that are known. Without `blocks`, each that is not flat is a block of its own."""
    posterior, unknown, members = run.posterior, set(unknown_priors(run)), _members(run, blocks)
    total, parts = np.zeros(len(posterior.rows)), dict[str, Floats]()
    factors: dict[str, list[Factor]] = {}
    for factor in posterior.prior.factors:
        if unknown & set(factor.names):
            continue
        values = factor.log_density(posterior.columns)
        if not np.isfinite(values).all():
            # Only a row that was rounded onto a pole or a zero gets here: it takes the nearest finite value.
            finite = values[np.isfinite(values)]
            values = np.clip(np.nan_to_num(values), finite.min(initial=np.inf), finite.max(initial=-np.inf))
        total += values
        if np.ptp(values) >= FLAT:
            name = _block_of(factor, members)
            factors.setdefault(name, []).append(factor)
            parts[name] = parts.get(name, 0.0) + values - posterior.weights @ values
    return LogTerm(
        "prior", posterior, total, {name: np.zeros(len(total)) for name in members} | parts, factors
    )


def likelihood_term(run: Run) -> LogTerm | str:
    """ln L, at least up to a constant, or the reason that there is none."""
    posterior, samples = run.posterior, run.samples
    if fault := explained(run.faults(log_likelihood=True)):
        return fault
    if samples.log_likelihood is not None:
        values = samples.log_likelihood[posterior.rows]
    elif posterior.log_posterior is not None:
        values = posterior.log_posterior - posterior.prior.log_density(posterior.columns)
    else:
        return samples.no_likelihood_because or "the chain holds no ln L"
    if not np.isfinite(values).all():
        return "ln L is not finite on some rows that have weight"
    return LogTerm("likelihood", posterior, values)


def _members(run: Run, blocks: Blocks | None) -> dict[str, set[str]]:
    """Each block's columns, from {name: parameters} or "name = a, b, cal*"."""
    if not isinstance(blocks, Mapping):
        texts = [blocks] if isinstance(blocks, str) else blocks or ()
        if malformed := [text for text in texts if "=" not in text]:
            raise InputError(f"cannot read the block {malformed[0]!r}: write 'name = a, b, cal*'")
        joined: dict[str, str] = {}
        for name, _, words in (text.partition("=") for text in texts):
            joined[name.strip()] = f"{joined.get(name.strip(), '')} {words}"
        blocks = joined
    members: dict[str, set[str]] = {}
    for name, listed in blocks.items():
        names = listed.replace(",", " ").split() if isinstance(listed, str) else listed
        found = {column for word in names for column in _matching(run, word)}
        if not name or not found:
            raise InputError(
                f"the block {name!r} needs a name and some parameters: write 'name = a, b, cal*'"
            )
        for other, taken in members.items():
            if both := sorted(found & taken):
                raise InputError(f"{both[0]} is in two blocks, {other!r} and {name!r}")
        members[str(name)] = found
    return members


def _matching(run: Run, word: str) -> Sequence[str]:
    if word not in run.scope.names and set(word) & set("*?"):
        found = [n for n in run.samples.sampled if fnmatchcase(n, word) or fnmatchcase(n, f"*--{word}")]
        if not found:
            raise InputError(f"no sampled parameter matches {word!r}")
        return found
    name = run.scope.full_name(word)
    return run.samples.definitions[name].names if name in run.samples.definitions else [name]


def _block_of(factor: Factor, members: Mapping[str, set[str]]) -> str:
    """A factor that joins several blocks cannot be split between them, so it stands alone."""
    inputs = factor.depends if isinstance(factor, Formula) and factor.depends else factor.names
    if not members:
        return ", ".join(inputs)
    return " + ".join(name for name, columns in members.items() if columns & set(inputs)) or "other"
