"""An UltraNest run that was started warm, as a run of the user's own likelihood.

`warmstart_from_similar_file` adds a coordinate that picks one of many nested boxes round an earlier posterior. A point
is drawn within its box, and ln of the box's volume is added to ln L. The rows of one box thus follow the posterior cut
to that box, so only boxes that hold all of the posterior give a fair sample of it.
"""

from __future__ import annotations

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, normalised_weights
from evidencesens.errors import ReadError
from evidencesens.io.notes import with_notes
from evidencesens.messages import option
from evidencesens.samples import Samples

LOG_VOLUME = "aux_logweight"
# The smallest boxes are left out. They hold one of these fractions of the weight, the least that will do.
DROPPED_FRACTIONS = (0.5, 0.8, 0.9)


def without_warm_start(samples: Samples) -> Samples:
    assert samples.log_likelihood is not None
    # The name follows those of the sampled parameters, but the values come last, after any derived ones.
    names = list(samples.columns)
    *values, log_volume = samples.columns.values()
    n_sampled = names.index(LOG_VOLUME)
    names.remove(LOG_VOLUME)
    kept = _in_large_boxes(values[:n_sampled], log_volume, normalised_weights(samples.log_weights))
    if kept is None:
        raise ReadError(
            f"{samples.source.path}: the boxes of its warm start cut into the posterior, so the rows are no "
            "fair sample of it; run UltraNest again from a cold start"
        )
    return with_notes(
        samples,
        f"the run was started warm: {LOG_VOLUME} was taken out of ln L, and the rows of the smaller boxes have no "
        "weight. UltraNest's own ln Z counts those too, so it is too low and is not shown. The unit-cube points "
        "do not show the prior: state it with " + option("prior"),
        columns=dict(zip(names, values, strict=True)),
        sampled=tuple(names[:n_sampled]),
        log_weights=np.where(kept, samples.log_weights, -np.inf),
        log_likelihood=samples.log_likelihood - log_volume,
        sampler_evidence=None,
        roles_known=True,
    )


def _in_large_boxes(parameters: list[Floats], log_volume: Floats, weights: Floats) -> Bools | None:
    """The rows of the boxes that hold the whole posterior, or None if too few do.

    A box is at least as wide as the rows of all the smaller ones, which the first live points spread throughout it.
    """
    order = np.argsort(log_volume)
    for position in np.searchsorted(np.cumsum(weights[order]), DROPPED_FRACTIONS):
        smallest = log_volume[order[position]]
        within, kept = log_volume <= smallest, log_volume >= smallest
        outside = np.zeros(len(weights), dtype=bool)
        for x in parameters:
            outside |= (x < x[within].min()) | (x > x[within].max())
        if weights[outside].sum() <= limits.MAX_WEIGHT_OUTSIDE_WARM_BOX * weights[kept].sum():
            return kept
    return None
