"""A new prior, in the syntax of the sampler that made a chain.

`cobaya_input` rewrites a whole Cobaya input. `prior_entries` writes the lines that change for CosmoSIS, CosmoMC,
MontePython and bilby. `python_file` writes functions for every other sampler. All three turn priors into code
with `python_source`.
"""

from __future__ import annotations

from evidencesens.io.sampler_inputs import cobaya_input, prior_entries, python_file
from evidencesens.io.sampler_inputs.request import RerunRequest

__all__ = ["RerunRequest", "files"]

_WRITERS = {
    "cobaya": cobaya_input.files,
    "cosmosis": prior_entries.cosmosis_files,
    "montepython": prior_entries.montepython_files,
    "bilby": prior_entries.bilby_files,
}


def files(request: RerunRequest) -> dict[str, str]:
    """The text of each file of the rerun, by the ending of its name."""
    source = request.samples.source
    # Cobaya's raw PolyChord files and its GetDist exports are read as other formats, but come with its input.
    if "input_yaml" in source.details:
        return cobaya_input.files(request)
    if source.details.get("sampler") == "cosmomc":
        return prior_entries.cosmomc_files(request)
    return _WRITERS.get(source.format, python_file.files)(request)
