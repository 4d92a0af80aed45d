"""Chains that were drawn from P^(1/T): finding T, and bringing their weights to T = 1."""

import numpy as np

from evidencesens.arrays import Floats

# A temperature must explain more than this fraction of the rows, so that a few damaged ones do not hide it.
MIN_MATCHING_FRACTION = 0.99


def found_temperature(tempered: Floats, log_posterior: Floats) -> float | None:
    """The T for which `tempered` is `log_posterior` / T, to the digits that files keep. None if there is none."""
    usable = np.isfinite(tempered) & np.isfinite(log_posterior) & (tempered != 0)
    tempered, log_posterior = tempered[usable], log_posterior[usable]

    def fits(temperature: float) -> bool:
        matching = np.isclose(temperature * tempered, log_posterior, rtol=1e-5, atol=1e-3)
        return bool(matching.mean() > MIN_MATCHING_FRACTION)

    if not usable.any() or fits(1.0):
        return 1.0
    # Rounding gives back the number that was typed into the sampler's input.
    temperature = float(f"{np.median(log_posterior / tempered):.6g}")
    return temperature if temperature > 0 and fits(temperature) else None


def cooled(log_weights: Floats, log_posterior: Floats, temperature: float) -> Floats:
    """The ln weights at T = 1 of rows drawn from P^(1/T). Each weight gains a factor P^(1 - 1/T)."""
    finite = np.isfinite(log_posterior)
    if temperature == 1 or not finite.any():
        return log_weights
    below_peak = np.where(finite, log_posterior - log_posterior[finite].max(), 0)
    return np.where(finite, log_weights + (1 - 1 / temperature) * below_peak, -np.inf)


def cooling_note(temperature: float) -> str:
    return "" if temperature == 1 else f"brought from temperature {temperature:g} to 1"
