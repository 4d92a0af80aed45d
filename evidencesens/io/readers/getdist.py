"""GetDist's layout (a weight, a second column, the parameters), in files or in an MCSamples object.

What the second column means depends on who wrote it: Cobaya, CosmoMC, or a program that left no trace.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import InputError, ReadError
from evidencesens.io.columns import default_names, log_of_weights, named
from evidencesens.io.files import existing, matching, plain_name, read_text
from evidencesens.io.likelihood_advice import likelihood_advice
from evidencesens.io.notes import noted, with_notes
from evidencesens.io.read_options import VALUE_FIELDS, ReadOptions, with_column_options, with_common_options
from evidencesens.io.readers import multinest, polychord
from evidencesens.io.readers.cobaya_model import (
    CobayaModel,
    from_cobaya_columns,
    is_cobaya_chain,
    read_side_files,
)
from evidencesens.io.readers.cosmomc import InputParams, from_cosmomc, read_input_params
from evidencesens.io.readers.getdist_files import (
    NOT_FLAT,
    ParamNames,
    Ranges,
    fitted_prior,
    flat_prior,
    read_paramnames,
    read_ranges,
    read_settings,
)
from evidencesens.io.readers.prior_files import read_prior_file
from evidencesens.io.row_order import order_of_files, row_order
from evidencesens.io.strays import could_be_chain
from evidencesens.io.text import read_head, read_table, to_number
from evidencesens.messages import option
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import apply
from evidencesens.samples import Kind, Samples, Source

# Two stored logarithms agree if they differ by less than this, which allows for the digits that the files keep.
LOG_TOLERANCE = 0.01

_SIDE_FILE = (
    r"\.(?:paramnames|ranges|inputparams|likelihoods|properties\.ini|minimum|margestats|covmat|updated\.yaml)"
)


@dataclass(frozen=True, eq=False)
class _GetDistChain:
    """A run in GetDist's layout, before its second column is given a meaning."""

    root: Path | None  # An MCSamples that was not loaded from files has none.
    weights: Floats
    second: Floats | None
    columns: dict[str, Floats]
    chain: Ints | None
    names: ParamNames
    ranges: Ranges
    properties: Mapping[str, str]
    source: Source
    cosmomc_settings: InputParams
    cobaya_model: CobayaModel


def root_of(file: Path) -> Path | None:
    name = plain_name(file)
    for pattern in (rf"(.+)(?:\.txt|{_SIDE_FILE})", r"(.+)[_.]\d+\.txt"):
        if match := re.fullmatch(pattern, name, re.I):
            root = file.with_name(match[1])
            if existing(root, ".paramnames", ".ranges") and (
                name.lower().endswith(".txt") or _chain_files(root)
            ):
                return root
    return None


def _chain_files(root: Path) -> list[Path]:
    numbered = []
    for file in matching(root.parent, re.escape(root.name) + r"[_.]\d+\.txt"):
        # ROOT_2.txt is a run of its own if there is a ROOT_2.paramnames, or if a nested sampler wrote it.
        has_own_names = existing(file.with_name(plain_name(file)[: -len(".txt")]), ".paramnames")
        if not (has_own_names or multinest.root_of(file) or polychord.root_of(file)):
            numbered.append(file)
    single = matching(root.parent, re.escape(root.name) + r"\.txt")
    # Cobaya's own chains may lie beside GetDist's copy of them, and have other columns.
    return [file for file in numbered if not is_cobaya_chain(file)] or single or numbered


def is_stray(root: Path) -> bool:
    """A Fisher matrix or a covariance is often saved as ROOT.txt, with a ROOT.paramnames."""
    return not any(could_be_chain(read_head(file)) for file in _chain_files(root))


def read(root: Path, options: ReadOptions) -> Samples:
    table = read_table(*_chain_files(root))
    side = {end: existing(root, f".{end}") for end in ("paramnames", "ranges", "properties.ini")}
    names = read_paramnames(side["paramnames"])
    if options.names:
        names = ParamNames(list(options.names))
    elif not names.names:
        header = table.head.header() or []
        names = ParamNames(header[2:] or default_names(len(table.columns) - 2))
    if table.n_rows == len(table.columns) == len(names.names):
        raise ReadError(
            f"{table.head.path}: has a row and a column for each parameter, so is a matrix and no chain"
        )
    cobaya, cosmomc = read_side_files(root), read_input_params(root, names.names)
    files = tuple(str(file) for file in (*table.files, *side.values(), cosmomc.where, *cobaya.files) if file)
    columns = named(names.names, table.columns[2:], f"{table.head.path}, after its weight and second column")
    run = _GetDistChain(
        root=root,
        weights=table.columns[0],
        second=table.columns[1] if columns else None,
        columns=columns,
        chain=table.chain,
        names=names,
        ranges=read_ranges(side["ranges"]),
        properties=read_settings(side["properties.ini"]),
        source=Source("getdist", str(root), files, table.notes, details=cobaya.details),
        cosmomc_settings=cosmomc,
        cobaya_model=cobaya.model,
    )
    return _samples(run, options)


def accepts(source: object) -> bool:
    return hasattr(source, "paramNames") and hasattr(source, "loglikes")


def convert(source: Any, options: ReadOptions) -> Samples:
    parameters = source.paramNames.names
    names = ParamNames(
        [parameter.name for parameter in parameters],
        {parameter.name for parameter in parameters if parameter.isDerived},
        {parameter.name: parameter.label for parameter in parameters if parameter.label},
    )
    values = np.array(source.samples.T, dtype=np.float64, order="C")
    n_rows = values.shape[1]
    limits = {}
    for name in names.names:
        lo, hi = source.ranges.getLower(name), source.ranges.getUpper(name)
        if lo is not None or hi is not None:
            limits[name] = -math.inf if lo is None else float(lo), math.inf if hi is None else float(hi)
    chain = None
    if getattr(source, "chain_offsets", None) is not None:
        lengths = np.diff(source.chain_offsets)
        if len(lengths) > 1 and lengths.sum() == n_rows:
            chain = np.repeat(np.arange(len(lengths)), lengths)
    properties = {key: str(value) for key, value in getattr(source.properties, "params", {}).items()}
    # The object does not keep the sampler's settings, but it knows the files that it was loaded from.
    root = Path(source.root) if source.root else None
    run = _GetDistChain(
        root=root,
        weights=np.ones(n_rows) if source.weights is None else np.array(source.weights, dtype=np.float64),
        second=None if source.loglikes is None else np.array(source.loglikes, dtype=np.float64),
        columns=named(names.names, list(values), "the MCSamples"),
        chain=chain,
        names=names,
        ranges=Ranges(limits, tuple(getattr(source.ranges, "periodic", ()))),
        properties={"sampler": str(source.sampler), **properties},
        source=Source("getdist"),
        cosmomc_settings=read_input_params(root, names.names),
        cobaya_model=read_side_files(root).model if root else CobayaModel(),
    )
    return _samples(run, options)


def _samples(run: _GetDistChain, options: ReadOptions) -> Samples:
    if NOT_FLAT not in run.properties:
        return _interpreted(run, options)
    # This is one of our own exports, whose .ranges holds only limits for plots.
    without_limits = replace(run, ranges=Ranges(periodic=run.ranges.periodic))
    return _with_exported_prior(_interpreted(without_limits, options), run)


def _interpreted(run: _GetDistChain, options: ReadOptions) -> Samples:
    """The samples, with the second column read as the program that wrote it meant it."""
    if run.second is not None and not run.second.any():  # GetDist writes zeros where it was given nothing.
        run = replace(run, second=None)
    log_weights = log_of_weights(run.weights, run.source.path or run.source.format)
    kind, run = _with_kind(run, log_weights)
    if run.second is not None and _is_from_cobaya(run):
        samples = _with_named_columns(_from_cobaya(run, run.second, kind), run, options)
    else:
        flat = flat_prior(run.ranges.limits, run.names.sampled)
        samples = Samples(
            run.columns, run.names.sampled, log_weights, kind, run.source, run.chain, assumed_prior=flat
        )
        is_from_cosmomc = bool(run.cosmomc_settings.values) or "chi2_prior" in run.columns
        if run.second is not None and is_from_cosmomc and kind != "nested":
            cooling = to_number(run.properties.get("cooled", "")) or 1.0
            limits = run.ranges.limits
            samples = from_cosmomc(samples, run.second, run.cosmomc_settings, limits, options, cooling)
            samples = _with_named_columns(samples, run, options)
        else:
            samples = _from_unknown_program(samples, run, options)
    labels = {**run.names.labels, **samples.labels}
    burn_in_removed = run.properties.get("burn_removed", "").upper().startswith("T")
    return replace(
        samples,
        labels={name: label for name, label in labels.items() if name in samples.columns},
        periodic=samples.periodic or tuple(name for name in run.ranges.periodic if name in samples.sampled),
        burn_in_removed=samples.burn_in_removed or burn_in_removed,
    )


def _with_kind(run: _GetDistChain, log_weights: Floats) -> tuple[Kind, _GetDistChain]:
    """The kind of rows, and the run with any chains that their order shows."""
    sampler = run.properties.get("sampler")
    if sampler == "nested":
        return "nested", run
    if sampler == "uncorrelated":
        return "independent", run
    parameters = [run.columns[name] for name in run.names.sampled]
    log_target = None if run.second is None else -run.second
    if run.chain is None:
        order = row_order(parameters, log_weights, log_target)
    else:
        order = order_of_files(
            run.chain, parameters, log_weights, log_target, run.source.path or "the MCSamples"
        )
    return order.kind, replace(run, chain=order.chain, source=noted(run.source, order.note))


def _is_from_cobaya(run: _GetDistChain) -> bool:
    if run.cobaya_model.priors or "minuslogprior" in run.columns:
        return True
    return "chi2" in run.columns and any("chi2__" in name for name in run.columns)


def _from_cobaya(run: _GetDistChain, minus_log_posterior: Floats, kind: Kind) -> Samples:
    model = run.cobaya_model
    table = {"weight": run.weights, "minuslogpost": minus_log_posterior, **run.columns}
    # GetDist deletes constant columns, and minuslogprior is one if the prior is flat.
    if "minuslogprior" not in table and "chi2" in table:
        temperature = _temperature_under_flat_prior(minus_log_posterior, table["chi2"])
        table["minuslogprior"] = temperature * minus_log_posterior - table["chi2"] / 2
    sampled: list[str] | None = list(model.priors)
    if not sampled:
        sampled = list(run.names.sampled) if run.names.derived else None
    samples = from_cobaya_columns(table, model, sampled, kind, run.chain, run.source)
    if not model.priors:
        samples = replace(samples, assumed_prior=flat_prior(run.ranges.limits, samples.sampled))
    if samples.log_prior is None:
        return samples

    prior, source = samples.prior, samples.source
    if not model.priors and run.ranges.limits:
        without_extras = samples.log_prior - Prior((), prior.extras).log_density(samples.columns)
        if fitted := fitted_prior(run.ranges.limits, samples.sampled, samples.columns, without_extras):
            prior = Prior(fitted.densities, prior.extras)
            source = noted(source, "the prior was recovered from .ranges and the stored ln prior")
        else:
            warning = "flat and Gaussian priors within .ranges do not give the stored ln prior; give "
            source = noted(source, warning=warning + option("prior"))
    agrees = np.allclose(prior.log_density(samples.columns), samples.log_prior, rtol=0, atol=LOG_TOLERANCE)
    normalised = samples.log_prior_normalised or (agrees and not prior.extras)
    return replace(samples, prior=prior, source=source, log_prior_normalised=normalised)


def _temperature_under_flat_prior(minus_log_posterior: Floats, chi2: Floats) -> float:
    """Under a flat prior, chi2 / 2 is a straight line in minuslogpost whose slope is T. Otherwise T is taken as 1."""
    with np.errstate(all="ignore"):
        slope = float(f"{np.ptp(chi2) / 2 / np.ptp(minus_log_posterior):.4g}")
        is_straight = np.ptp(slope * minus_log_posterior - chi2 / 2) < LOG_TOLERANCE
    return slope if slope > 0 and is_straight else 1.0


def _from_unknown_program(samples: Samples, run: _GetDistChain, options: ReadOptions) -> Samples:
    """GetDist defines the second column as -ln posterior, but nested samplers put -2 ln L there."""
    nested = samples.kind == "nested"
    if run.second is None:
        reason = "the samples carry no ln L; if a column holds it, name that with " + option("log_likelihood")
    else:
        reason = "the files do not say what the second column holds; "
        reason += likelihood_advice(samples, {"col2": run.second}, usual=(-1, -0.5))
    samples = replace(
        samples,
        log_posterior=None if run.second is None or nested else -run.second,
        roles_known=bool(run.names.derived) or _has_whole_prior(samples),
        no_likelihood_because=reason,
    )
    samples = _with_named_columns(samples, run, options)

    # GetDist records a temperature, but applies it only when asked.
    if temperature := to_number(run.properties.get("temperature", "")):
        samples = with_common_options(samples, replace(options, temperature=temperature))
    return samples


def _with_named_columns(samples: Samples, run: _GetDistChain, options: ReadOptions) -> Samples:
    """The samples with the columns that the user names as ln L and the like, where the files leave that open."""
    given = [field for field in VALUE_FIELDS if getattr(options, field) is not None]
    if given and samples.log_likelihood is not None:
        program = "CosmoMC" if samples.source.format == "cosmomc" else "Cobaya"
        raise ReadError(
            option(given[0])
            + f" does not apply, since {program} wrote this chain and says what its columns are; "
            "leave it out, or read one file with " + option("format", "table")
        )
    # The user counts columns as the file has them, from the weight onwards.
    in_file = (run.weights, run.second, *run.columns.values())
    by_number = {f"col{i}": values for i, values in enumerate(in_file, 1) if values is not None}
    renumbered: dict[str, Any] = {}
    for field in VALUE_FIELDS:
        choice = str(getattr(options, field))
        if choice.isdecimal():
            renumbered[field] = f"col{choice}"
    return with_column_options(samples, replace(options, **renumbered), by_number)


def _has_whole_prior(samples: Samples) -> bool:
    """If every column that is taken as sampled has a prior or a range, none of them is derived."""
    return {*samples.prior.parameters, *samples.assumed_prior.parameters} == set(samples.sampled)


def _with_exported_prior(samples: Samples, run: _GetDistChain) -> Samples:
    """Flat priors for the parameters that have them, and then whatever ROOT.priors states."""
    not_flat = run.properties[NOT_FLAT].split()
    flat = [name for name in samples.sampled if name not in not_flat]
    samples = replace(samples, prior=flat_prior(run.ranges.limits, flat))
    file = existing(run.root, ".priors") if run.root else None
    if file and any(line.partition("#")[0].strip() for line in read_text(file).splitlines()):
        try:
            stated = read_prior_file(file, samples)
            prior = Prior(apply(samples.prior, stated.densities, samples.scope).densities, stated.extras)
        except InputError as error:
            # What could not be read may be a factor on any parameter.
            warning = "the exported prior was not used: " + error.message
            return with_notes(samples, warning=warning, prior=Prior(), assumed_prior=samples.prior)
        source = replace(samples.source, files=(*samples.source.files, str(file)))
        samples = replace(samples, prior=prior, source=noted(source, f"the prior was read from {file.name}"))
    return replace(samples, roles_known=samples.roles_known or _has_whole_prior(samples))
