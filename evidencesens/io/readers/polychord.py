"""PolyChord's own files, including those that it leaves under Cobaya and CosmoMC."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.columns import default_names
from evidencesens.io.files import existing, first_bytes, plain_name, read_text
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.cobaya_model import CobayaSideFiles, from_cobaya_columns, read_side_files
from evidencesens.io.readers.getdist_files import ParamNames
from evidencesens.io.readers.nested_points import (
    NestedPoints,
    nested_samples,
    points_with_births,
    weighted_points,
)
from evidencesens.io.text import to_number
from evidencesens.samples import SamplerEvidence, Samples

# CosmoMC's chi2_prior column is zero to within this if the run had no Gaussian priors.
MAX_NEGLIGIBLE_CHI2 = 0.01

_ENDINGS = (
    r"_(?:dead-birth|phys_live-birth|dead|phys_live|equal_weights|prior)\.txt"
    r"|\.(?:txt|stats|paramnames|ranges|prior_info|resume|properties\.ini|inputparams|maximum)"
)
# Cobaya keeps PolyChord's files in a folder whose name ends so. Its older releases used the second.
_COBAYA_FOLDERS = ("_polychord_raw", "raw_polychord_output")


def root_of(file: Path) -> Path | None:
    if file.name.endswith(".updated.yaml"):
        # Cobaya writes its own chain only at the end, so an unfinished run has nothing but PolyChord's files.
        name = file.name.removesuffix(".updated.yaml")
        root = file.parent / f"{name}{_COBAYA_FOLDERS[0]}" / name
        return root if existing(root, "_dead-birth.txt") else None
    if match := re.fullmatch(rf"(.+?)(?:{_ENDINGS})", plain_name(file), re.I):
        root = file.parent / match[1]
        stats = existing(root, ".stats")
        if existing(root, "_dead-birth.txt", ".prior_info") or (stats and b"log(Z)" in first_bytes(stats)):
            return root
    return None


def read(root: Path, options: ReadOptions, names: ParamNames | None = None) -> Samples:
    """A caller that knows the columns better than ROOT.paramnames does gives their `names`."""
    points = _read_points(root)
    if not (names or options.names or existing(root, ".paramnames")):
        names = _names_under_cobaya(root, points)
    stats = _text_of(root, ".stats")
    running = bool(re.search(r"(?m)^ *nlive: *[1-9]", stats))
    # The table of means lists the sampled parameters, and then any derived ones below a dashed line.
    sampled_means = stats.partition("Dim No.")[2].partition("-----")[0]
    samples = nested_samples(
        "polychord",
        root,
        points,
        options,
        n_sampled=sampled_means.count("+/-") or None,
        evidence=None if running else _evidence(stats, root, points),
        names=names,
        warnings=["PolyChord had not finished when it wrote these files"] if running else [],
    )
    if "logprior__0" in samples.columns:
        return _as_cobaya_run(samples, root)
    chi2_prior = samples.columns.get("chi2_prior", np.zeros(1))
    if _is_under_cobaya(root) or abs(chi2_prior).max() > MAX_NEGLIGIBLE_CHI2:
        reason = "the code that ran PolyChord adds priors to its likelihood; point at that code's own output"
        return replace(samples, log_likelihood=None, log_birth=None, no_likelihood_because=reason)
    return samples


def _text_of(root: Path, ending: str) -> str:
    file = existing(root, ending)
    return read_text(file) if file else ""


def _read_points(root: Path) -> NestedPoints:
    if dead := existing(root, "_dead-birth.txt"):
        return points_with_births(dead, existing(root, "_phys_live-birth.txt"))
    if weighted := existing(root, ".txt"):
        return weighted_points(weighted)
    if equal := existing(root, "_equal_weights.txt"):
        return weighted_points(equal, "independent")
    raise ReadError(f"{root}: PolyChord has written no {root.name}_dead-birth.txt or {root.name}.txt")


def _evidence(stats: str, root: Path, points: NestedPoints) -> SamplerEvidence | None:
    match = re.search(r"(?m)^ *log\(Z\) *= *(\S+) *\+/- *(\S+)", stats)
    if match is None or (log_z := to_number(match[1])) is None:
        return None
    n_from_prior = 0 if points.log_birth is None else int(np.isneginf(points.log_birth).sum())
    return SamplerEvidence(log_z, to_number(match[2]), "zero prior", log_usable_fraction(root, n_from_prior))


def log_usable_fraction(root: Path, n_kept: int = 0) -> float | None:
    """ln of the fraction of prior draws that were kept, from ROOT.prior_info, where "ndiscarded" counts all draws.

    Under MPI the busy workers add points beyond "nprior", so a count of the points themselves, `n_kept`, is better.
    """
    text = _text_of(root, ".prior_info")
    counts = {key: int(n) for key, n in re.findall(r"(nprior|ndiscarded) *= *(\d{1,15})", text)}
    n_kept, n_drawn = n_kept or counts.get("nprior", 0), counts.get("ndiscarded", 0)
    return math.log(n_kept / n_drawn) if 0 < n_kept <= n_drawn else None


def _is_under_cobaya(root: Path) -> bool:
    return root.absolute().parent.name.endswith(_COBAYA_FOLDERS)


def _cobaya_side_files(root: Path) -> CobayaSideFiles:
    return read_side_files(root.absolute().parent.parent / root.name)


def _names_under_cobaya(root: Path, points: NestedPoints) -> ParamNames | None:
    """Cobaya puts the sampled parameters first, and the terms of ln prior and ln L last."""
    if not _is_under_cobaya(root):
        return None
    side = _cobaya_side_files(root)
    model, width = side.model, len(points.parameters)
    terms = [f"logprior__{name}" for name in ("0", *model.external)]
    terms += [f"loglike__{name}" for name in model.likelihoods]
    derived = default_names(width - len(terms))[len(model.priors) :]
    names = [*model.priors, *derived, *terms]
    if not (side.complete and model.priors and len(set(names)) == len(names) == width):
        return None
    # If those columns are the terms, their sum differs from PolyChord's ln L by a constant, the ln prior volume.
    log_volume = (points.log_likelihood - sum(points.parameters[-len(terms) :]))[-100:]
    return ParamNames(names, {*derived, *terms}) if np.ptp(log_volume) < 1e-3 else None


def _as_cobaya_run(raw: Samples, root: Path) -> Samples:
    """Cobaya hands PolyChord ln L + ln prior + ln volume, and the true terms as derived parameters."""
    assert raw.log_likelihood is not None
    parameters, priors, chi2s = {}, {}, {}
    for name, values in raw.columns.items():
        if name.startswith("logprior__"):
            priors[f"minus{name}"] = -values
        elif name.startswith("loglike__"):
            chi2s["chi2" + name.removeprefix("loglike")] = -2 * values
        else:
            parameters[name] = values
    minus_log_prior = sum(priors.values(), np.zeros(raw.n_rows))
    chi2 = sum(chi2s.values(), np.zeros(raw.n_rows))
    table = {
        "weight": np.exp(raw.log_weights - raw.log_weights.max()),
        "minuslogpost": minus_log_prior + chi2 / 2,
        **parameters,
        "minuslogprior": minus_log_prior,
        **priors,
        "chi2": chi2,
        **chi2s,
    }
    side = _cobaya_side_files(root)
    source = replace(raw.source, details={**raw.source.details, **side.details})
    samples = from_cobaya_columns(table, side.model, raw.sampled, raw.kind, None, source)
    samples = replace(samples, log_weights=raw.log_weights, sampler_evidence=raw.sampler_evidence)
    # The birth contours are contours of the true ln L only where the prior is flat.
    if np.allclose(raw.log_likelihood, -chi2 / 2, rtol=1e-12, atol=1e-9):
        return replace(samples, log_birth=raw.log_birth, log_likelihood=raw.log_likelihood)
    return samples
