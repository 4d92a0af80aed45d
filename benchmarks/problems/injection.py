"""A binary black hole injected into two detectors' noise with bilby, with aligned spins and 11 parameters.

The truth and the rows come from one long importance-sampled run of nautilus, which is then kept in
`benchmarks/out`. Its ln Z uses only the points drawn after the proposal was fixed, and so is unbiased. It samples the
time at one detector, and integrates over the phase exactly. The rows have the time at the Earth's centre and a phase.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.problems.base import Function, Problem
from evidencesens.arrays import Floats
from evidencesens.stats.weighted import resample

KEPT = Path(__file__).parents[1] / "out" / "injection.npz"
DURATION, SAMPLING_RATE, MERGER_TIME = 2.0, 512.0, 1126259462.0
LIVE_POINTS, CALLS = 1000, 500_000

# Each parameter's injected value and range. The time is counted from MERGER_TIME.
PARAMETERS = {
    "chirp_mass": (32.0, 20.0, 45.0),
    "mass_ratio": (0.8, 0.25, 1.0),
    "chi_1": (0.2, -0.8, 0.8),
    "chi_2": (0.0, -0.8, 0.8),
    "luminosity_distance": (2400.0, 100.0, 6000.0),
    "ra": (1.375, 0.0, 2 * np.pi),
    "dec": (-1.21, -np.pi / 2, np.pi / 2),
    "theta_jn": (0.6, 0.0, np.pi),
    "psi": (2.659, 0.0, np.pi),
    "time": (0.0, -0.05, 0.05),
    "phase": (1.3, 0.0, 2 * np.pi),
}
NAMES = tuple(PARAMETERS)
INJECTED, LOWER, UPPER = np.array([*PARAMETERS.values()]).T
DISTANCE, RA, DEC, THETA, PSI, TIME = range(4, 10)
ISOTROPIC = {"luminosity_distance": "powerlaw(2, 100, 6000)", "dec": "cosine()", "theta_jn": "sine(0, pi)"}


def _for_bilby(point: Floats) -> dict[str, float]:
    parameters = dict(zip(NAMES, point.tolist(), strict=True))
    parameters["geocent_time"] = MERGER_TIME + parameters.pop("time")
    return parameters


def _log_likelihood(over_phase: bool = False) -> Function:
    """ln L over that of noise alone, or its average `over_phase`."""
    import bilby

    bilby.core.utils.logger.setLevel("ERROR")
    bilby.core.utils.random.seed(0)
    waveforms = bilby.gw.WaveformGenerator(
        duration=DURATION,
        sampling_frequency=SAMPLING_RATE,
        frequency_domain_source_model=bilby.gw.source.lal_binary_black_hole,
        waveform_arguments={"waveform_approximant": "IMRPhenomD", "reference_frequency": 20.0},
    )
    detectors = bilby.gw.detector.InterferometerList(["H1", "L1"])
    detectors.set_strain_data_from_power_spectral_densities(SAMPLING_RATE, DURATION, MERGER_TIME - 1.5)
    detectors.inject_signal(_for_bilby(INJECTED), waveform_generator=waveforms, raise_error=False)
    flat_phase = bilby.core.prior.PriorDict({"phase": bilby.core.prior.Uniform(0, 2 * np.pi)})
    likelihood = bilby.gw.GravitationalWaveTransient(
        detectors, waveforms, phase_marginalization=over_phase, priors=flat_phase
    )
    return lambda x: np.array([likelihood.log_likelihood_ratio(_for_bilby(point)).real for point in x])


def _from_unit(unit: Floats) -> Floats:
    x = LOWER + (UPPER - LOWER) * unit
    near, far = LOWER[DISTANCE] ** 3, UPPER[DISTANCE] ** 3
    x[:, DISTANCE] = np.cbrt(near + (far - near) * unit[:, DISTANCE])
    x[:, DEC], x[:, THETA] = np.arcsin(2 * unit[:, DEC] - 1), np.arccos(1 - 2 * unit[:, THETA])
    return x


def _log_prior(x: Floats) -> Floats:
    flat = np.delete(UPPER - LOWER, [DISTANCE, DEC, THETA]).prod()
    distance = 3 * x[:, DISTANCE] ** 2 / (UPPER[DISTANCE] ** 3 - LOWER[DISTANCE] ** 3)
    return np.log(distance * np.cos(x[:, DEC]) * np.sin(x[:, THETA]) / 4 / flat)


def _from_sampled(unit: Floats) -> Floats:
    """As `_from_unit`, with no phase and with the time at Hanford. The times wrap round, so their prior stays flat."""
    import bilby

    hanford, span = bilby.gw.detector.get_empty_interferometer("H1"), UPPER[TIME] - LOWER[TIME]
    x = _from_unit(np.c_[unit, np.zeros(len(unit))])
    delays = [hanford.time_delay_from_geocenter(ra, dec, MERGER_TIME) for ra, dec in x[:, [RA, DEC]]]
    x[:, TIME] = (x[:, TIME] - delays - LOWER[TIME]) % span + LOWER[TIME]
    return x


def _with_phases(x: Floats, log_likelihood: Function, rng: Generator) -> Floats:
    """This waveform has one harmonic, so ln L is a sinusoid in twice the phase, which three values fix."""
    first, middle, last = (
        log_likelihood(np.c_[x[:, :-1], np.full(len(x), phase)]) for phase in (0, np.pi / 4, np.pi / 2)
    )
    wave = (first - last) / 2 + 1j * (middle - (first + last) / 2)
    phases = rng.vonmises(np.angle(wave), np.abs(wave)) / 2 + np.pi * rng.integers(2, size=len(x))
    return np.c_[x[:, :-1], phases % (2 * np.pi)]


def _long_run() -> dict[str, Floats]:
    if not KEPT.exists():
        import nautilus

        sampler = nautilus.Sampler(
            _from_sampled,
            _log_likelihood(over_phase=True),
            n_dim=len(NAMES) - 1,
            n_live=LIVE_POINTS,
            n_networks=1,
            n_batch=1000,
            periodic=np.array([RA, PSI]),
            vectorized=True,
            seed=0,
        )
        sampler.run(n_eff=np.inf, n_like_max=CALLS, discard_exploration=True)
        x, log_weights, _ = sampler.posterior()
        KEPT.parent.mkdir(exist_ok=True)
        np.savez(KEPT, x=x, log_weights=log_weights, log_z=sampler.log_z, calls=sampler.n_like)
    with np.load(KEPT) as kept:
        return dict(kept)


def injection(_: Generator, over_phase: bool = False) -> Problem:
    """The event is the same for every seed, and only the rows differ. bilby's users often marginalise `over_phase`."""
    log_likelihood, run, count = _log_likelihood(over_phase), _long_run(), len(NAMES) - over_phase
    weights = np.exp(run["log_weights"])

    def exact(rng: Generator, n: int) -> Floats:
        shuffled = rng.permutation(len(weights))
        rows = shuffled[resample(weights[shuffled], n, int(rng.integers(2**32)))]
        return run["x"][rows, :count] if over_phase else _with_phases(run["x"][rows], log_likelihood, rng)

    def with_a_phase(x: Floats) -> Floats:
        return np.pad(x, [(0, 0), (0, len(NAMES) - count)])

    statements = [
        f"{name} ~ " + ISOTROPIC.get(name, f"uniform({lo}, {hi})") for name, (_, lo, hi) in PARAMETERS.items()
    ]
    return Problem(
        names=NAMES[:count],
        lower=LOWER[:count],
        upper=UPPER[:count],
        log_likelihood=lambda x: log_likelihood(with_a_phase(x)),
        log_prior=lambda x: _log_prior(x) + over_phase * np.log(2 * np.pi),
        from_unit=lambda unit: _from_unit(with_a_phase(unit))[:, :count],
        prior="; ".join(statements[:count]),
        log_z=float(run["log_z"]),
        exact=exact,
        log_z_error=float(np.sqrt(weights @ weights) / weights.sum()),
    )
