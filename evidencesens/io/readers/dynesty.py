"""dynesty: its results or its sampler, static or dynamic, live or pickled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, log_sum
from evidencesens.errors import ReadError
from evidencesens.io import births
from evidencesens.io.columns import flattened, floats, matrix_columns
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers import pickle
from evidencesens.io.unit_cube import recover_prior, recovery_note
from evidencesens.samples import SamplerEvidence, Samples, Source

# dynesty stores this for ln 0.
LOG_ZERO = -1e300
# Birth contours are kept if they give dynesty's own number of live points, within one, on this fraction of rows.
MIN_MATCHING_LIVE_COUNTS = 0.98
# A run was reweighted if the rows within this much of the largest ln weight have moved by more than rounding.
HEAVY_LOG_WEIGHT_RANGE, LOG_WEIGHT_ROUNDING = 10, 1e-4

# dynesty's only files are pickles.
root_of, load = pickle.root_of, pickle.load


def accepts(source: Any) -> bool:
    if isinstance(source, Mapping) and {"sampler", "format_version"} <= source.keys():  # A checkpoint.
        source = source["sampler"]
    if hasattr(source, "keys"):
        return {"samples", "logl", "logwt"} <= set(source.keys())
    return hasattr(source, "saved_run")


def convert(source: Any, options: ReadOptions) -> Samples:
    results, warnings = _results(source)
    if not np.size(results["logl"]):
        raise ReadError("dynesty: the run has no points yet")
    x = floats(results["samples"], "dynesty's samples")
    log_l = floats(results["logl"], "dynesty's logl")
    log_weights = floats(results["logwt"], "dynesty's logwt")
    if x.ndim != 2 or not log_l.shape == log_weights.shape == x.shape[:1]:
        raise ReadError("dynesty: samples, logl and logwt do not have one entry for each point")
    excluded = log_l <= LOG_ZERO
    log_l[excluded] = log_weights[excluded] = -np.inf
    log_z = log_sum(log_weights)
    n_live = _live_counts(results)
    log_birth = _birth_contours(results, log_l, n_live)

    notes, log_usable = [], None
    if "logvol" in results:
        log_volumes = floats(results["logvol"], "logvol")
        _require_final_live_points(n_live, log_l[-1] + log_volumes[-1] - log_z)
        # The volume that is left once the excluded points have died. It is None if that is the whole prior.
        log_usable = float(log_volumes[excluded].min(initial=float(results.get("logvol_init", 0)))) or None
        log_factors = _log_reweighting_factors(log_l, log_weights, log_volumes)
        if log_factors is not None:
            log_l, log_birth = log_l + log_factors, None
            notes.append("the run was reweighted, so ln L is that which its weights stand for")

    columns, sampled = _columns(results, x, options)
    prior = recover_prior(floats(results.get("samples_u", np.empty((0, 0))), "samples_u"), columns)
    notes.append(recovery_note(prior, sampled))
    error = float(results["logzerr"][-1]) if "logzerr" in results else math.nan
    return Samples(
        columns=columns,
        sampled=sampled,
        log_weights=log_weights,
        kind="nested",
        source=Source("dynesty", notes=tuple(notes), warnings=warnings, details={"sampler": "dynesty"}),
        log_likelihood=log_l,
        prior=prior,
        log_birth=log_birth,
        sampler_evidence=SamplerEvidence(log_z, error if error > 0 else None, "zero likelihood", log_usable),
    )


def _results(source: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """dynesty's results as a dictionary, and warnings about them."""
    if isinstance(source, Mapping) and "sampler" in source:
        source = source["sampler"]
    if hasattr(source, "keys"):
        return {key: source[key] for key in source.keys()}, ()  # noqa: SIM118
    if not len(source.saved_run["logl"]):
        return {"logl": ()}, ()
    results = dict(source.results.items())
    if "samples_n" in results and results["samples_n"][-1] > 1 and not np.any(results["samples_batch"]):
        source = source.sampler  # A dynamic run in its first batch keeps its live points in a static sampler.
    if getattr(source, "added_live", True):
        return results, ()
    results = _with_live_points(results, source)
    log_weights = results["logwt"]
    live_weight = math.exp(log_sum(log_weights[-results["nlive"] :]) - log_sum(log_weights))
    warning = (
        f"the run had not finished: its live points were added, and hold {live_weight:.0%} of the weight"
    )
    return results, (warning,)


def _with_live_points(results: dict[str, Any], sampler: Any) -> dict[str, Any]:
    """An unfinished run, completed by its live points, which are uniform within the last contour.

    dynesty's own `add_final_live` is not called, because it changes the user's sampler.
    """
    order = np.argsort(sampler.live_logl)
    live_points = {
        "samples": sampler.live_v[order],
        "samples_u": sampler.live_u[order],
        "samples_id": order,
        "logl": sampler.live_logl[order],
        "logvol": results["logvol"][-1] + births.log_volumes(np.arange(len(order), 0, -1.0)),
    }
    completed: dict[str, Any] = {"nlive": len(order), "logvol_init": results.get("logvol_init", 0)}
    for key, values in live_points.items():
        completed[key] = np.concatenate([results[key], values])
    completed["logwt"] = _log_weights(completed["logl"], completed["logvol"], completed["logvol_init"])
    return completed


def _log_weights(log_l: Floats, log_volumes: Floats, log_initial_volume: float = 0.0) -> Floats:
    """The weights that dynesty gives to these points."""
    from dynesty.utils import compute_integrals

    # Not every release takes an initial volume, so the volumes are given as fractions of it.
    log_weights, *_ = compute_integrals(logl=log_l, logvol=log_volumes - log_initial_volume)
    return log_weights + log_initial_volume


def _require_final_live_points(n_live: Floats | None, log_unsampled_fraction: float) -> None:
    """`log_unsampled_fraction` is ln(L X / Z) at the last contour, a lower bound on the part of Z within it."""
    if n_live is None or n_live[-1] <= 1:
        return
    if log_unsampled_fraction > math.log(limits.MAX_UNSAMPLED_EVIDENCE_FRACTION):
        raise ReadError(
            "dynesty: these results lack the last live points, and so the peak of the posterior; "
            "give the sampler itself, or call its add_final_live() first"
        )


def _log_reweighting_factors(log_l: Floats, log_weights: Floats, log_volumes: Floats) -> Floats | None:
    """What `dynesty.utils.reweight_run` added to the weights but not to ln L. None if it was not used."""
    original = _log_weights(log_l, log_volumes)
    known = np.isfinite(original) & (original > LOG_ZERO)
    log_factors = np.zeros(len(log_l))
    log_factors[known] = log_weights[known] - original[known]
    heavy = known & (original > original.max() - HEAVY_LOG_WEIGHT_RANGE)
    if heavy.any() and np.median(np.abs(log_factors[heavy])) > LOG_WEIGHT_ROUNDING:
        return log_factors
    return None


def _columns(
    results: Mapping[str, Any], x: Floats, options: ReadOptions
) -> tuple[dict[str, Floats], tuple[str, ...]]:
    """The columns, and the names of the sampled ones. Blobs are derived columns, which may be named or not."""
    has_blobs = np.shape(results.get("blob", ()))[:1] == x.shape[:1]
    blobs = flattened("blob", results["blob"]) if has_blobs else {}
    if len(options.names) == x.shape[1] + len(blobs):
        columns = matrix_columns(np.column_stack([x, *blobs.values()]), options.names, "dynesty")
    else:
        columns = matrix_columns(x, options.names, "dynesty")
        columns |= {name: values for name, values in blobs.items() if name not in columns}
    # A prior transform may return more values than the unit cube has dimensions.
    n_sampled = min(x.shape[1], np.shape(results.get("samples_u", x))[-1])
    return columns, tuple(columns)[:n_sampled]


def _live_counts(results: Mapping[str, Any]) -> Floats | None:
    """The number of live points as each row died, as dynesty records it."""
    if "samples_n" in results:
        return floats(results["samples_n"], "samples_n")
    if "nlive" not in results:
        return None
    n_rows = len(results["logl"])
    if n_rows == results.get("niter"):  # The final live points were not added.
        return np.full(n_rows, float(results["nlive"]))
    return np.minimum(np.arange(n_rows, 0, -1.0), results["nlive"])


def _birth_contours(results: Mapping[str, Any], log_l: Floats, n_live: Floats | None) -> Floats | None:
    """Each point was born at the death of the one before it in its slot, or else where its batch began."""
    if "samples_id" not in results or n_live is None:
        return None
    slot = np.asarray(results["samples_id"])
    batch = np.asarray(results.get("samples_batch", np.zeros_like(slot)))
    bounds = np.asarray(results.get("batch_logl_bounds", results.get("batch_bounds", [[-np.inf, np.inf]])))
    if bounds.ndim != 2 or batch.max() >= len(bounds):
        return None
    log_birth = np.where(bounds[:, 0] <= LOG_ZERO, -np.inf, bounds[:, 0])[batch]
    order = np.lexsort((slot, batch))
    same_slot = (np.diff(slot[order]) == 0) & (np.diff(batch[order]) == 0)
    log_birth[order[1:][same_slot]] = log_l[order[:-1][same_slot]]

    # Runs that were merged or resampled can reuse slots, which shows in the number of live points.
    finite = np.isfinite(log_l)
    counts_match = np.abs(births.live_counts(log_l, log_birth) - n_live) <= 1
    if (log_birth < log_l)[finite].all() and counts_match[finite].mean() > MIN_MATCHING_LIVE_COUNTS:
        return log_birth
    return None
