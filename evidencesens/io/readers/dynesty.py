"""dynesty: its results or its sampler, static or dynamic, live or pickled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, log, log_sum
from evidencesens.errors import ReadError
from evidencesens.io import births
from evidencesens.io.columns import flattened, floats, matrix_columns
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers import pickle
from evidencesens.io.unit_cube import recover_prior, recovery_note
from evidencesens.samples import SamplerEvidence, Samples, Source

EXCLUDED = -1e300  # what dynesty stores for ln L = -inf
MOST_UNSAMPLED = 0.005  # the share of Z that may lie within the last contour

root_of, read = pickle.root_of, pickle.read


def accepts(source: Any) -> bool:
    if isinstance(source, Mapping) and {"sampler", "format_version"} <= source.keys():
        source = source["sampler"]
    if hasattr(source, "keys"):
        return {"samples", "logl", "logwt"} <= set(source.keys())
    return hasattr(source, "saved_run")


def convert(source: Any, options: ReadOptions) -> Samples:
    run, warnings = _run(source)
    if not np.size(run["logl"]):
        raise ReadError("dynesty: the run has no points yet")
    x, log_l, log_w = (floats(run[key], f"dynesty's {key}") for key in ("samples", "logl", "logwt"))
    if x.ndim != 2 or not log_l.shape == log_w.shape == x.shape[:1]:
        raise ReadError("dynesty: samples, logl and logwt do not have one entry for each point")
    excluded = log_l <= EXCLUDED
    log_l[excluded] = log_w[excluded] = -np.inf
    log_z, live = log_sum(log_w), _live_counts(run)
    notes, log_birth, log_usable = [], _births(run, log_l, live), None
    if "logvol" in run:
        log_volume, start = floats(run["logvol"], "logvol"), float(run.get("logvol_init", 0))
        if (
            live is not None
            and live[-1] > 1
            and log_l[-1] + log_volume[-1] > log_z + math.log(MOST_UNSAMPLED)
        ):
            raise ReadError(
                "dynesty: these results lack the last live points, and so the peak of the posterior; "
                "give the sampler itself, or call its add_final_live() first"
            )
        log_usable = float(log_volume[excluded].min(initial=start)) or None
        if (shift := _reweighting(log_l, log_w, log_volume)) is not None:
            log_l, log_birth = log_l + shift, None
            notes.append("the run was reweighted, so ln L is that which its weights stand for")
    columns, sampled = _columns(run, x, options)
    prior = recover_prior(floats(run.get("samples_u", np.empty((0, 0))), "samples_u"), columns)
    error = float(run["logzerr"][-1]) if "logzerr" in run else math.nan
    return Samples(
        columns,
        sampled,
        log_w,
        "nested",
        Source(
            "dynesty",
            notes=(*notes, recovery_note(prior, sampled)),
            warnings=warnings,
            details={"sampler": "dynesty"},
        ),
        log_likelihood=log_l,
        prior=prior,
        log_birth=log_birth,
        sampler_evidence=SamplerEvidence(log_z, error if error > 0 else None, "zero likelihood", log_usable),
    )


def _run(source: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The results as a dictionary, and warnings."""
    if isinstance(source, Mapping) and "sampler" in source:
        source = source["sampler"]
    if hasattr(source, "keys"):
        return {key: source[key] for key in source.keys()}, ()  # noqa: SIM118
    if not len(source.saved_run["logl"]):
        return {"logl": ()}, ()
    run = dict(source.results.items())
    if "samples_n" in run and run["samples_n"][-1] > 1 and not np.any(run["samples_batch"]):
        source = source.sampler  # a dynamic run that is still in its first batch
    if getattr(source, "added_live", True):
        return run, ()
    # The live points are uniform within the last contour, so they complete the run. The sampler is not changed.
    order = np.argsort(source.live_logl)
    left = np.arange(len(order), 0, -1.0)
    last = {
        "samples": source.live_v[order],
        "samples_u": source.live_u[order],
        "samples_id": order,
        "logl": source.live_logl[order],
        "logvol": run["logvol"][-1] + births.log_volumes(left),
    }
    whole = {key: np.concatenate([run[key], values]) for key, values in last.items()}
    whole["logwt"] = _trapezia(whole["logl"], whole["logvol"], run.get("logvol_init", 0))
    live_share = math.exp(log_sum(whole["logwt"][-len(order) :]) - log_sum(whole["logwt"]))
    warning = f"the run had not finished: its live points were added, and hold {live_share:.0%} of the weight"
    return {**whole, "nlive": len(order), "logvol_init": run.get("logvol_init", 0)}, (warning,)


def _columns(
    run: Mapping[str, Any], x: Floats, options: ReadOptions
) -> tuple[dict[str, Floats], tuple[str, ...]]:
    """The parameters, then the blobs as derived columns. Names may cover the first or both."""
    blobs = flattened("blob", run["blob"]) if np.shape(run.get("blob", ()))[:1] == x.shape[:1] else {}
    if len(options.names) == x.shape[1] + len(blobs):
        columns = matrix_columns(np.column_stack([x, *blobs.values()]), options.names, "dynesty")
    else:
        columns = matrix_columns(x, options.names, "dynesty")
        columns |= {name: values for name, values in blobs.items() if name not in columns}
    return columns, tuple(columns)[: min(x.shape[1], np.shape(run.get("samples_u", x))[-1])]


def _live_counts(run: Mapping[str, Any]) -> Floats | None:
    if "samples_n" in run:
        return floats(run["samples_n"], "samples_n")
    if "nlive" not in run:
        return None
    rows = len(run["logl"])
    if rows == run.get("niter"):
        return np.full(rows, float(run["nlive"]))
    return np.minimum(np.arange(rows, 0, -1.0), run["nlive"])


def _births(run: Mapping[str, Any], log_l: Floats, live: Floats | None) -> Floats | None:
    """Each point was born at the death of the last in its slot, or where its batch began."""
    if "samples_id" not in run or live is None:
        return None
    slot = np.asarray(run["samples_id"])
    batch = np.asarray(run.get("samples_batch", np.zeros_like(slot)))
    bounds = np.asarray(run.get("batch_logl_bounds", run.get("batch_bounds", [[-np.inf, np.inf]])))
    if bounds.ndim != 2 or batch.max() >= len(bounds):
        return None
    log_birth = np.where(bounds[:, 0] <= EXCLUDED, -np.inf, bounds[:, 0])[batch]
    order = np.lexsort((slot, batch))
    follows = (np.diff(slot[order]) == 0) & (np.diff(batch[order]) == 0)
    log_birth[order[1:][follows]] = log_l[order[:-1][follows]]
    # Runs that were merged or resampled can reuse slots, which shows in the number of live points.
    finite = np.isfinite(log_l)
    agree = np.abs(births.live_counts(log_l, log_birth) - live) <= 1
    return log_birth if (log_birth < log_l)[finite].all() and agree[finite].mean() > 0.98 else None


def _trapezia(log_l: Floats, log_volume: Floats, start: float) -> Floats:
    """dynesty's log weights: the mean of neighbouring likelihoods, times the volume between them."""
    outer = np.append(start, log_volume[:-1])
    heights = np.logaddexp(log_l, np.append(-np.inf, log_l[:-1])) - math.log(2)
    return heights + outer + log(np.maximum(-np.expm1(log_volume - outer), 0))


def _reweighting(log_l: Floats, log_w: Floats, log_volume: Floats) -> Floats | None:
    """What `dynesty.utils.reweight_run` added to the weights but not to ln L; None if it was not used."""
    plain = _trapezia(log_l, log_volume, 0.0)
    known = np.isfinite(plain)
    shift = np.where(known, log_w - np.where(known, plain, 0), 0)
    heavy = known & (plain > plain.max() - 10)
    return shift if heavy.any() and np.median(np.abs(shift[heavy])) > 1e-4 else None
