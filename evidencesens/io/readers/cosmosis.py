"""CosmoSIS's text output, from any of its samplers that draw from a posterior."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io.columns import log_of_weights, named
from evidencesens.io.files import existing, matching, opening, plain_name
from evidencesens.io.numbers import checked_log_weights
from evidencesens.io.options import ReadOptions
from evidencesens.io.readers.cosmosis_ini import embedded, stated_prior, varied
from evidencesens.io.remarks import told
from evidencesens.io.row_order import ordered
from evidencesens.io.stated import likelihood_from, with_stated
from evidencesens.io.text import Table, read_table
from evidencesens.io.text_fields import to_number
from evidencesens.io.text_head import read_head
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("metropolis", "pymc"), "mcmc"),
    **dict.fromkeys(("emcee", "zeus", "kombine"), "ensemble"),
    **dict.fromkeys(("multinest", "polychord", "dynesty"), "nested"),
    **dict.fromkeys(("nautilus", "pocomc", "poco", "pmc", "apriori"), "independent"),
}
_NO_POSTERIOR = (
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
_OUTPUTS = r"(old_)?(prior|like|post|weight|log_weight)|component"


def root_of(file: Path) -> Path | None:
    start = opening(file)
    if not re.search(
        rb'(?im)^[^\w\n]*\w+--[^\n]*[\s,;"](post|like)\b|^[^\w\n]*#sampler=\w+[\s,;"]+#n_varied=', start
    ):
        return None
    # Parallel Metropolis chains are numbered files. Other numbered files are separate runs.
    match = re.fullmatch(r"(.+)_\d+\.txt", plain_name(file))
    if match and re.search(rb"#sampler=(metropolis|pymc)\b", start):
        root = file.with_name(match[1])
        if not existing(root) and _setup(file) == _setup(_numbered(root)[0]):
            return root
    return file


def _numbered(root: Path) -> list[Path]:
    return matching(root.parent, re.escape(root.name) + r"_\d+\.txt")


def _setup(file: Path) -> list[dict[str, str]]:
    preamble = read_head(file).preamble
    return [embedded(preamble, which) for which in ("PARAMS", "VALUES", "PRIORS")]


def _files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    files = _numbered(root)
    first = _setup(files[0])
    return [file for file in files if _setup(file) == first]


def read(root: Path, options: ReadOptions) -> Samples:
    table = read_table(*_files(root))
    names = table.head.header(lambda names: "--" in names[0] and "=" not in names[0]) or []
    if len(names) != len(table.columns):
        raise ReadError(
            f"{table.head.path}: has {len(table.columns)} columns, but {len(names)} names in its header"
        )
    comments = [text for file, _, text in table.comments if file == 0]
    keys = (re.match(r"(\w+)=([^#]*)", text.strip()) for text in comments)
    metadata = {match[1].lower(): match[2].strip() for match in keys if match}
    sampler = metadata.get("sampler", "").lower()
    if sampler in _NO_POSTERIOR:
        raise ReadError(
            f"{root}: is the output of CosmoSIS's {sampler} sampler, which draws no posterior samples"
        )
    walkers = int(_count(metadata.get("walkers"))) if _KINDS.get(sampler) == "ensemble" else 0
    table = _final_rows(table, sampler, walkers, names[-1].lower() == "weight")

    outputs: dict[str, list[Floats]] = {}  # importance sampling repeats some names: the last is its own
    parameters = []
    for name, x in zip(names, table.columns, strict=True):
        if re.fullmatch(_OUTPUTS, name.lower()):
            outputs.setdefault(name.lower(), []).append(x)
        else:
            parameters.append((name, x))
    columns = named([name for name, _ in parameters], [x for _, x in parameters], str(root))
    limits = varied(comments)
    sampled = _sampled(list(columns), limits, _count(metadata.get("n_varied")))
    prior, warnings = stated_prior(comments, sampled)
    if _KINDS.get(sampler) == "nested" and "log_z" not in metadata:
        warnings.append("the file has no final ln Z, so the run may not have finished")
    values = _log_values(outputs, prior, sampled, columns, sampler, metadata)
    pipeline = embedded(comments, "PARAMS")
    likelihoods = pipeline.get("pipeline--likelihoods", "").split()
    details = {"sampler": sampler, "likelihoods": ",".join(sorted(likelihoods))}
    n_rows = len(table.columns[0])
    samples = Samples(
        columns=columns,
        sampled=sampled,
        log_weights=_log_weights(outputs, sampler, values, str(root), n_rows),
        kind=_KINDS.get(sampler, "mcmc"),
        source=Source(
            "cosmosis",
            str(root),
            tuple(map(str, table.files)),
            table.notes,
            tuple(warnings),
            {key: text for key, text in details.items() if text},
        ),
        chain=np.arange(n_rows) % walkers if walkers else table.chain,
        prior=prior,
        sampler_evidence=_evidence(metadata, sampler),
        missing=tuple(name for name in limits if name not in map(str.lower, columns)),
        **values,
    )
    if sampler == "multinest" and metadata.get("ins", "").lower() in ("t", "true"):
        samples = _with_ordinary_evidence(samples, _count(metadata.get("live_points")))
    samples = with_stated(samples, options, {name: arrays[-1] for name, arrays in outputs.items()})
    known = sampler in _KINDS and (samples.kind != "ensemble" or walkers)
    return samples if known else ordered(samples)


def _count(text: str | None) -> int:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else 0


def _sampled(names: list[str], limits: dict[str, tuple[float, float]], n_varied: int) -> tuple[str, ...]:
    """The first n_varied columns, unless some were cut from the file. Derived names are in upper case."""
    lower = [name for name in names if "--" in name and (name == name.lower() or name.lower() in limits)]
    listed = [name for name in names if name.lower() in limits]
    first = names[:n_varied]
    whole = len(first) == n_varied > 0 and {name.lower() for name in first} >= set(limits)
    return tuple(first if whole else listed or lower)


def _final_rows(table: Table, sampler: str, walkers: int, weighted: bool) -> Table:
    """Nested samplers once appended each interim posterior; an ensemble may be stopped within a step."""
    n_rows = len(table.columns[0])
    start, end, note = 0, n_rows, ""
    counts = [
        (row, _count(text.strip()[8:])) for _, row, text in table.comments if text.startswith("nsample=")
    ]
    if counts and _KINDS.get(sampler) in ("nested", "independent") and sampler != "apriori" and counts[-1][1]:
        end = counts[-1][0] or n_rows
        start, note = max(end - counts[-1][1], 0), "only the sampler's final set of rows is read"
    elif weighted and n_rows and sampler in ("multinest", "polychord"):
        start, end = _last_whole_set(table.columns[-1])
        note = "only the sampler's last whole set of rows is read"
    elif walkers:
        end, note = n_rows - n_rows % walkers, "the last step, which not all walkers finished, was left out"
    if end - start == n_rows:
        return table
    columns = [values[start:end] for values in table.columns]
    return replace(
        table, columns=columns, files=table.files[:1], lengths=(end - start,), notes=(*table.notes, note)
    )


def _last_whole_set(weights: Floats) -> tuple[int, int]:
    """With no footer to count them, the sets show in their weights, which sum to 1 in each."""
    total = np.cumsum(weights)
    sets = np.floor(total[-1] + 1e-6)
    ends = np.searchsorted(total, np.array([sets - 1, sets]) - 1e-6) + 1
    if (
        not 2 <= sets < len(weights)
        or ends[1] > len(weights)
        or np.abs(total[ends - 1] - [sets - 1, sets]).max() > 1e-6
    ):
        return 0, len(weights)
    # Weights that are counts, or all alike, reach whole numbers by chance.
    sloping = weights[ends[0]] < 1e-3 * weights[ends[0] : ends[1]].max()
    return (int(ends[0]), int(ends[1])) if sloping else (0, len(weights))


def _log_values(
    outputs: dict[str, list[Floats]],
    prior: Prior,
    sampled: tuple[str, ...],
    columns: dict[str, Floats],
    sampler: str,
    metadata: dict[str, str],
) -> dict[str, Any]:
    """ln L, ln prior and ln posterior, as fields of Samples."""
    like, post, log_prior = (outputs.get(name, [None])[-1] for name in ("like", "post", "prior"))
    whole = len(prior.densities) == len(sampled)
    if sampler == "importance":
        # Its other columns are the old chain's. Before it wrote a prior of its own, the header states it.
        like = None
        if len(outputs.get("prior", ())) < 2 and "old_prior" not in outputs:
            log_prior = prior.log_density(columns) if whole and log_prior is not None else None
        if metadata.get("add_to_likelihood", "").lower() in ("t", "true"):
            reason = "add_to_likelihood puts two pipelines' priors in the post column"
            return {"log_posterior": post, "no_likelihood_because": reason}
    with np.errstate(invalid="ignore"):
        if post is not None and log_prior is not None:
            like = likelihood_from(post, log_prior) if like is None else like
            normalised = not whole or _agree(prior.log_density(columns), log_prior)
            return {
                "log_likelihood": like,
                "log_prior": log_prior,
                "log_posterior": post,
                "log_prior_normalised": normalised,
            }
        if post is not None and like is not None:
            return {"log_likelihood": like, "log_posterior": post}
    # Releases before 1.6 wrote one column, with or without the prior and its constants.
    name, only = ("post", post) if post is not None else ("like", like)
    if sampler == "polychord" and only is not None:  # named post, but PolyChord was only ever given ln L
        return {"log_likelihood": only}
    flat = whole and all(isinstance(prior.without_extras.marginal(name), Uniform) for name in sampled)
    reason = (
        f"this old CosmoSIS output has only a {name} column, which may include the prior; "
        f"if it does not, add --log-likelihood {name}"
    )
    return {
        "log_posterior": only if flat or _KINDS.get(sampler) != "nested" else None,
        "no_likelihood_because": reason,
    }


def _agree(stated: Floats, stored: Floats) -> bool:
    finite = np.isfinite(stored)
    return bool(np.allclose(stated[finite], stored[finite], rtol=1e-4, atol=1e-2))


def _log_weights(
    outputs: dict[str, list[Floats]], sampler: str, values: dict[str, Any], what: str, n_rows: int
) -> Floats:
    """Importance sampling writes only its own factor, which multiplies the weights carried over."""
    if sampler == "apriori" and values.get("log_likelihood") is not None:
        return checked_log_weights(np.nan_to_num(values["log_likelihood"], nan=-np.inf, neginf=-np.inf), what)
    linear = outputs.get("old_weight") or outputs.get("weight", [])
    logs = [*outputs.get("old_log_weight", ()), *outputs.get("log_weight", ())]
    if sampler != "importance" and "old_post" not in outputs and linear:
        logs = []  # the same weights, twice
    elif not logs and "old_post" in outputs and "post" in outputs:
        logs = [outputs["post"][-1] - outputs["old_post"][-1]]
    with np.errstate(invalid="ignore"):
        total = sum([*(log_of_weights(weights, what) for weights in linear[:1]), *logs], np.zeros(n_rows))
    # A row at which both pipelines failed has the log weight -inf - (-inf).
    failed = np.isneginf(outputs["post"][-1]) if "post" in outputs else False
    return checked_log_weights(np.where(failed, -np.inf, total), what)


def _evidence(metadata: dict[str, str], sampler: str) -> SamplerEvidence | None:
    log_z = to_number(metadata.get("log_z", ""))
    if log_z is None or not np.isfinite(log_z) or sampler == "importance":
        return None
    error = to_number(metadata.get("log_z_error", ""))
    return SamplerEvidence(
        log_z, error, "zero prior" if sampler in ("multinest", "polychord") else "zero likelihood"
    )


def _with_ordinary_evidence(samples: Samples, live: int) -> Samples:
    """MultiNest's stated ln Z is importance-sampled. Its ordinary one shows in the weights, L dX / Z."""
    stated, dead = samples.sampler_evidence, samples.n_rows - live
    if stated is None or samples.log_likelihood is None or not 0 < live < dead:
        return samples
    rows = np.flatnonzero(samples.log_weights[:dead] > -30)
    implied = (
        samples.log_likelihood[rows]
        - (rows + 1) / live
        + np.log(np.sinh(1 / live))
        - samples.log_weights[rows]
    )
    if len(rows) < 2 or not np.ptp(implied) < 1e-3:  # several modes, or rows were removed
        return samples
    text = (
        f"MultiNest's own two estimates of ln Z are {stated.log_z:.2f} (importance nested sampling, the one in "
        f"the file) and {implied[0]:.2f} (ordinary, from the weights)"
    )
    if abs(implied[0] - stated.log_z) > 5 * (stated.error or 0.2):
        return told(samples, warning=f"{text}: they disagree")
    return told(samples, text)
