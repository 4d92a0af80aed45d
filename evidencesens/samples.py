"""Samples: every row of a run as plain arrays, with its prior and where it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats, Ints
from evidencesens.errors import ReadError
from evidencesens.priors.constants import reads_derived
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope

# How the rows depend on each other:
# - "mcmc": Markov chains, in time order.
# - "ensemble": interacting walkers, with a row for each walker at each step.
# - "nested": the dead points of a nested run, whose weights rest on estimated volumes.
# - "independent": any other draws, weighted or not, in any order and perhaps with copies.
Kind = Literal["mcmc", "ensemble", "nested", "independent"]

# What ln Z makes of a region that the likelihood code excludes. "zero likelihood" keeps the nominal prior;
# "zero prior" renormalises the prior on the rest.
Convention = Literal["zero likelihood", "zero prior"]


@dataclass(frozen=True)
class Source:
    """Where samples came from.

    `notes` say how the files were read, and `warnings` what the user should know before quoting a number.
    `details` keeps text from the files, such as the sampler's input and the names of its likelihoods.
    Notes and warnings are only for people, and may be `Message`s. What code must know is in `details`.
    """

    format: str
    path: str = ""
    files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SamplerEvidence:
    """The sampler's own ln Z. `log_usable` is ln of the fraction of the nominal prior that it did not exclude."""

    log_z: float
    error: float | None
    convention: Convention
    log_usable: float | None = None


@dataclass(frozen=True, eq=False)
class Samples:
    """The rows of a run as its reader found them. Whatever the files do not hold is None or empty.

    Where the files do not say what `kind` and `chain` are, the reader infers them from the order of the rows.

    Attributes
    ----------
    columns
        The sampled and derived parameters, in the chain's own names and units.
    sampled
        The names of the columns that the sampler varied.
    log_weights
        ln of each row's weight in the posterior at temperature 1. They are not normalised, and may be -inf.
    kind
        How the rows depend on each other.
    source
        The files, and what the reader has to say about them.
    chain
        Each row's chain or walker. It is None if there is only one.
    log_likelihood
        ln L, with its constants and with no prior inside.
    log_prior
        ln prior as the sampler stored it. The audit checks `prior` against it.
    log_posterior
        ln posterior at temperature 1, up to a constant.
    log_prior_normalised
        Whether `log_prior` includes the prior's normalisation.
    prior
        The prior that the rows were sampled under, as far as it is known.
    log_birth
        For a nested run, the ln L contour within which each point was drawn.
    sampler_evidence
        The sampler's own ln Z.
    noise_log_z
        ln Z of the noise-only model, where the likelihood has one.
    labels
        LaTeX for each column, without dollar signs.
    scales
        The factor that turns a column's stored value into its physical value.
    units
        The unit of each column.
    periodic
        The sampled parameters whose range wraps round.
    definitions
        Names that stand for functions of the columns.
    roles_known
        False if the files do not mark the derived columns, so that `sampled` lists them too.
    missing
        The sampled parameters that the files name but hold no column for.
    usable
        False on the rows that the sampler itself marks as tuning or warm-up.
    burn_in_removed
        Whether the files say that burn-in has been cut already.
    no_likelihood_because
        Why there is no ln L, and what the user can add.
    assumed_prior
        Flat priors within the recorded ranges, which the files cannot confirm. No number rests on them.
    flat_stated
        Whether the user has said that the prior is flat within the recorded ranges.
    user_cuts
        The cuts on derived columns in `prior` that it is renormalised for: the user's, and bilby's constraints.
    """

    columns: Columns
    sampled: tuple[str, ...]
    log_weights: Floats
    kind: Kind
    source: Source
    chain: Ints | None = None
    log_likelihood: Floats | None = None
    log_prior: Floats | None = None
    log_posterior: Floats | None = None
    log_prior_normalised: bool = False
    prior: Prior = field(default_factory=Prior)
    log_birth: Floats | None = None
    sampler_evidence: SamplerEvidence | None = None
    noise_log_z: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    periodic: tuple[str, ...] = ()
    definitions: Mapping[str, Expr] = field(default_factory=dict)
    roles_known: bool = True
    missing: tuple[str, ...] = ()
    usable: Bools | None = None
    burn_in_removed: bool = False
    no_likelihood_because: str = ""
    assumed_prior: Prior = field(default_factory=Prior)
    flat_stated: bool = False
    user_cuts: tuple[Factor, ...] = ()

    def __post_init__(self) -> None:
        where = self.source.path or self.source.format
        if not self.sampled or not len(self.log_weights):
            raise ReadError(f"{where}: holds no {'rows' if self.sampled else 'sampled parameters'}")
        if absent := [name for name in self.sampled if name not in self.columns]:
            raise ReadError(f"{where}: has no column for the sampled parameter {absent[0]!r}")
        optional = ("chain", "log_likelihood", "log_prior", "log_posterior", "log_birth", "usable")
        for name, values in (*self.columns.items(), *((name, getattr(self, name)) for name in optional)):
            if values is not None and values.shape != (self.n_rows,):
                raise ReadError(f"{where}: {name} has shape {values.shape}, but there are {self.n_rows} rows")

    def positions(self, rows: Ints) -> Floats:
        """The sampled parameters on these rows, as rows x parameters."""
        return np.column_stack([self.columns[name][rows] for name in self.sampled])

    @property
    def n_rows(self) -> int:
        return len(self.log_weights)

    @property
    def derived(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name not in self.sampled)

    @property
    def sampler_cuts(self) -> tuple[Factor, ...]:
        """The cuts on derived columns that the sampler's files state. They count as zero likelihood."""
        cuts = [extra for extra in self.prior.extras if extra.inequality and extra not in self.user_cuts]
        return tuple(cut for cut in cuts if reads_derived(cut, self.sampled))

    @property
    def scope(self) -> Scope:
        return Scope(self.columns, self.sampled, self.definitions)
