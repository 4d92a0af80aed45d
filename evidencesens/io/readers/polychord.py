"""PolyChord's own files, including those that it leaves under Cobaya and CosmoMC."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.columns import default_names
from evidencesens.io.files import existing, opening, plain_name
from evidencesens.io.options import ReadOptions
from evidencesens.io.readers.cobaya_columns import from_columns
from evidencesens.io.readers.cobaya_files import Companions, read_companions
from evidencesens.io.readers.getdist_files import ParamNames
from evidencesens.io.readers.nested_points import (
    NestedPoints,
    nested_samples,
    points_with_births,
    weighted_points,
)
from evidencesens.io.readers.polychord_files import read_stats
from evidencesens.samples import Samples

_PARTS = (
    r"_(?:dead-birth|phys_live-birth|dead|phys_live|equal_weights|prior)\.txt"
    r"|\.(?:txt|stats|paramnames|ranges|prior_info|resume|properties\.ini|inputparams|maximum)"
)
_UNDER_COBAYA = (
    "_polychord_raw",
    "raw_polychord_output",
)  # the end of the folder's name, now and in old releases


def root_of(file: Path) -> Path | None:
    if (
        name := file.name.removesuffix(".updated.yaml")
    ) != file.name:  # Cobaya writes its chain only at the end
        root = file.parent / f"{name}{_UNDER_COBAYA[0]}" / name
        return root if existing(root, "_dead-birth.txt") else None
    if match := re.fullmatch(rf"(.+?)(?:{_PARTS})", plain_name(file), re.I):
        root = file.parent / match[1]
        stats = existing(root, ".stats")
        if existing(root, "_dead-birth.txt", ".prior_info") or (stats and b"log(Z)" in opening(stats)):
            return root
    return None


def _points(root: Path) -> NestedPoints:
    if dead := existing(root, "_dead-birth.txt"):
        return points_with_births(dead, existing(root, "_phys_live-birth.txt"))
    if weighted := existing(root, ".txt"):
        return weighted_points(weighted)
    if equal := existing(root, "_equal_weights.txt"):
        return weighted_points(equal, "independent")
    raise ReadError(f"{root}: PolyChord has written no {root.name}_dead-birth.txt or {root.name}.txt")


def read(root: Path, options: ReadOptions, names: ParamNames | None = None) -> Samples:
    points = _points(root)
    if not (names or options.names or existing(root, ".paramnames")):
        names = _cobayas_names(root, points)
    stats = read_stats(root, 0 if points.log_birth is None else int(np.isneginf(points.log_birth).sum()))
    samples = nested_samples(
        "polychord",
        root,
        points,
        options,
        n_sampled=stats.n_sampled,
        evidence=stats.evidence,
        names=names,
        warnings=["PolyChord had not finished when it wrote these files"] if stats.running else [],
    )
    if "logprior__0" in samples.columns:
        return _under_cobaya(samples, root)
    priors = samples.columns.get("chi2_prior", np.zeros(1))
    if root.absolute().parent.name.endswith(_UNDER_COBAYA) or abs(priors).max() > 0.01:
        reason = "the code that ran PolyChord adds priors to its likelihood; point at that code's own output"
        return replace(samples, log_likelihood=None, log_birth=None, no_likelihood_because=reason)
    return samples


def _cobayas_names(root: Path, points: NestedPoints) -> ParamNames | None:
    """The sampled parameters come first, and the terms of ln prior and ln L last."""
    if not root.absolute().parent.name.endswith(_UNDER_COBAYA):
        return None
    companions = _companions(root)
    model, width = companions.model, len(points.parameters)
    terms = [f"logprior__{name}" for name in ("0", *model.external)]
    terms += [f"loglike__{name}" for name in model.likelihoods]
    others = default_names(width - len(terms))[len(model.priors) :]
    names = [*model.priors, *others, *terms]
    if not (companions.complete and model.priors and len(set(names)) == len(names) == width):
        return None
    log_volume = (points.log_likelihood - sum(points.parameters[-len(terms) :]))[-100:]
    return ParamNames(names, {*others, *terms}) if np.ptp(log_volume) < 1e-3 else None


def _companions(root: Path) -> Companions:
    return read_companions(root.absolute().parent.parent / root.name)


def _under_cobaya(raw: Samples, root: Path) -> Samples:
    """Cobaya hands PolyChord ln L + ln prior + ln volume, and the true terms as derived parameters."""
    assert raw.log_likelihood is not None
    priors = {f"minus{name}": -x for name, x in raw.columns.items() if name.startswith("logprior__")}
    chi2s = {f"chi2{name[7:]}": -2 * x for name, x in raw.columns.items() if name.startswith("loglike__")}
    zero = np.zeros(raw.n_rows)
    prior, chi2 = sum(priors.values(), zero), sum(chi2s.values(), zero)
    table = {
        "weight": np.exp(raw.log_weights - raw.log_weights.max()),
        "minuslogpost": prior + chi2 / 2,
        **{name: x for name, x in raw.columns.items() if not name.startswith(("logprior__", "loglike__"))},
        **{"minuslogprior": prior, **priors, "chi2": chi2, **chi2s},
    }
    companions = _companions(root)
    source = replace(raw.source, details={**raw.source.details, **companions.details})
    samples = from_columns(table, companions.model, raw.sampled, raw.kind, None, source)
    flat = np.allclose(raw.log_likelihood, -chi2 / 2, rtol=1e-12, atol=1e-9)
    births = {"log_birth": raw.log_birth, "log_likelihood": raw.log_likelihood} if flat else {}
    return replace(samples, log_weights=raw.log_weights, sampler_evidence=raw.sampler_evidence, **births)  # type: ignore[arg-type]
