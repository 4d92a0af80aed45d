"""anesthetic's frames, live or saved.

A frame does not mark derived columns, and keeps no prior. What its `logL` holds depends on what it was read from,
which only the other columns can show.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import births
from evidencesens.io.columns import floats, log_of_weights, require_distinct
from evidencesens.io.notes import with_notes
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.readers import anesthetic_files
from evidencesens.io.readers.anesthetic_files import Frame
from evidencesens.io.row_order import with_row_order
from evidencesens.io.temperature import cooled, cooling_note, found_temperature
from evidencesens.samples import SamplerEvidence, Samples, Source

EXCLUDED = -1e30
_OWN = ("logL", "logL_birth", "nlive", "insertion", "chain")
_TERMS = re.compile(r"chi2(_.*)?|minuslogprior(__.*)?|log(prior|like)__.*")


def root_of(file: Path) -> Path | None:
    return file if anesthetic_files.recognises(file) else None


def read(root: Path, options: ReadOptions) -> Samples:
    return _samples(anesthetic_files.load(root), Source("anesthetic", str(root), (str(root),)), options)


def accepts(source: Any) -> bool:
    """Its own frames, and those that pandas restores from its files."""
    if not hasattr(source, "columns"):
        return False
    return hasattr(source, "isweighted") or "weights" in source.index.names


def convert(source: Any, options: ReadOptions) -> Samples:
    kept = [i for i, dtype in enumerate(source.dtypes) if dtype.kind in "biuf"]
    header, index = source.columns[kept], source.index
    values = floats(source.iloc[:, kept].to_numpy(dtype=float), "the frame")
    frame = Frame(
        [str(name) for name in header.get_level_values(0)],
        [str(label) for label in header.get_level_values("labels")] if "labels" in header.names else [],
        list(np.ascontiguousarray(values.T)),
        floats(index.get_level_values("weights"), "weights") if "weights" in index.names else None,
        float(getattr(source, "_beta", 1.0)),
    )
    return _samples(frame, Source("anesthetic"), options)


def _names(given: Sequence[str]) -> list[str]:
    """Numbered columns are named as in other formats, and a nested run's own columns as anesthetic spells them."""
    keys = [re.sub("[ _]", "", name.lower()) for name in given]
    spellings = {
        own.lower().replace("_", ""): own for own in _OWN if own not in given and "loglbirth" in keys
    }
    return [
        spellings.get(key, f"p{int(name) + 1}" if name.isdecimal() else name)
        for key, name in zip(keys, given, strict=True)
    ]


def _samples(frame: Frame, source: Source, options: ReadOptions) -> Samples:
    where = source.path or "the frame"
    names = _names(frame.names)
    # logP is anesthetic's own only in a Cobaya chain; elsewhere it may be a period or a pressure.
    reserved = (*_OWN, "logP") if "minuslogprior" in names else _OWN
    parameters = [name for name in names if name not in reserved]
    if options.names:
        if len(options.names) != len(parameters):
            raise ReadError(
                f"{where}: holds {len(parameters)} parameters, but {len(options.names)} names were given"
            )
        renamed = dict(zip(parameters, options.names, strict=True))
        names, parameters = [renamed.get(name, name) for name in names], list(options.names)
    require_distinct(names, where)
    table = dict(zip(names, frame.columns, strict=True))
    own = {name: values for name, values in table.items() if name not in parameters}
    for name in own.keys() & {"logL", "logL_birth"}:
        own[name] = np.where(own[name] <= EXCLUDED, -np.inf, own[name])
    rows = len(frame.columns[0]) if frame.columns else 0
    weights = np.ones(rows) if frame.weights is None else frame.weights
    labels = zip(names, frame.labels, strict=False)
    samples = Samples(
        {name: table[name] for name in parameters},
        tuple(name for name in parameters if not _TERMS.fullmatch(name)),
        log_of_weights(weights, where),
        "mcmc",
        replace(source, notes=frame.notes),
        labels={
            name: label.strip("$")
            for name, label in labels
            if name in parameters and label not in ("", "nan")
        },
        roles_known=False,
    )
    if "logL" in own and own.keys() & {"logL_birth", "nlive"}:
        return with_column_options(_without_cobaya_prior(_nested(samples, own, frame)), options, own)
    samples = with_column_options(_chains(samples, own), options, own)
    return with_row_order(samples)


def _nested(samples: Samples, own: dict[str, Floats], frame: Frame) -> Samples:
    log_l, log_birth = own["logL"], own.get("logL_birth")
    samples = replace(samples, log_likelihood=log_l)
    order = np.argsort(log_l, kind="stable")
    live = own["nlive"][order] if log_birth is None else births.live_counts(log_l[order], log_birth[order])
    beta = None
    # posterior_points() keeps the run's columns and no weights; only the live counts show that rows are gone.
    whole = frame.weights is not None or "nlive" not in own or np.mean(own["nlive"][order] == live) > 0.9
    if whole and (log_l < np.inf).all() and np.isfinite(log_l).any() and (live >= 1).all():
        log_shells = np.empty(len(order))
        log_shells[order] = births.log_shells(live)
        beta = (
            1.0 if frame.weights is None else _inverse_temperature(samples.log_weights - log_shells, samples)
        )
    if beta is None:
        shift = (1 - frame.beta) * np.where(np.isfinite(log_l), log_l, 0)
        note = "rows were removed, resampled or reweighted after the run, so the frame's own weights are used"
        return with_notes(samples, note, kind="independent", log_weights=samples.log_weights + shift)
    samples = replace(samples, kind="nested", log_weights=log_l + log_shells)
    if log_birth is not None:
        later = log_birth[np.isfinite(log_birth)]
        if len(later) > 50 and np.isin(later, log_l).mean() < 0.02:
            warning = (
                "logL was changed after the run (importance_sample does so) but the birth contours were not, "
                "which biases the weights; give the original run, and state the change here instead"
            )
            return with_notes(samples, warning=warning)
    log_z, error = births.evidence(log_l[order], live)
    note = "the weights and the sampler's ln Z are recomputed from the points"
    note += f"; the stored weights were for beta = {beta:.3g}" if abs(beta - 1) > 1e-3 else ""
    return with_notes(
        samples, note, log_birth=log_birth, sampler_evidence=SamplerEvidence(log_z, error, "zero prior")
    )


def _inverse_temperature(log_heights: Floats, samples: Samples) -> float | None:
    """The beta for which the stored weights are L^beta times the volumes; None if there is none."""
    assert samples.log_likelihood is not None
    heavy = (samples.log_weights > samples.log_weights.max() - 8) & np.isfinite(samples.log_likelihood)
    if heavy.sum() < 3:
        return None
    x, y = (values[heavy] - values[heavy].mean() for values in (samples.log_likelihood, log_heights))
    beta = float(x @ y / (x @ x)) if x.any() else 1.0
    return beta if np.abs(y - beta * x).mean() < 0.005 else None


def _total(samples: Samples, prefix: str) -> Floats | None:
    terms = [values for name, values in samples.columns.items() if name.startswith(prefix)]
    return np.sum(terms, axis=0) if terms else None


def _without_cobaya_prior(samples: Samples) -> Samples:
    """Cobaya gives PolyChord ln L + ln prior + ln volume as its likelihood, and stores the terms beside it."""
    log_l, raw = _total(samples, "loglike__"), samples.log_likelihood
    if log_l is None or raw is None:
        return samples
    finite = np.isfinite(raw)
    unchanged = np.allclose(log_l[finite], raw[finite], rtol=0, atol=1e-4)
    return with_notes(
        samples,
        "ln L is the sum of Cobaya's loglike columns",
        log_likelihood=raw if unchanged else log_l,
        log_prior=_total(samples, "logprior__"),
        log_birth=samples.log_birth if unchanged else None,
    )


def _chains(samples: Samples, own: dict[str, Floats]) -> Samples:
    columns, stored = samples.columns, own.get("logL")
    if "chain" in own and len(labels := np.unique(own["chain"])) > 1:
        samples = replace(samples, chain=np.searchsorted(labels, own["chain"]))
    if {"chi2", "minuslogprior"} <= columns.keys():
        return _from_cobaya(samples, own.get("logP", stored))
    if stored is None:
        return replace(
            samples, no_likelihood_because="the frame has no logL; name a column with --log-likelihood"
        )
    if "chi2_prior" in columns:
        note = "logL holds CosmoMC's Gaussian priors, so ln L = logL + chi2_prior/2"
        return with_notes(
            samples, note, log_likelihood=stored + columns["chi2_prior"] / 2, log_posterior=stored
        )
    if "chain" in own:
        because = (
            "anesthetic fills logL from column 2 of a chain's files, which may hold priors or twice ln L; "
            "read those files themselves, or add --log-likelihood logL if it is ln L alone"
        )
        return replace(samples, log_posterior=stored, no_likelihood_because=because)
    return with_notes(samples, "logL is taken as ln L, with no prior inside", log_likelihood=stored)


def _from_cobaya(samples: Samples, tempered: Floats | None) -> Samples:
    """`tempered` is ln P / T. anesthetic once called it logL, and leaves the weights at that temperature."""
    log_l, log_prior = -samples.columns["chi2"] / 2, -samples.columns["minuslogprior"]
    log_posterior = log_l + log_prior
    samples = with_notes(
        samples, "ln L = -chi2/2", log_likelihood=log_l, log_prior=log_prior, log_posterior=log_posterior
    )
    if tempered is None or np.allclose(tempered, log_l):
        return samples
    temperature = found_temperature(tempered, log_posterior)
    if temperature is None or temperature == 1:
        return samples
    source = replace(samples.source, details={"temperature": repr(temperature)})
    return with_notes(
        replace(samples, source=source),
        cooling_note(temperature),
        log_weights=cooled(samples.log_weights, log_posterior, temperature),
    )
