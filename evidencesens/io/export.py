"""A posterior under a new prior, laid out as other tools define their columns. docs/export.md lists them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.errors import InputError
from evidencesens.io.readers.getdist_files import NOT_FLAT, ParameterLimits
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples
from evidencesens.stats.convergence import members

# What the layouts call their own columns, and what makes a reader take a file for Cobaya's or CosmoMC's.
_RESERVED = re.compile(
    r"weights?|chain|log_?(l|p|likelihood|prior|posterior)|logl_birth|nlive|chi2(_prior)?|minuslogprior(__0)?",
    re.I,
)


@dataclass(frozen=True, eq=False)
class Outgoing:
    """`samples.prior` holds only the part of `prior` that the rows are an exact sample under.

    If `whole`, that is all of it, and `samples` has ln L and the normalised ln prior.
    """

    samples: Samples
    prior: Prior
    whole: bool

    @property
    def weights(self) -> Floats:
        """With a mean of one."""
        weights = normalised_weights(self.samples.log_weights)
        return weights / weights.mean() if np.ptp(weights) else np.ones(len(weights))

    @property
    def chains(self) -> list[Ints]:
        chain = self.samples.chain
        return [np.arange(self.samples.n_rows)] if chain is None else list(members(chain))

    @property
    def chain_numbers(self) -> Ints:
        chain = self.samples.chain
        return (
            np.ones(self.samples.n_rows, np.int64)
            if chain is None
            else np.unique(chain, return_inverse=True)[1] + 1
        )

    @property
    def names(self) -> dict[str, str]:
        """Each column's name in text: one word, no formula to a spreadsheet, and none of the layouts' own."""
        found: dict[str, str] = {}
        for name in self.samples.columns:
            word = re.sub(r"""[\s*?#,"]|^[-=+@]|^$""", "_", name)
            while (
                _RESERVED.fullmatch(word)
                or word in found.values()
                or (word != name and word in self.samples.columns)
            ):
                word += "_"
            found[name] = word
        return found

    @property
    def columns(self) -> dict[str, Floats]:
        return {word: self.samples.columns[name] for name, word in self.names.items()}

    @property
    def labels(self) -> dict[str, str]:
        """One line of LaTeX for each column that has a label."""
        labels = self.samples.labels
        return {word: " ".join(labels[name].split()) for name, word in self.names.items() if labels.get(name)}

    @property
    def cobaya_terms(self) -> dict[str, Floats]:
        """The columns by which GetDist's and anesthetic's users know the likelihood from the prior."""
        log_l, log_prior = self.samples.log_likelihood, self.samples.log_prior
        if log_l is None or log_prior is None:
            return {}
        return {"minuslogprior": -log_prior, "chi2": -2 * log_l}


@dataclass(frozen=True, eq=False)
class GetDistLayout:
    """`columns` has a star on each derived name. An end of a range is None where there is no limit.

    `shaped` are the sampled parameters whose limits are no flat prior.
    """

    columns: Mapping[str, Floats]
    labels: list[str]
    ranges: Mapping[str, tuple[float | None, float | None]]
    periodic: list[str]
    minus_log_posterior: Floats | None
    sampler: str
    shaped: list[str]

    @classmethod
    def of(cls, outgoing: Outgoing) -> GetDistLayout:
        samples, names, labels = outgoing.samples, outgoing.names, outgoing.labels
        ends = {
            name: outgoing.prior.bounds(name) for name in samples.sampled if name in outgoing.prior.parameters
        }
        ends = {name: (lo, hi) for name, (lo, hi) in ends.items() if math.isfinite(lo) or math.isfinite(hi)}
        # A kept term of the old run's prior would be read as one more part of this ln prior.
        terms = (
            {}
            if any(name.startswith("minuslogprior__") for name in samples.columns)
            else outgoing.cobaya_terms
        )
        varied = [names[name] for name in samples.sampled]
        # Cobaya's term for the parameters' own priors: where it is the whole, the prior is normalised.
        columns = outgoing.columns | terms | ({"minuslogprior__0": terms["minuslogprior"]} if terms else {})
        order = [*varied, *(word for word in columns if word not in varied)]
        return cls(
            {word if word in varied else f"{word}*": columns[word] for word in order},
            [labels.get(word) or _TERM_LABELS.get(word) or word.replace("_", r"\_") for word in order],
            {
                names[name]: (_limit(lo), _limit(hi))
                for name, (lo, hi) in (_defined_ends(samples, ends) | ends).items()
            },
            [names[name] for name in samples.periodic if name in ends and np.isfinite(ends[name]).all()],
            None if samples.log_posterior is None else -samples.log_posterior,
            {"nested": "nested", "independent": "uncorrelated"}.get(samples.kind, "mcmc"),
            [names[name] for name in samples.sampled if not _is_flat(samples.prior, name)],
        )


_TERM_LABELS = {"minuslogprior": r"-\log\pi", "minuslogprior__0": r"-\log\pi_0", "chi2": r"\chi^2"}


def _limit(end: float) -> float | None:
    return float(end) if math.isfinite(end) else None


def _defined_ends(samples: Samples, ends: ParameterLimits) -> dict[str, tuple[float, float]]:
    """The limits of named functions of one parameter, such as r from its logarithm, unless rows lie past them."""
    found = {}
    for name, expr in samples.definitions.items():
        if name in samples.columns and len(expr.names) == 1 and expr.names[0] in ends:
            with np.errstate(all="ignore"):
                lo, hi = np.sort(expr({expr.names[0]: np.array(ends[expr.names[0]])}))
            if lo <= samples.columns[name].min() and samples.columns[name].max() <= hi:
                found[name] = float(lo), float(hi)
    return found


def _is_flat(prior: Prior, name: str) -> bool:
    owner = prior.owner(name)
    shaped = any(name in extra.names for extra in prior.extras)
    return isinstance(owner, Univariate) and isinstance(owner.family, Uniform) and not shaped


def anesthetic_columns(outgoing: Outgoing) -> tuple[dict[str, Any], dict[str, str]]:
    """The columns of an MCMCSamples frame, and their labels. Birth contours would not hold under a new prior."""
    samples, terms = outgoing.samples, outgoing.cobaya_terms
    own = {"logP": samples.log_posterior if terms else None, "logL": samples.log_likelihood}
    columns: dict[str, Any] = outgoing.columns | terms | {name: x for name, x in own.items() if x is not None}
    columns["chain"] = outgoing.chain_numbers
    labels = outgoing.labels | _TERM_LABELS | {"logP": r"\ln\mathcal{P}", "logL": r"\ln\mathcal{L}"}
    return columns, {name: f"${labels[name]}$" if name in labels else name for name in columns}


def as_getdist(outgoing: Outgoing, label: str) -> Any:
    getdist, layout = _installed("getdist"), GetDistLayout.of(outgoing)
    x, chains, second = (
        np.column_stack(list(layout.columns.values())),
        outgoing.chains,
        layout.minus_log_posterior,
    )
    weights = outgoing.weights
    made = getdist.MCSamples(
        samples=[x[rows] for rows in chains],
        weights=[weights[rows] for rows in chains],
        loglikes=None if second is None else [second[rows] for rows in chains],
        names=list(layout.columns),
        labels=layout.labels,
        ranges={
            name: [*ends, *([True] if name in layout.periodic else [])]
            for name, ends in layout.ranges.items()
        },
        sampler=layout.sampler,
        label=label,
        ignore_rows=0,
    )
    made.properties.params[NOT_FLAT] = " ".join(layout.shaped)
    return made


def as_anesthetic(outgoing: Outgoing, label: str) -> Any:
    columns, labels = anesthetic_columns(outgoing)
    return _installed("anesthetic").MCMCSamples(
        np.column_stack(list(columns.values())),
        columns=list(columns),
        weights=outgoing.weights,
        labels=labels,
        label=label,
    )


def as_harmonic(x: Floats, log_posterior: Floats) -> Any:
    """`x` is chains x draws x parameters."""
    chains = _installed("harmonic").Chains(x.shape[2])
    chains.add_chains_3d(np.ascontiguousarray(x), np.ascontiguousarray(log_posterior))
    return chains


def _installed(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise InputError(f"this needs {package}, which cannot be imported: pip install {package}") from error
