"""bilby results: JSON, HDF5 or a live Result. The rows are those of its `posterior`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import MAX_COLUMNS, floats, matrix_columns
from evidencesens.io.files import first_bytes, max_unpacked_size, opened, plain_name
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.readers.bilby_constraints import LOG_KEPT_ERROR, applied_constraints, stored_log_kept
from evidencesens.io.readers.bilby_priors import (
    BilbyPrior,
    as_bilby_prior,
    as_drawn_from_cube,
    prior_of,
    unsampled_priors,
)
from evidencesens.io.recorded_normalisation import recording
from evidencesens.io.reweighted_ranges import within_sampled_ranges
from evidencesens.io.row_order import with_row_order
from evidencesens.messages import option
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.constants import reads_derived
from evidencesens.priors.factors import Cut, Density, Univariate
from evidencesens.priors.families import Uniform
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Convention, SamplerEvidence, Samples, Source

# JSON is parsed whole, in memory. Results shrink about 4 times when gzipped, so 50 times leaves ample room.
MAX_JSON_BYTES, MAX_JSON_EXPANSION = 2 * 2**30, 50
# ln L belongs to its rows if it is unchanged on over this fraction of the steps on which a walker stays put.
MIN_UNCHANGED_FRACTION = 0.99

_MARKOV_SAMPLERS = (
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
# These keep a point that the likelihood excludes. The other samplers draw again from the prior.
_ZERO_LIKELIHOOD_SAMPLERS = ("nestle", "ultranest", "dnest4", "nautilus")
# These draw from the prior through the unit cube. The others evaluate its density.
_UNIT_CUBE_SAMPLERS = (
    "dynesty",
    "dynamic_dynesty",
    "dynamicdynesty",
    "parallel_bilby",
    "nestle",
    "pymultinest",
    "pypolychord",
    "ultranest",
    "nautilus",
)
# The prior dictionaries whose own conversion function makes the masses and tides of a compact binary.
_CONVERTING_DICTIONARIES = ("BBHPriorDict", "BNSPriorDict")
# A constraint with no column of its own is stated as a cut on this one, which is 1 on every row.
_UNSEEN_CONSTRAINTS = "meets_constraints"
_WEIGHT_COLUMN = r"(log_|ln_)?weights?"
_CONSTRAINTS = ("Constraint", "EOSCheck")
_LOG_DENSITY_COLUMNS = ("log_likelihood", "log_prior")
# Each setting of bilby's likelihood, and the parameter that it marginalises over.
_MARGINALISATIONS = {
    "distance_marginalization": "luminosity_distance",
    "phase_marginalization": "phase",
    "time_marginalization": "geocent_time",
}
_RESULT_KEYS = (
    "sampler",
    "version",
    "priors",
    "search_parameter_keys",
    "posterior",
    "samples",
    "meta_data",
    "log_evidence",
    "log_evidence_err",
    "log_noise_evidence",
    "log_bayes_factor",
    "use_ratio",
    "log_likelihood_evaluations",
    "sampler_kwargs",
)
# Of the HDF5 groups that can be large or deep, only these members are read.
_GROUP_MEMBERS = {
    "meta_data": ("likelihood", "reweighted_using_rejection_sampling", "command_line_args"),
    "command_line_args": ("sampler",),
    "likelihood": ("name", *_MARGINALISATIONS),
    "sampler_kwargs": ("nwalkers",),
}


def root_of(file: Path) -> Path | None:
    def is_result(root: hdf5.Node) -> bool:
        return "search_parameter_keys" in root or (root.has("DEEPDISH_IO_VERSION") and "result" in file.name)

    if plain_name(file).lower().endswith(".json"):
        start = first_bytes(file)
        recognised = b'"log_noise_evidence"' in start or b'"search_parameter_keys"' in start
    else:
        recognised = hdf5.matches(file, is_result)
    return file if recognised else None


def read(root: Path, options: ReadOptions) -> Samples:
    result = _read_hdf5(root) if hdf5.is_hdf5(root) else _read_json(root)
    return _BilbyResult(result, str(root)).samples(options)


def accepts(source: object) -> bool:
    return hasattr(source, "search_parameter_keys") and hasattr(source, "log_evidence")


def convert(source: Any, options: ReadOptions) -> Samples:
    result = {}
    for key in _RESULT_KEYS:
        with suppress(ValueError, AttributeError):  # A Result raises one of these for what it lacks.
            result[key] = getattr(source, key)
    return _BilbyResult(result, "").samples(options)


# What a result means.


@dataclass
class _BilbyResult:
    """A result as plain data, with the notes and warnings that are gathered while it is read."""

    result: Mapping[str, Any]
    path: str
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def where(self) -> str:
        return self.path or "bilby"

    @property
    def sampler(self) -> str:
        # parallel_bilby names itself only among its arguments.
        name = _mapping(self.meta_data.get("command_line_args")).get("sampler")
        if not isinstance(name, str) or name != "parallel_bilby":
            name = self.result.get("sampler")
        return name.lower() if isinstance(name, str) else ""

    @property
    def meta_data(self) -> Mapping[Any, Any]:
        return _mapping(self.result.get("meta_data"))

    @property
    def likelihood_settings(self) -> Mapping[Any, Any]:
        return _mapping(self.meta_data.get("likelihood"))

    @property
    def reweighted(self) -> bool:
        return _is_true(self.meta_data.get("reweighted_using_rejection_sampling"))

    @property
    def uses_ratio(self) -> bool:
        """Whether the result says that its ln L is a ratio to the likelihood of noise alone."""
        return _is_true(self.result.get("use_ratio")) or self.sampler == "parallel_bilby"

    def number(self, key: str) -> float:
        return _finite_or_nan(self.result.get(key))

    def samples(self, options: ReadOptions) -> Samples:
        keys = self.result.get("search_parameter_keys")
        if not isinstance(keys, list | tuple) or not keys or not all(isinstance(key, str) for key in keys):
            raise ReadError(f"{self.where}: does not list its search_parameter_keys")
        table = self._posterior_table(keys)
        marginalised = self._marginalised()
        sampled = [name for name in dict.fromkeys(keys) if name in table and name not in marginalised]
        missing = tuple(name for name in keys if name not in table and name not in marginalised)
        if not sampled:
            raise ReadError(f"{self.where}: its posterior has no column for {keys[0]!r}")

        stored = {name: table.pop(name) for name in _LOG_DENSITY_COLUMNS if name in table}
        n_rows = len(table[sampled[0]])
        walkers = self._walkers(n_rows)
        if self.sampler == "emcee":
            stored = self._in_row_order(stored, np.column_stack([table[name] for name in sampled]), walkers)
        columns = {name: table[name] for name in sampled}
        for name, values in table.items():
            if (values != values[0]).any() and not np.isnan(values).all():  # A fixed parameter is left out.
                columns[name] = values
        if not self.reweighted and not options.gives_weights:
            self._require_no_weights([name for name in columns if name not in (*sampled, *options.derived)])

        # The stored ln prior sums over the search keys, so it is of use only if they are all sampled.
        log_prior = stored.get("log_prior")
        if log_prior is not None and (
            len(sampled) != len(keys) or self.reweighted or not np.isfinite(log_prior).any()
        ):
            log_prior = None
        bilby_priors = self._bilby_priors()
        prior = self._prior(bilby_priors, sampled, columns, log_prior)
        prior, log_kept = self._with_applied_constraints(prior, bilby_priors, sampled, columns, log_prior)
        if self.sampler in _UNIT_CUBE_SAMPLERS:
            prior, log_prior = _with_staircases(prior, bilby_priors, columns, log_prior)
        recorded = recording(prior, log_kept, LOG_KEPT_ERROR) if log_kept else {}
        # Where the constraints remove nothing, it makes no difference whether the prior is renormalised for them.
        renormalised = (
            () if log_kept == 0 else tuple(cut for cut in prior.extras if reads_derived(cut, sampled))
        )
        log_likelihood, no_likelihood_because = self._log_likelihood(
            stored.get("log_likelihood"), len(sampled)
        )
        noise_log_z = self.number("log_noise_evidence")
        labels = _keyword_texts(bilby_priors, columns, "latex_label")
        units = _keyword_texts(bilby_priors, columns, "unit")
        boundaries = _keyword_texts(bilby_priors, sampled, "boundary")
        samples = Samples(
            columns=columns,
            sampled=tuple(sampled),
            log_weights=np.zeros(n_rows),
            kind="ensemble" if walkers else "independent",
            source=self._source(recorded | unsampled_priors(bilby_priors, marginalised)),
            chain=np.repeat(np.arange(walkers), n_rows // walkers) if walkers else None,
            log_likelihood=log_likelihood,
            log_prior=log_prior,
            log_prior_normalised=log_prior is not None and _bilby_normalises(bilby_priors, prior),
            prior=prior,
            user_cuts=renormalised,
            sampler_evidence=self._evidence(),
            noise_log_z=None if math.isnan(noise_log_z) else noise_log_z,
            labels={name: text.strip("$") for name, text in labels.items() if text != name},
            units={name: text.strip("$") for name, text in units.items()},
            periodic=tuple(name for name, text in boundaries.items() if text == "periodic"),
            missing=missing,
            no_likelihood_because=no_likelihood_because,
        )
        samples = with_column_options(samples, options, stored)
        if self.reweighted:
            samples = within_sampled_ranges(samples)
        return with_row_order(samples) if self.sampler in _MARKOV_SAMPLERS and not walkers else samples

    def _require_no_weights(self, derived: Sequence[str]) -> None:
        """bilby's own posterior is equally weighted, so a column of weights was added by some other code."""
        for name in derived:
            if match := re.fullmatch(_WEIGHT_COLUMN, name):
                raise ReadError(
                    f"{self.where}: has a column {name!r}; add "
                    + option("log_weight" if match[1] else "weight", name)
                    + " if the rows need it, or else "
                    + option("derived", name)
                )

    def _source(self, recorded: dict[str, str]) -> Source:
        details = {"sampler": f"bilby {self.sampler}".strip(), **recorded}
        likelihood_name = str(self.likelihood_settings.get("name", ""))
        if likelihood_name:
            details["likelihoods"] = likelihood_name
        files = (self.path,) if self.path else ()
        return Source("bilby", self.path, files, tuple(self.notes), tuple(self.warnings), details)

    def _posterior_table(self, keys: Sequence[str]) -> dict[str, Floats]:
        """The posterior's columns of real numbers."""
        posterior = _mapping(self.result.get("posterior"))
        if not posterior:  # bilby also saves the result before it has built the posterior.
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
            except ReadError:
                if name in keys or name == "log_likelihood":
                    raise
                continue  # It holds complex signal-to-noise ratios, say, or the name of a waveform.
            if column.ndim == 1:
                table[str(name)] = column
        lengths = {len(column) for column in table.values()}
        if len(lengths) != 1 or 0 in lengths:
            raise ReadError(f"{self.where}: the columns of its posterior are empty, or differ in length")
        return table

    def _marginalised(self) -> list[str]:
        settings = self.likelihood_settings
        names = [name for setting, name in _MARGINALISATIONS.items() if _is_true(settings.get(setting))]
        if names:
            self.notes.append(
                f"the likelihood is marginalised over {', '.join(names)}: these count as derived"
            )
        return names

    def _walkers(self, n_rows: int) -> int:
        """The number of emcee's walkers, whose rows come one walker after another. It is 0 for any other run."""
        stated = _finite_or_nan(_mapping(self.result.get("sampler_kwargs")).get("nwalkers"))
        if self.sampler == "emcee" and stated > 1 and n_rows % int(stated) == 0:
            return int(stated)
        return 0

    def _in_row_order(self, stored: dict[str, Floats], x: Floats, walkers: int) -> dict[str, Floats]:
        """emcee's ln L and ln prior in the order of the rows `x`, or neither if that order cannot be found.

        bilby up to 2.8 stored them step by step, and the rows walker by walker. A walker that stays put keeps
        its ln L, which shows the order.
        """
        stays_put = (x[1:] == x[:-1]).all(axis=1)

        def fits_rows(log_l: Floats) -> bool:
            unchanged = (log_l[1:] == log_l[:-1])[stays_put]
            return not len(unchanged) or bool(unchanged.mean() > MIN_UNCHANGED_FRACTION)

        if "log_likelihood" not in stored or fits_rows(stored["log_likelihood"]):
            return stored
        if walkers:
            transposed = {name: values.reshape(-1, walkers).T.ravel() for name, values in stored.items()}
            if fits_rows(transposed["log_likelihood"]):
                self.notes.append(
                    "bilby stored ln L and ln prior in another order than the rows; they were matched"
                )
                return transposed
        self.warnings.append("the stored ln L and ln prior do not belong to their rows, and are not used")
        return {}

    def _bilby_priors(self) -> dict[str, BilbyPrior]:
        """Names that start with two underscores describe the dictionary itself."""
        priors = _mapping(self.result.get("priors"))
        return {
            str(name): as_bilby_prior(prior)
            for name, prior in priors.items()
            if not str(name).startswith("__")
        }

    def _prior(
        self,
        bilby_priors: Mapping[str, BilbyPrior],
        sampled: list[str],
        columns: dict[str, Floats],
        log_prior: Floats | None,
    ) -> Prior:
        """The prior, with a warning for each part that is not known. Tables are checked against `log_prior`."""
        prior, unknown = prior_of(bilby_priors, sampled, columns)
        tabulated = [d.names[0] for d in prior.densities if isinstance(d.column_family, Tabulated)]
        if tabulated and log_prior is not None and len(prior.parameters) == len(sampled):
            with np.errstate(invalid="ignore"):
                misfit = np.std(log_prior - prior.without_extras.log_density(columns))
            if not misfit < limits.MAX_BILBY_PRIOR_MISFIT:
                unknown += tabulated
                kept = tuple(density for density in prior.densities if density.names[0] not in tabulated)
                prior = replace(prior, densities=kept)
        for name in unknown:
            if name in sampled:
                kind = bilby_priors[name].kind if name in bilby_priors else "not in the file"
                self.warnings.append(
                    f"the prior of {name} ({kind}) is not known here; state it with " + option("prior")
                )
            else:
                self.notes.append(f"there is no column for the constraint on {name}")
        return prior

    def _with_applied_constraints(
        self,
        prior: Prior,
        bilby_priors: Mapping[str, BilbyPrior],
        sampled: list[str],
        columns: dict[str, Floats],
        log_prior: Floats | None,
    ) -> tuple[Prior, float | None]:
        """`prior` with only those constraints that bilby applied, and their `log_kept`. This may add a column."""
        n_constraints = sum(bilby_prior.kind in _CONSTRAINTS for bilby_prior in bilby_priors.values())
        if not n_constraints:
            return prior, None
        log_kept = None
        if log_prior is not None and len(prior.parameters) == len(sampled):
            log_kept = stored_log_kept(prior, columns, log_prior)
        # Some releases before 1.0 applied constraints without renormalising for them.
        is_early = re.match(r"\D*0\.", str(self.result.get("version")))
        if is_early and log_kept is not None and log_kept > -limits.MAX_LOG_PRIOR_MISMATCH:
            log_kept = None
        priors = self.result.get("priors")
        dictionary = _mapping(priors).get("__name__", type(priors).__name__)
        has_unseen = n_constraints > len(prior.extras)
        applied = applied_constraints(
            prior,
            Scope(columns, tuple(sampled)),
            log_kept,
            converts=dictionary in _CONVERTING_DICTIONARIES,
            has_unseen=has_unseen,
        )
        cuts = applied.cuts
        if has_unseen and applied.log_kept != 0:
            columns[_UNSEEN_CONSTRAINTS] = np.ones_like(columns[sampled[0]])
            cuts += (Cut(parse_expression(f"{_UNSEEN_CONSTRAINTS} > 0")),)
        if applied.log_kept:
            self.notes.append(
                f"the constraints keep {math.exp(applied.log_kept):.3g} of the prior, as the stored log_prior shows"
            )
        if applied.ignored:
            self.notes.append(f"bilby did not apply {'; '.join(cut.text for cut in applied.ignored)}")
        in_doubt = {name for cut in applied.undecided for name in cut.names}
        densities = tuple(density for density in prior.densities if in_doubt.isdisjoint(density.names))
        if in_doubt:
            self.warnings.append(
                f"the result does not show whether bilby applied {'; '.join(cut.text for cut in applied.undecided)}. "
                f"State the prior of {', '.join(sorted(in_doubt))}, with those cuts if it did, with "
                + option("prior")
            )
        return Prior(densities, cuts), applied.log_kept

    def _log_likelihood(self, stored: Floats | None, n_sampled: int) -> tuple[Floats | None, str]:
        """The `log_likelihood` of the samples, with the noise term in it, and their `no_likelihood_because`."""
        if stored is None or not np.isfinite(stored).any():
            return None, "the result holds no usable log_likelihood"
        remedy = (
            "add "
            + option("log_likelihood", "log_likelihood")
            + ", plus log_noise_evidence if it is a ratio to noise"
        )
        if self.reweighted:
            original = floats(self.result.get("log_likelihood_evaluations"), "log_likelihood_evaluations")
            if not np.isin(stored, original).all():
                return (
                    None,
                    "the result was reweighted to another likelihood, whose zero is not recorded; " + remedy,
                )

        noise_log_z, is_ratio = self.number("log_noise_evidence"), self.uses_ratio
        if math.isnan(noise_log_z):
            if is_ratio:
                return None, (
                    "log_likelihood is a ratio to a noise model whose evidence is not recorded; " + remedy
                )
            return stored, ""
        # bilby's first releases do not record use_ratio, and codes that build a result themselves leave it null.
        if self.result.get("use_ratio") is None and not is_ratio and noise_log_z != 0:
            is_absolute = _could_be_evidence(self.number("log_evidence"), stored, n_sampled)
            is_ratio = _could_be_evidence(self.number("log_bayes_factor"), stored, n_sampled)
            if is_absolute == is_ratio:
                return None, "the result does not say whether log_likelihood is a ratio to noise; " + remedy
        if not is_ratio:
            return stored, ""
        self.notes.append(
            f"log_likelihood is a ratio to noise, so ln Z(noise) = {noise_log_z:.3f} was added to it"
        )
        return stored + noise_log_z, ""

    def _evidence(self) -> SamplerEvidence | None:
        log_z, error = self.number("log_evidence"), self.number("log_evidence_err")
        if math.isnan(log_z) and self.uses_ratio:
            log_z = self.number("log_bayes_factor")
        if math.isnan(log_z):
            return None
        convention: Convention = (
            "zero likelihood" if self.sampler in _ZERO_LIKELIHOOD_SAMPLERS else "zero prior"
        )
        return SamplerEvidence(log_z, error if error > 0 else None, convention)


def _with_staircases(
    prior: Prior, bilby_priors: Mapping[str, BilbyPrior], columns: dict[str, Floats], log_prior: Floats | None
) -> tuple[Prior, Floats | None]:
    """The prior and its column, with each Interped as it was drawn from. bilby's own column interpolates it."""
    densities: list[Density] = []
    for density in prior.densities:
        name, family = density.names[0], density.column_family
        if isinstance(family, Tabulated) and bilby_priors[name].kind == "Interped":
            drawn = Univariate(name, as_drawn_from_cube(family))
            if log_prior is not None:
                log_prior = log_prior + drawn.log_density(columns) - density.log_density(columns)
            densities.append(drawn)
        else:
            densities.append(density)
    return Prior(tuple(densities), prior.extras), log_prior


def _could_be_evidence(log_z: float, log_l: Floats, n_sampled: int) -> bool:
    """Whether `log_z` could have come from these likelihoods.

    ln Z lies below the peak of ln L by the Occam factor. The range is generous: the rows may miss the peak by 5,
    and the factor may be 50 and another 10 for each parameter.
    """
    log_occam_factor = log_l[np.isfinite(log_l)].max() - log_z
    return bool(-5 < log_occam_factor < 50 + 10 * n_sampled)


def _bilby_normalises(bilby_priors: Mapping[str, BilbyPrior], prior: Prior) -> bool:
    """Only some releases renormalise for a constraint, and none does for a Sine or Cosine on part of its range."""
    if any(bilby_prior.kind in _CONSTRAINTS for bilby_prior in bilby_priors.values()):
        return False
    return all(density.families == (Uniform(-1, 1),) for density in prior.transformed)


def _keyword_texts(
    bilby_priors: Mapping[str, BilbyPrior], names: Iterable[str], keyword: str
) -> dict[str, str]:
    """The text that the prior of each name has for `keyword`, where it has any."""
    texts = {name: bilby_priors[name].text(keyword) for name in names if name in bilby_priors}
    return {name: text for name, text in texts.items() if text}


def _mapping(value: Any) -> Mapping[Any, Any]:
    return dict(value.items()) if hasattr(value, "items") else {}


def _finite_or_nan(value: Any) -> float:
    if isinstance(value, np.floating | np.integer):
        value = value.item()
    # JSON can hold an integer that is too large for a float.
    return float(value) if isinstance(value, int | float) and abs(value) < 1e308 else math.nan


def _is_true(value: Any) -> bool:
    return isinstance(value, bool | np.bool_ | int) and bool(value)


# A result's file, as a dictionary of plain data.


def _read_json(file: Path) -> dict[str, Any]:
    max_bytes = max_unpacked_size(file, MAX_JSON_BYTES, MAX_JSON_EXPANSION)
    with opened(file) as stream:
        data = b"" if file.stat().st_size > max_bytes else stream.read(max_bytes + 1)
    if not 0 < len(data) <= max_bytes:
        raise ReadError(f"{file}: is larger than the limit of {max_bytes // 2**20:,} MB; save it as HDF5")
    return _parsed_json(data, file)


def _parsed_json(text: str | bytes, file: Path) -> dict[str, Any]:
    try:
        content = json.loads(text, object_hook=_unwrapped)
    except RecursionError:
        raise ReadError(f"{file}: its JSON is nested too deeply") from None
    except ValueError as error:
        raise ReadError(f"{file}: is damaged or cut short: {str(error)[:200]}") from None
    if not isinstance(content, dict):
        raise ReadError(f"{file}: is not a bilby result")
    return content


def _unwrapped(item: dict[str, Any]) -> Any:
    """bilby wraps arrays, frames and prior dictionaries in an object that names their type."""
    if "content" in item and item.keys() & {"__array__", "__dataframe__", "__prior_dict__"}:
        return item["content"]
    return item


def _read_hdf5(file: Path) -> dict[str, Any]:
    with hdf5.opened(file) as root:
        if root.has("DEEPDISH_IO_VERSION"):
            raise ReadError(
                f"{file}: is in the pickled HDF5 of bilby before 1.1; save it as JSON with that bilby"
            )
        result = {key: _hdf5_member(root[key], key) for key in _RESULT_KEYS if key in root}
    if isinstance(result.get("priors"), str):
        result["priors"] = _parsed_json(result["priors"], file)
    return result


def _hdf5_member(node: hdf5.Node, key: str) -> Any:
    if not node.is_group:
        value = node.read()
        return None if isinstance(value, str) and value == "__none__" else value
    if key in _GROUP_MEMBERS:
        return {name: _hdf5_member(node[name], name) for name in _GROUP_MEMBERS[key] if name in node}
    return {name: node[name].read() for name in node.names() if not node[name].is_group}
