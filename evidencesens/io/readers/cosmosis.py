"""CosmoSIS's text output, from any of its samplers that draw from a posterior.

The comments of a chain hold "key=value" metadata, and copies of the run's three ini files, which state its prior.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError, SpecError
from evidencesens.io.columns import checked_log_weights, likelihood_from, log_of_weights, named
from evidencesens.io.files import existing, first_bytes, matching, plain_name
from evidencesens.io.notes import with_notes, without_blanks
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.readers.getdist_files import flat_prior
from evidencesens.io.reweighted_ranges import within_sampled_ranges
from evidencesens.io.row_order import with_row_order
from evidencesens.io.text import TextTable, read_head, read_table, to_number
from evidencesens.messages import option
from evidencesens.priors.compound import truncated
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, Gamma, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Convention, Kind, SamplerEvidence, Samples, Source

# The weights of one set of rows sum to 1 to within this.
WEIGHT_SUM_TOLERANCE = 1e-6
# MultiNest's two estimates of ln Z disagree if they are this many errors apart. The error is this if none is stated.
MAX_EVIDENCE_SIGMAS, DEFAULT_EVIDENCE_ERROR = 5, 0.2

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("metropolis", "pymc"), "mcmc"),
    **dict.fromkeys(("emcee", "zeus", "kombine"), "ensemble"),
    **dict.fromkeys(("multinest", "polychord", "dynesty"), "nested"),
    **dict.fromkeys(("nautilus", "pocomc", "poco", "pmc", "apriori"), "independent"),
}
_SAMPLERS_WITHOUT_POSTERIOR = (
    "test",
    "grid",
    "snake",
    "star",
    "list",
    "maxlike",
    "gridmax",
    "minuit",
    "fisher",
    "abc",
    "pmaxlike",
    "latin_hypercube",
    "latinhypercube",
)
# A file starts with its header of section--name columns, or else with the sampler's metadata.
_SIGNATURE = rb'(?im)^[^\w\n]*\w+--[^\n]*[\s,;"](post|like)\b|^[^\w\n]*#sampler=\w+[\s,;"]+#n_varied='
_OUTPUT_NAME = r"(old_)?(prior|like|post|weight|log_weight)|component"

# The sampler's own columns by name. Importance sampling repeats some names, and the last of each is its own.
_Outputs = dict[str, list[Floats]]


def root_of(file: Path) -> Path | None:
    start = first_bytes(file)
    if not re.search(_SIGNATURE, start):
        return None
    # Parallel Metropolis chains are numbered files. Other numbered files are separate runs.
    match = re.fullmatch(r"(.+)_\d+\.txt", plain_name(file))
    if match and re.search(rb"#sampler=(metropolis|pymc)\b", start):
        root = file.with_name(match[1])
        if not existing(root) and _ini_files(file) == _ini_files(_numbered_files(root)[0]):
            return root
    return file


def _numbered_files(root: Path) -> list[Path]:
    return matching(root.parent, re.escape(root.name) + r"_\d+\.txt")


def _chain_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    files = _numbered_files(root)
    first = _ini_files(files[0])
    return [file for file in files if _ini_files(file) == first]


def read(root: Path, options: ReadOptions) -> Samples:
    table = read_table(*_chain_files(root))
    names = table.head.header(lambda names: "--" in names[0] and "=" not in names[0]) or []
    table.head.require_names(names)
    comments = table.first_file_comments
    metadata = _metadata(comments)
    sampler = metadata.get("sampler", "").lower()
    if sampler in _SAMPLERS_WITHOUT_POSTERIOR:
        raise ReadError(
            f"{root}: is the output of CosmoSIS's {sampler} sampler, which draws no posterior samples"
        )
    kind = _KINDS.get(sampler)
    walkers = _count(metadata.get("walkers")) if kind == "ensemble" else 0
    table = _final_rows(table, sampler, walkers, weighted=names[-1].lower() == "weight")
    columns, outputs = _parameters_and_outputs(names, table.columns, str(root))
    if kind == "nested" and not any(name.endswith("weight") for name in outputs):
        raise ReadError(
            f"{root}: has no column called weight, without which the rows of {sampler} are no posterior"
        )

    limits = _varied_limits(comments)
    n_varied = _count(metadata.get("n_varied"))
    sampled = _sampled_names(list(columns), limits, n_varied)
    prior, warnings = _stated_prior(comments, sampled)
    if kind == "nested" and "log_z" not in metadata:
        warnings.append("the file has no final ln Z, so the run may not have finished")
    values = _log_values(outputs, prior, sampled, columns, sampler, metadata)
    likelihoods = _ini_entries(comments, "PARAMS").get("pipeline--likelihoods", "").split()
    details = without_blanks({"sampler": sampler, "likelihoods": ",".join(sorted(likelihoods))})
    # The option --only fixes parameters that still have a range in the header.
    present = {name.lower() for name in columns}
    missing = () if len(sampled) == n_varied else tuple(name for name in limits if name not in present)
    # A header that lacks the priors file still gives the ranges.
    ranges = {name: limits[name.lower()] for name in sampled if name.lower() in limits}
    samples = Samples(
        columns=columns,
        sampled=sampled,
        log_weights=_log_weights(outputs, sampler, values.log_likelihood, str(root), table.n_rows),
        kind=kind or "mcmc",
        source=Source(
            "cosmosis", str(root), tuple(map(str, table.files)), table.notes, tuple(warnings), details
        ),
        chain=np.arange(table.n_rows) % walkers if walkers else table.chain,
        log_likelihood=values.log_likelihood,
        log_prior=values.log_prior,
        log_posterior=values.log_posterior,
        log_prior_normalised=values.log_prior_normalised,
        prior=prior,
        sampler_evidence=_evidence(metadata, sampler),
        missing=missing,
        assumed_prior=flat_prior(ranges, sampled) if _lacks_priors_file(comments) else Prior(),
        no_likelihood_because=values.no_likelihood_because,
    )
    if sampler == "importance":
        samples = _with_prior_of_reweighted_rows(samples, outputs, metadata, root)
    if sampler == "multinest" and _is_true(metadata.get("ins", "")):
        samples = _noting_ordinary_evidence(samples, _count(metadata.get("live_points")))
    samples = with_column_options(samples, options, {name: arrays[-1] for name, arrays in outputs.items()})
    if kind is None or (kind == "ensemble" and not walkers):
        return with_row_order(samples)
    return samples


# The comments


def _metadata(comments: Sequence[str]) -> dict[str, str]:
    metadata = {}
    for comment in comments:
        if match := re.match(r"(\w+)=([^#]*)", comment.strip()):
            metadata[match[1].lower()] = match[2].strip()
    return metadata


def _count(text: str | None) -> int:
    """A whole number of the metadata, or 0 if it is absent or is something else."""
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else 0


def _is_true(text: str) -> bool:
    return text.lower() in ("t", "true")


def _ini_files(file: Path) -> list[dict[str, str]]:
    preamble = read_head(file).preamble
    return [_ini_entries(preamble, which) for which in ("PARAMS", "VALUES", "PRIORS")]


def _ini_entries(comments: Sequence[str], which: str) -> dict[str, str]:
    """The entries of the PARAMS, VALUES or PRIORS file, by "section--name" in lower case."""
    entries, section, inside = {}, "", False
    for comment in comments:
        line = re.sub(r"\s[;#].*", "", comment.lstrip("#").strip())
        if line.upper().endswith(f"_OF_{which}_INI"):
            inside = line.upper().startswith("START")
        elif inside and line.startswith("["):
            section = line.strip("[] ")
        elif inside and (match := re.fullmatch(r"([^=:;#]+)[=:](.*)", line)):
            entries[f"{section}--{match[1].strip()}".lower()] = match[2].strip()
    return entries


def _varied_limits(comments: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The limits of each parameter whose value is "min max" or "min start max"."""
    limits = {}
    for name, text in _ini_entries(comments, "VALUES").items():
        fields = text.split()
        if len(fields) in (2, 3):
            lo, hi = to_number(fields[0]), to_number(fields[-1])
            if lo is not None and hi is not None and lo < hi:
                limits[name] = lo, hi
    return limits


def _lacks_priors_file(comments: Sequence[str]) -> bool:
    used_priors_file = _ini_entries(comments, "PARAMS").get("pipeline--priors")
    return bool(used_priors_file) and "START_OF_PRIORS" not in "".join(comments)


def _stated_prior(comments: Sequence[str], sampled: Sequence[str]) -> tuple[Prior, list[str]]:
    """The prior, with each density cut to its parameter's range, and warnings about those that are not known."""
    limits, statements = _varied_limits(comments), _ini_entries(comments, "PRIORS")
    if limits and _lacks_priors_file(comments):
        warning = "the run used a priors file that its header does not hold; give the priors with "
        return Prior(), [warning + option("prior")]
    densities, warnings = [], []
    for name in sampled:
        key = name.lower()
        if key in limits:
            try:
                densities.append(Univariate(name, truncated(_family(statements.get(key)), *limits[key])))
            except SpecError:
                warnings.append(
                    f"the prior of {name} is {statements[key][:60]!r}; give it with " + option("prior")
                )
    return Prior(tuple(densities)), warnings


def _family(statement: str | None) -> Family:
    """The family that a line of the priors file names. CosmoSIS goes by the first three letters."""
    if not statement:
        return Uniform(-math.inf, math.inf)
    word, *fields = statement.lower().split()
    match word[:3], [to_number(field) for field in fields]:
        case "uni", [float(lo), float(hi)]:
            return Uniform(lo, hi)
        case "gau" | "nor", [float(mean), float(sd)]:
            return Normal(mean, sd)
        case "exp", [float(mean)]:
            return Gamma(1, mean)
        case "one", [float(lo), float(hi)] if math.isfinite(hi):
            return PowerLaw(-1, lo, hi)
    raise SpecError(f"{statement} is not a prior that can be read from the chain")


def _evidence(metadata: dict[str, str], sampler: str) -> SamplerEvidence | None:
    log_z = to_number(metadata.get("log_z", ""))
    # The ln Z in the output of importance sampling is that of the old chain.
    if log_z is None or not np.isfinite(log_z) or sampler == "importance":
        return None
    convention: Convention = "zero prior" if sampler in ("multinest", "polychord") else "zero likelihood"
    return SamplerEvidence(log_z, to_number(metadata.get("log_z_error", "")), convention)


# The rows


def _final_rows(table: TextTable, sampler: str, walkers: int, weighted: bool) -> TextTable:
    """Older nested samplers append each interim posterior, and an ensemble may be stopped within a step."""
    n_rows = table.n_rows
    start, end, note = 0, n_rows, ""
    footers = [comment for comment in table.comments if comment.text.startswith("nsample=")]
    n_final = _count(footers[-1].text.strip().removeprefix("nsample=")) if footers else 0
    if n_final and _KINDS.get(sampler) in ("nested", "independent") and sampler != "apriori":
        end = footers[-1].row or n_rows
        start = max(end - n_final, 0)
        note = "only the sampler's final set of rows is read"
    elif weighted and n_rows and sampler in ("multinest", "polychord"):
        start, end = _last_whole_set(table.columns[-1])
        note = "only the sampler's last whole set of rows is read"
    elif walkers:
        end = n_rows - n_rows % walkers
        note = "the last step, which not all walkers finished, was left out"
    if end - start == n_rows:
        return table
    columns = [values[start:end] for values in table.columns]
    return replace(
        table, columns=columns, files=table.files[:1], lengths=(end - start,), notes=(*table.notes, note)
    )


def _last_whole_set(weights: Floats) -> tuple[int, int]:
    """Where the last set of rows starts and ends. With no footer, the sets show as runs of weights that sum to 1."""
    all_rows = 0, len(weights)
    total = np.cumsum(weights)
    n_sets = np.floor(total[-1] + WEIGHT_SUM_TOLERANCE)
    if not 2 <= n_sets < len(weights):
        return all_rows
    sums = np.array([n_sets - 1, n_sets])
    ends = np.searchsorted(total, sums - WEIGHT_SUM_TOLERANCE) + 1
    start, end = int(ends[0]), int(ends[1])
    if end > len(weights) or np.abs(total[ends - 1] - sums).max() > WEIGHT_SUM_TOLERANCE:
        return all_rows
    # Weights that are counts, or all alike, reach whole numbers by chance. A nested run starts with tiny ones.
    starts_small = weights[start] < 1e-3 * weights[start:end].max()
    return (start, end) if starts_small else all_rows


# The columns


def _parameters_and_outputs(names: list[str], columns: list[Floats], where: str) -> tuple[Columns, _Outputs]:
    outputs: _Outputs = {}
    parameter_names, parameters = [], []
    for name, values in zip(names, columns, strict=True):
        if re.fullmatch(_OUTPUT_NAME, name.lower()):
            outputs.setdefault(name.lower(), []).append(values)
        else:
            parameter_names.append(name)
            parameters.append(values)
    return named(parameter_names, parameters, where), outputs


def _sampled_names(
    names: list[str], limits: dict[str, tuple[float, float]], n_varied: int
) -> tuple[str, ...]:
    """The first `n_varied` columns, unless some were cut from the file."""
    first = names[:n_varied]
    covers_limits, all_have_limits = (
        {name.lower() for name in first} >= set(limits),
        set(first) <= set(limits),
    )
    if len(first) == n_varied > 0 and (covers_limits or all_have_limits):
        return tuple(first)
    if with_limits := [name for name in names if name.lower() in limits]:
        return tuple(with_limits)
    # CosmoSIS writes derived parameters in upper case.
    return tuple(name for name in names if "--" in name and name == name.lower())


@dataclass(frozen=True, eq=False)
class _LogValues:
    """The fields of `Samples` that come from the like, prior and post columns."""

    log_likelihood: Floats | None = None
    log_prior: Floats | None = None
    log_posterior: Floats | None = None
    log_prior_normalised: bool = False
    no_likelihood_because: str = ""


def _log_values(
    outputs: _Outputs,
    prior: Prior,
    sampled: tuple[str, ...],
    columns: Columns,
    sampler: str,
    metadata: dict[str, str],
) -> _LogValues:
    like, post, log_prior = (
        outputs[name][-1] if name in outputs else None for name in ("like", "post", "prior")
    )
    prior_is_known = len(prior.densities) == len(sampled)
    if sampler == "importance":
        # Only post is sure to be the new pipeline's. Where a release wrote no new prior, the header states it.
        like = None
        if log_prior is not None and len(outputs["prior"]) == 1 and "old_prior" not in outputs:
            log_prior = prior.log_density(columns) if prior_is_known else None
        if _is_true(metadata.get("add_to_likelihood", "")):
            reason = "add_to_likelihood puts two pipelines' priors in the post column"
            return _LogValues(log_posterior=post, no_likelihood_because=reason)
    if post is not None and log_prior is not None:
        if like is None:
            like = likelihood_from(post, log_prior)
        normalised = not prior_is_known or _gives_stored_values(prior, columns, log_prior)
        return _LogValues(like, log_prior, post, normalised)
    if post is not None and like is not None:
        return _LogValues(log_likelihood=like, log_posterior=post)

    # Releases before 1.6 wrote one column, with or without the prior and its constants.
    name, values = ("post", post) if post is not None else ("like", like)
    if (
        sampler == "polychord" and values is not None
    ):  # It is called post, but PolyChord was only ever given ln L.
        return _LogValues(log_likelihood=values)
    is_flat = prior_is_known and all(
        isinstance(density.column_family, Uniform) for density in prior.densities
    )
    if _KINDS.get(sampler) == "nested" and not is_flat:
        values = None  # A nested sampler may have stored ln L, which is ln posterior only under a flat prior.
    reason = (
        f"this old CosmoSIS output has only a {name} column, which may include the prior; if it does not, add "
        + option("log_likelihood", name)
    )
    return _LogValues(log_posterior=values, no_likelihood_because=reason)


def _gives_stored_values(prior: Prior, columns: Columns, stored: Floats) -> bool:
    finite = np.isfinite(stored)
    with np.errstate(invalid="ignore"):
        return bool(np.allclose(prior.log_density(columns)[finite], stored[finite], rtol=1e-4, atol=1e-2))


def _log_weights(
    outputs: _Outputs, sampler: str, log_likelihood: Floats | None, where: str, n_rows: int
) -> Floats:
    if sampler == "apriori" and log_likelihood is not None:  # Its rows are draws from the prior.
        return checked_log_weights(np.nan_to_num(log_likelihood, nan=-np.inf, neginf=-np.inf), where)
    # Importance sampling writes only its own factor, which multiplies the weights that it carries over.
    weights = outputs.get("old_weight") or outputs.get("weight", [])
    log_factors = [*outputs.get("old_log_weight", ()), *outputs.get("log_weight", ())]
    if weights and sampler != "importance" and "old_post" not in outputs:
        log_factors = []  # Any other sampler that writes both writes the same weights twice.
    elif not log_factors and "old_post" in outputs and "post" in outputs:
        log_factors = [outputs["post"][-1] - outputs["old_post"][-1]]
    total = log_of_weights(weights[0], where) if weights else np.zeros(n_rows)
    with np.errstate(invalid="ignore"):
        total = sum(log_factors, total)
    if "post" in outputs:  # A row at which both pipelines failed has the log weight -inf - (-inf).
        total = np.where(np.isneginf(outputs["post"][-1]), -np.inf, total)
    return checked_log_weights(total, where)


def _with_prior_of_reweighted_rows(
    samples: Samples, outputs: _Outputs, metadata: dict[str, str], file: Path
) -> Samples:
    """The header of importance sampling states the new pipeline's prior, which the rows need not follow."""
    priors = [*outputs.get("old_prior", ()), *outputs.get("prior", ())]
    old_log_prior = priors[-2] if len(priors) > 1 else None
    if _is_true(metadata.get("add_to_likelihood", "")):
        finite = [] if old_log_prior is None else old_log_prior[np.isfinite(old_log_prior)]
        if not len(finite) or np.ptp(finite):
            warning = (
                "add_to_likelihood multiplies the header's prior by the old chain's; give their product with "
            )
            return with_notes(samples, warning=warning + option("prior"), prior=Prior())
    # The old chain is looked for only in this file's own folder, whatever path the header gives.
    beside = matching(file.parent, re.escape(Path(metadata.get("input", "")).name))
    parent_prior = None
    if beside and re.search(_SIGNATURE, first_bytes(beside[0])):
        parent_prior, _ = _stated_prior(read_head(beside[0]).preamble, samples.sampled)
    return within_sampled_ranges(samples, old_log_prior, parent_prior)


def _noting_ordinary_evidence(samples: Samples, n_live: int) -> Samples:
    """MultiNest's stated ln Z is importance-sampled, and its ordinary one shows in the weights.

    Dead point i has the weight L dX / Z with dX = exp(-i / n_live) sinh(1 / n_live), so each gives ln Z.
    """
    stated, n_dead = samples.sampler_evidence, samples.n_rows - n_live
    if stated is None or samples.log_likelihood is None or not 0 < n_live < n_dead:
        return samples
    rows = np.flatnonzero(samples.log_weights[:n_dead] > -30)  # Smaller weights may have lost their digits.
    log_z = (
        samples.log_likelihood[rows]
        - (rows + 1) / n_live
        + np.log(np.sinh(1 / n_live))
        - samples.log_weights[rows]
    )
    if len(rows) < 2 or not np.ptp(log_z) < 1e-3:  # The run had several modes, or rows were removed.
        return samples
    text = (
        f"MultiNest's own two estimates of ln Z are {stated.log_z:.2f} (importance nested sampling, the one in "
        f"the file) and {log_z[0]:.2f} (ordinary, from the weights)"
    )
    if abs(log_z[0] - stated.log_z) > MAX_EVIDENCE_SIGMAS * (stated.error or DEFAULT_EVIDENCE_ERROR):
        return with_notes(samples, warning=f"{text}: they disagree")
    return with_notes(samples, text)
