"""bilby results: JSON, HDF5 or a live Result. The rows are those of its `posterior`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io.columns import MAX_COLUMNS, floats, matrix_columns
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.readers import bilby_files
from evidencesens.io.readers.bilby_priors import Entry, entry_of, prior_of
from evidencesens.io.row_order import with_row_order
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.samples import Convention, SamplerEvidence, Samples, Source

MOST_PRIOR_MISFIT = 0.02  # the scatter in ln prior between bilby's own tables and ours
_MARKOV = (
    "emcee",
    "ptemcee",
    "kombine",
    "zeus",
    "bilby_mcmc",
    "bilbymcmc",
    "ptmcmcsampler",
    "pymc",
    "pymc3",
    "pymc4",
)
_KEEPING_EXCLUDED = ("nestle", "ultranest", "dnest4", "nautilus")  # the others draw again from the prior
_VALUES: tuple[str, ...] = ("log_likelihood", "log_prior")
_MARGINALISED = {"distance": "luminosity_distance", "phase": "phase", "time": "geocent_time"}


def root_of(file: Path) -> Path | None:
    return file if bilby_files.recognises(file) else None


def read(root: Path, options: ReadOptions) -> Samples:
    return _Reading(bilby_files.load(root), str(root)).samples(options)


def accepts(source: object) -> bool:
    return hasattr(source, "search_parameter_keys") and hasattr(source, "log_evidence")


def convert(source: Any, options: ReadOptions) -> Samples:
    result = {}
    for key in bilby_files.KEYS:
        with suppress(ValueError, AttributeError):  # how a Result says that it has none
            result[key] = getattr(source, key)
    return _Reading(result, "").samples(options)


def _mapping(value: Any) -> Mapping[Any, Any]:
    return dict(value.items()) if hasattr(value, "items") else {}


def _number(value: Any) -> float:
    """NaN for anything but a finite number."""
    if isinstance(value, np.floating | np.integer):
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < 1e308 else math.nan


def _is_true(value: Any) -> bool:
    return isinstance(value, bool | np.bool_ | int) and bool(value)


@dataclass
class _Reading:
    result: Mapping[str, Any]
    path: str
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def where(self) -> str:
        return self.path or "bilby"

    @property
    def sampler(self) -> str:
        return name.lower() if isinstance(name := self.result.get("sampler"), str) else ""

    def number(self, key: str) -> float:
        return _number(self.result.get(key))

    def samples(self, options: ReadOptions) -> Samples:
        keys = self.result.get("search_parameter_keys")
        if not isinstance(keys, list | tuple) or not keys or not all(isinstance(key, str) for key in keys):
            raise ReadError(f"{self.where}: does not list its search_parameter_keys")
        table = self._table(keys)
        meta = _mapping(self.result.get("meta_data"))
        likelihood = _mapping(meta.get("likelihood"))
        marginalised = [
            n for what, n in _MARGINALISED.items() if _is_true(likelihood.get(f"{what}_marginalization"))
        ]
        if marginalised:
            self.notes.append(
                f"the likelihood is marginalised over {', '.join(marginalised)}: these count as derived"
            )
        sampled = [name for name in dict.fromkeys(keys) if name in table and name not in marginalised]
        missing = tuple(name for name in keys if name not in table and name not in marginalised)
        if not sampled:
            raise ReadError(f"{self.where}: its posterior has no column for {keys[0]!r}")
        walkers = self._walkers(table, sampled)
        stored = {name: table.pop(name) for name in _VALUES if name in table}
        columns = {name: table[name] for name in sampled}
        columns |= {name: x for name, x in table.items() if (x != x[0]).any() and not np.isnan(x).all()}
        reweighted = _is_true(meta.get("reweighted_using_rejection_sampling"))
        if "weights" in columns and not reweighted and options.weight is None:
            self.warnings.append("the column 'weights' is not used; add --weight weights if the rows need it")

        priors = _mapping(self.result.get("priors"))
        entries = {
            str(name): entry_of(prior) for name, prior in priors.items() if not str(name).startswith("__")
        }
        # The stored ln prior sums over the search keys, so it is of use only if they are the dimensions.
        log_prior = stored.get("log_prior") if len(sampled) == len(keys) and not reweighted else None
        log_prior = log_prior if log_prior is not None and np.isfinite(log_prior).any() else None
        prior = self._prior(entries, sampled, columns, log_prior)
        # With constraints, only some releases renormalise; none does so for a Sine or Cosine on part of its range.
        constrained = any(entry.kind == "Constraint" for entry in entries.values()) or any(
            isinstance(density, Transformed) and density.families != (Uniform(-1, 1),)
            for density in prior.densities
        )
        log_likelihood, because = self._likelihood(stored.get("log_likelihood"), reweighted, len(sampled))
        noise, rows = self.number("log_noise_evidence"), len(columns[sampled[0]])
        details = {"sampler": f"bilby {self.sampler}".strip(), "likelihoods": str(likelihood.get("name", ""))}

        def described(keyword: str) -> dict[str, str]:
            return {n: entries[n].text(keyword) for n in columns if n in entries and entries[n].text(keyword)}

        samples = Samples(
            columns,
            tuple(sampled),
            np.zeros(rows),
            "ensemble" if walkers else "independent",
            Source(
                "bilby",
                self.path,
                (self.path,) if self.path else (),
                tuple(self.notes),
                tuple(self.warnings),
                {key: value for key, value in details.items() if value},
            ),
            chain=np.arange(rows) // (rows // walkers) if walkers else None,
            log_likelihood=log_likelihood,
            log_prior=log_prior,
            log_prior_normalised=log_prior is not None and not constrained,
            prior=prior,
            sampler_evidence=self._evidence(),
            noise_log_z=None if math.isnan(noise) else noise,
            labels={name: text.strip("$") for name, text in described("latex_label").items() if text != name},
            units={name: text.strip("$") for name, text in described("unit").items()},
            periodic=tuple(
                n for n, text in described("boundary").items() if text == "periodic" and n in sampled
            ),
            missing=missing,
            no_likelihood_because=because,
        )
        samples = with_column_options(samples, options, stored)
        return with_row_order(samples) if self.sampler in _MARKOV and not walkers else samples

    def _table(self, keys: list[str] | tuple[str, ...]) -> dict[str, Floats]:
        """The posterior's columns of real numbers."""
        posterior = _mapping(self.result.get("posterior"))
        if not posterior:  # the file that is saved before the parameters are converted
            x = floats(self.result.get("samples"), f"{self.where}: samples")
            if x.ndim != 2:
                raise ReadError(f"{self.where}: holds no posterior samples")
            posterior = {
                **matrix_columns(x, keys, self.where),
                "log_likelihood": self.result.get("log_likelihood_evaluations"),
            }
        if len(posterior) > MAX_COLUMNS:
            raise ReadError(f"{self.where}: has {len(posterior):,} columns; the limit is {MAX_COLUMNS:,}")
        table = {}
        for name, values in posterior.items():
            try:
                column = floats(values, f"{self.where}: the column {name!r}")
            except ReadError:  # complex signal-to-noise ratios, names of waveforms
                if name in (*keys, "log_likelihood"):
                    raise
            else:
                if column.ndim == 1:
                    table[str(name)] = column
        if len(lengths := {len(column) for column in table.values()}) != 1 or 0 in lengths:
            raise ReadError(f"{self.where}: the columns of its posterior are empty, or differ in length")
        return table

    def _walkers(self, table: dict[str, Floats], sampled: list[str]) -> int:
        """The number of emcee's walkers, whose rows come one walker after another; 0 for any other run.

        bilby up to 2.8 stored emcee's ln L and ln prior step by step instead (its issue 709). A walker that
        stays put keeps its ln L, which shows the order; `table` is mended.
        """
        if self.sampler != "emcee":
            return 0
        stated = _number(_mapping(self.result.get("sampler_kwargs")).get("nwalkers"))
        walkers = int(stated) if stated > 1 else 0
        x = np.column_stack([table[name] for name in sampled])
        stays = (x[1:] == x[:-1]).all(axis=1)
        whole = walkers > 0 and len(x) % walkers == 0

        def fits(values: Floats) -> bool:
            return not stays.any() or bool((values[1:] == values[:-1])[stays].mean() > 0.99)

        if "log_likelihood" in table and not fits(table["log_likelihood"]):
            stored = {name: table.pop(name) for name in _VALUES if name in table}
            mended = {name: v.reshape(-1, walkers).T.ravel() for name, v in stored.items()} if whole else {}
            if mended and fits(mended["log_likelihood"]):
                table |= mended
                self.notes.append(
                    "bilby stored ln L and ln prior in another order than the rows; they were matched"
                )
            else:
                self.warnings.append(
                    "the stored ln L and ln prior do not belong to their rows, and are not used"
                )
        return walkers if whole else 0

    def _prior(
        self,
        entries: Mapping[str, Entry],
        sampled: list[str],
        columns: dict[str, Floats],
        stored: Floats | None,
    ) -> Prior:
        prior, unknown = prior_of(entries, sampled, columns)
        tabulated = [
            name for name in sampled if isinstance(getattr(prior.owner(name), "family", 0), Tabulated)
        ]
        if tabulated and stored is not None and len(prior.parameters) == len(sampled):
            with np.errstate(invalid="ignore"):
                misfit = np.std(stored - Prior(prior.densities).log_density(columns))
            if not misfit < MOST_PRIOR_MISFIT:  # another cosmology, or another release's table
                unknown += tabulated
                prior = replace(
                    prior, densities=tuple(d for d in prior.densities if d.names[0] not in tabulated)
                )
        for name in unknown:
            kind = entries[name].kind if name in entries else "not in the file"
            if name in sampled:
                self.warnings.append(f"the prior of {name} ({kind}) is not known here; state it with --prior")
            else:
                self.warnings.append(
                    f"there is no column for the constraint on {name}; state it as a cut in --prior"
                )
        return prior

    def _likelihood(self, stored: Floats | None, reweighted: bool, count: int) -> tuple[Floats | None, str]:
        """The absolute ln L, or why there is none."""
        if stored is None or not np.isfinite(stored).any():
            return None, "the result holds no usable log_likelihood"
        noise, ratio = self.number("log_noise_evidence"), self.result.get("use_ratio")
        remedy = "add --log-likelihood log_likelihood, plus log_noise_evidence if it is a ratio to noise"
        if reweighted:
            before = floats(self.result.get("log_likelihood_evaluations"), "log_likelihood_evaluations")
            if not np.isin(stored, before).all():
                return (
                    None,
                    f"the result was reweighted to another likelihood, whose zero is not recorded; {remedy}",
                )
        if math.isnan(noise):
            if _is_true(ratio):
                self.warnings.append(
                    "ln L is a ratio to a noise model whose evidence is not recorded, and so is ln Z"
                )
            return stored, ""
        if "use_ratio" not in self.result and noise:
            # The first releases do not record it. ln Z lies somewhat below the peak of the ln L that it came from.
            peak = stored[np.isfinite(stored)].max()
            absolute, ratio = (
                -5 < peak - self.number(key) < 50 + 10 * count for key in ("log_evidence", "log_bayes_factor")
            )
            if absolute == ratio:
                return None, f"the result does not say whether log_likelihood is a ratio to noise; {remedy}"
        if _is_true(ratio):
            self.notes.append(
                f"log_likelihood is a ratio to noise, so ln Z(noise) = {noise:.3f} was added to it"
            )
        return stored + noise if _is_true(ratio) else stored, ""

    def _evidence(self) -> SamplerEvidence | None:
        log_z, error = self.number("log_evidence"), self.number("log_evidence_err")
        if math.isnan(log_z) and _is_true(self.result.get("use_ratio")):
            log_z = self.number("log_bayes_factor")
        convention: Convention = "zero likelihood" if self.sampler in _KEEPING_EXCLUDED else "zero prior"
        return None if math.isnan(log_z) else SamplerEvidence(log_z, error if error > 0 else None, convention)
