"""harmonic's Chains, whose `ln_posterior` is ln L plus the normalised ln prior."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.original_prior import NORMALISED_POSTERIOR
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.readers.plain_arrays import from_arrays
from evidencesens.samples import Samples, Source


def accepts(source: object) -> bool:
    return all(hasattr(source, name) for name in ("samples", "ln_posterior", "start_indices"))


def convert(source: Any, options: ReadOptions) -> Samples:
    starts = np.asarray(source.start_indices, dtype=np.int64)
    if len(starts) < 2 or starts[0] or (np.diff(starts) < 0).any() or starts[-1] != len(source.samples):
        raise ReadError("harmonic: these Chains are empty, or their start_indices do not fit their samples")
    chain = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    samples = from_arrays(
        source.samples, options.names, log_posterior=source.ln_posterior, chain=chain, derived=()
    )
    # With this mark, ln L is found by subtraction once the user has stated the whole prior.
    details = NORMALISED_POSTERIOR if options.log_likelihood is None else {}
    samples = replace(
        samples,
        source=Source("harmonic", notes=samples.source.notes, details=details),
        no_likelihood_because="harmonic keeps ln L and ln prior only as their sum; state the whole prior",
    )
    assert samples.log_posterior is not None
    return with_column_options(samples, options, {"ln_posterior": samples.log_posterior})
