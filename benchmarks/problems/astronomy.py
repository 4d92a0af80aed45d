"""Posteriors with the shapes of real analyses: gravitational waves, planets, pulsar timing, lensing and populations.

Each is a chain of conditionals. One that is not normalised has few parameters, and its integral is a quadrature or a
mean over two million quasi-random points of its prior. So the truths owe nothing to the estimator.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from benchmarks.problems.base import (
    Exact,
    Function,
    Problem,
    boxed,
    correlating,
    factorised,
    keep_drawing,
    log_standard,
    rotation,
    units,
)
from evidencesens.arrays import Floats

TURN = 2 * np.pi


def _block(log_likelihood: Function, lower: Floats, upper: Floats) -> tuple[float, Exact]:
    """ln of the mean of a likelihood of at most 1 over a box, and exact draws by rejection."""
    unit = stats.qmc.Sobol(len(lower), seed=0).random_base2(21 if len(lower) > 2 else 18)
    mean = float(np.exp(log_likelihood(lower + (upper - lower) * unit)).mean())

    def some(rng: Generator, n: int) -> Floats:
        x = rng.uniform(lower, upper, (min(int(1.2 * n / mean), 500_000), len(lower)))
        return x[np.log(rng.random(len(x))) < log_likelihood(x)]

    return math.log(mean), keep_drawing(some)


def _log_normal(x: Floats, mean: Floats | float, sd: Floats | float) -> Floats:
    return log_standard(((x - mean) / sd)[..., None]) - np.log(sd)


def gravitational_wave(rng: Generator) -> Problem:
    """A binary black hole in two detectors, with the 15 usual parameters.

    The spins and the mass ratio lie on a ridge of the effective spin, which fixes the chirp mass. The sky has two
    arcs of one ring, along which the arrival time changes. The distance follows the inclination, face on or face
    off. The phase has stripes with the polarisation, whose slope changes sign between those two.
    """
    ranges = {
        **{"q": (0.125, 1), "a_1": (0, 0.99), "a_2": (0, 0.99), "cos_tilt_1": (-1, 1), "cos_tilt_2": (-1, 1)},
        **{"ra": (0, TURN), "sin_dec": (-1, 1), "cos_theta_jn": (-1, 1), "psi": (0, np.pi)},
        **{"phi_12": (0, TURN), "phi_jl": (0, TURN), "chirp_mass": (10, 60), "time": (-0.1, 0.1)},
        **{"distance": (10, 5000), "phase": (0, TURN)},
    }
    lower, upper = np.array([*ranges.values()], float).T
    spin, ratio, axes = rng.uniform(-0.1, 0.3), rng.uniform(0.5, 0.9), rotation(rng, 3)
    delay, face_on, stripe = rng.uniform(-0.6, 0.6), rng.uniform(-0.7, 0.7), rng.uniform(0, TURN)
    sharpness = rng.uniform(3, 8)

    def effective_spin(x: Floats) -> Floats:
        return (x[:, 1] * x[:, 3] + x[:, 0] * x[:, 2] * x[:, 4]) / (1 + x[:, 0])

    def of_spins(x: Floats) -> Floats:
        ridge = effective_spin(x) - spin - 0.4 * (ratio - x[:, 0]) ** 2
        return -0.5 * (ridge / 0.06) ** 2 - 0.5 * ((x[:, 0] - ratio) / 0.2) ** 2

    def direction(sky: Floats) -> Floats:
        cos_dec = np.sqrt(1 - sky[:, 1] ** 2)
        return np.c_[cos_dec * np.cos(sky[:, 0]), cos_dec * np.sin(sky[:, 0]), sky[:, 1]] @ axes

    def of_sky(sky: Floats) -> Floats:
        n = direction(sky)
        along = np.arctan2(n[:, 1], n[:, 2])
        return (
            -0.5 * ((n[:, 0] - delay) / 0.03) ** 2 + 2 * (np.cos(2 * along) - 1) + 0.4 * (np.cos(along) - 1)
        )

    def of_inclination(c: Floats) -> Floats:
        return 1.5 * np.log((1 + 6 * c[:, 0] ** 2 + c[:, 0] ** 4) / 8) + face_on * c[:, 0] - abs(face_on)

    def conditionals(x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The centres of the chirp mass, the time, ln distance and twice the phase."""
        n, c, chi = direction(x[:, 5:7]), x[:, 7], effective_spin(x)
        response = np.sqrt((1 + 6 * c**2 + c**4) / 8) * (0.75 + 0.25 * n[:, 2] ** 2)
        phase = stripe - 2 * np.sign(c) * x[:, 8] + 4 * chi
        return (
            28 * (1 + 0.25 * chi),
            0.012 * n[:, 2] + 0.008 * n[:, 0] + 0.01 * chi,
            np.log(900 * response),
            phase,
        )

    blocks = [(of_spins, slice(0, 5)), (of_sky, slice(5, 7)), (of_inclination, slice(7, 8))]
    solved = [_block(function, lower[own], upper[own]) for function, own in blocks]

    def log_likelihood(x: Floats) -> Floats:
        mass, time, log_distance, phase = conditionals(x)
        values = _log_normal(x[:, 11], mass, 0.25) + _log_normal(x[:, 12], time, 0.001)
        values += _log_normal(np.log(x[:, 13]), log_distance, 0.1) - np.log(x[:, 13])
        values += sharpness * np.cos(2 * x[:, 14] - phase) - np.log(TURN * special.i0(sharpness))
        return values + sum(function(x[:, own]) for function, own in blocks)

    def exact(rng: Generator, n: int) -> Floats:
        x = rng.uniform(lower, upper, (n, 15))
        x[:, :8] = np.hstack([draw(rng, n) for _, draw in solved])
        mass, time, log_distance, phase = conditionals(x)
        x[:, 11:14] = np.c_[rng.normal(mass, 0.25), rng.normal(time, 0.001), rng.lognormal(log_distance, 0.1)]
        x[:, 14] = (rng.vonmises(phase, sharpness) / 2 + np.pi * rng.integers(2, size=n)) % TURN
        return x

    log_z = sum(log_mean for log_mean, _ in solved) - float(np.log(upper - lower)[11:].sum())
    return Problem(
        **factorised(lower, upper, [*ranges]), log_likelihood=log_likelihood, log_z=log_z, exact=exact
    )


def planets(rng: Generator, count: int, switching: bool) -> Problem:
    """Radial velocities of planets on nearly circular orbits, with an offset and a jitter that scales every error.

    The data measure e cos(omega), e sin(omega) and the mean longitude, omega + M. So e piles up at zero, and the
    two angles form a stripe. With `switching` the planets share one range of periods, in every order.
    """
    periods = 5 * np.cumprod(rng.uniform(1.8, 3, count))
    centres = np.c_[periods, rng.uniform(6, 20, count), rng.uniform(0, TURN, count)].ravel()
    widths = np.c_[2e-4 * periods**1.5, np.full(count, 0.6), rng.uniform(0.05, 0.15, count)].ravel()
    centres, widths = np.append(centres, 0.0), np.append(widths, 0.4)
    root = np.linalg.cholesky(
        stats.wishart.rvs(12 * count, np.eye(len(widths)) / (12 * count), random_state=rng)
    )
    slopes = rng.normal(0, 3 / np.sqrt(count), (2 * count, len(widths)))
    lower, upper = np.tile([1.0, 0, 0, 0, 0], count), np.tile([600, 50, 0.6, TURN, TURN], count)
    if not switching:
        lower[::5], upper[::5] = periods / 1.3, periods * 1.3
    lower, upper = np.r_[lower, -20, 0.1], np.r_[upper, 20, 10]

    def vectors(polar: Floats) -> Floats:
        return polar[..., :1] * np.stack([np.cos(polar[..., 1]), np.sin(polar[..., 1])], axis=-1)

    def of_eccentricity(mean: Floats, sd: float) -> Function:
        return lambda polar: -0.5 * np.square((vectors(polar) - mean) / sd).sum(axis=1)

    functions = [of_eccentricity(rng.normal(0, 0.05, 2), rng.uniform(0.03, 0.07)) for _ in periods]
    solved = [_block(function, lower[2:4], upper[2:4]) for function in functions]

    def log_likelihood(x: Floats) -> Floats:
        orbits = x[:, :-2].reshape(len(x), count, 5)
        orbits = np.take_along_axis(orbits, orbits[:, :, :1].argsort(axis=1), axis=1)
        measured = np.dstack([orbits[:, :, :2], orbits[:, :, 3] + orbits[:, :, 4]]).reshape(len(x), -1)
        offsets = np.c_[measured, x[:, -2]] - centres
        offsets[:, 2::3] = (offsets[:, 2::3] + np.pi) % TURN - np.pi
        scale = x[:, -1:] / 2
        t = (offsets / widths - vectors(orbits[:, :, 2:4]).reshape(len(x), -1) @ slopes) / scale
        values = log_standard(t @ np.linalg.inv(root).T) - np.log(widths * np.diag(root) * scale).sum(axis=1)
        values += _log_normal(np.log(x[:, -1]), math.log(2), 0.1) - np.log(x[:, -1])
        return values + sum(function(orbits[:, k, 2:4]) for k, function in enumerate(functions))

    def exact(rng: Generator, n: int) -> Floats:
        polar, jitter = (
            np.stack([draw(rng, n) for _, draw in solved], axis=1),
            rng.lognormal(math.log(2), 0.1, n),
        )
        t = rng.standard_normal((n, len(widths))) @ root.T * jitter[:, None] / 2
        measured = centres + widths * (t + vectors(polar).reshape(n, -1) @ slopes)
        own = measured[:, :-1].reshape(n, count, 3)
        orbits = np.dstack([own[:, :, :2], polar, (own[:, :, 2] - polar[:, :, 1]) % TURN])
        if switching:
            orbits = np.take_along_axis(orbits, rng.random((n, count, 1)).argsort(axis=1), axis=1)
        return np.c_[orbits.reshape(n, -1), measured[:, -1], jitter]

    names = [f"{name}_{k}" for k in range(count) for name in ("P", "K", "e", "omega", "M")]
    log_volume = np.log(upper - lower).sum() - count * math.log(0.6 * TURN)
    log_z = sum(log_mean for log_mean, _ in solved) - log_volume + switching * math.lgamma(count + 1)
    fields = factorised(lower, upper, [*names, "offset", "jitter"])
    return Problem(**fields, log_likelihood=log_likelihood, log_z=float(log_z), exact=exact)


def free_spectrum(rng: Generator, bins: int = 30) -> Problem:
    """A pulsar-timing array's log amplitude in each frequency bin, and the level of the white noise that they share.

    The lowest bins are detections with a tail towards zero. The rest are plateaus that end in a cliff.
    """
    lower, upper = np.r_[np.full(bins, -10.0), -0.5], np.r_[np.full(bins, -4.0), 0.5]
    noise, pulsars = 10 ** (2 * rng.normal(-7.3, 0.2, bins)), 6
    power = noise * (1 + 60 * np.arange(1, bins + 1) ** -2.5) * rng.gamma(pulsars, 1 / pulsars, bins)

    def by_bin(amplitudes: Floats, level: Floats) -> Floats:
        """ln L of each bin, which is at most zero."""
        ratio = power / (noise * np.exp(level) + 10 ** (2 * amplitudes))
        return pulsars * (np.log(ratio) - ratio + 1)

    levels, grid = np.linspace(-0.5, 0.5, 201), np.linspace(-10, -4, 1201)
    tables = np.exp(by_bin((grid[1:] + grid[:-1])[:, None, None] / 2, levels[:, None]))
    log_marginal = np.log(tables.mean(axis=0)).sum(axis=1) - 0.5 * (levels / 0.08) ** 2

    def exact(rng: Generator, n: int) -> Floats:
        fine = np.linspace(-0.5, 0.5, 20_001)
        cumulative = np.cumsum(np.exp(np.interp(fine, levels, log_marginal) - log_marginal.max()))
        level = np.interp(rng.random((n, 1)), cumulative / cumulative[-1], fine)
        x, highest = np.full((n, bins), np.nan), np.log(tables.max(axis=(0, 1))) + 0.01
        while (left := np.isnan(x).any(axis=1)).any():
            trial = rng.uniform(-10, -4, (left.sum(), bins))
            accepted = np.log(rng.random(trial.shape)) < by_bin(trial, level[left]) - highest
            x[left] = np.where(np.isnan(x[left]) & accepted, trial, x[left])
        return np.c_[x, level]

    return Problem(
        **factorised(lower, upper, [*(f"log_rho_{k}" for k in range(bins)), "white_noise"]),
        log_likelihood=lambda x: by_bin(x[:, :-1], x[:, -1:]).sum(axis=1) - 0.5 * (x[:, -1] / 0.08) ** 2,
        log_z=float(special.logsumexp(log_marginal) + math.log(levels[1] - levels[0])),
        exact=exact,
    )


def three_by_two(rng: Generator) -> Problem:
    """Lensing and clustering, with 27 parameters. Six flat ones and 13 Gaussian nuisances are barely constrained.

    The data fix the shape parameter, S_8, five galaxy biases times sigma_8, and an alignment amplitude at a pivot.
    Each of these is a power law in the sampled parameters, and moves with the nuisances.
    """
    flat = {"h": (0.55, 0.9), "n_s": (0.87, 1.07), "omega_b": (0.03, 0.07), "m_nu": (0, 1), "w": (-2, -0.33)}
    flat |= {"eta": (-5, 5)}
    measured = {"omega_m": (0.02, 1.5), "A_s": (0.01, 60), **{f"b_{k}": (0.2, 9) for k in range(5)}}
    ranges = (
        flat | dict.fromkeys((f"nuisance_{k}" for k in range(13)), (0, 1)) | measured | {"A_IA": (-30, 30)}
    )
    lower, upper = np.array([*ranges.values()], float).T
    middle, half = (lower + upper)[:6] / 2, (upper - lower)[:6] / 2
    peak, weak = rng.uniform(-0.6, 0.6, 6), rng.normal(0, 0.5, (6, 3))
    slopes, biases = rng.normal(0, 0.3, (13, 8)), np.log(rng.uniform(1.4, 2, 5))
    widths = np.r_[0.07, 0.04, rng.uniform(0.02, 0.04, 5), 0.2]

    def of_flat(x: Floats) -> Floats:
        u = (x - middle) / half - peak
        return -0.5 * np.square(u @ weak).sum(axis=1) - 0.5 * (u[:, 4] / 0.4) ** 2

    def centres(x: Floats) -> tuple[Floats, Floats]:
        """Those of ln omega_m, ln A_s, each ln b and A_IA given the columns before each, and the pivot's factor."""
        h, n_s, omega_b, m_nu, w, eta = x[:, :6].T
        log_matter, log_h = np.log(x[:, 19] / 0.3), np.log(h / 0.7)
        growth = (
            1.3 * log_matter
            + 1.4 * log_h
            + 0.7 * (n_s - 1)
            - 4 * omega_b
            - 0.4 * m_nu
            - 0.3 * np.log(-w) ** 2
        )
        log_sigma_8 = (np.log(x[:, 20] / 2) + growth + 0.3) / 2
        matter = math.log(0.3) - 0.45 * log_h - 0.5 * (n_s - 1) + 2 * omega_b + 0.1 * m_nu + 0.1 * (w + 1)
        bias = biases - log_sigma_8[:, None] + np.outer(w + 1, np.linspace(0.02, 0.1, 5))
        amplitude = math.log(2) - 0.3 - growth - log_matter
        return np.c_[matter, amplitude, bias, np.full(len(x), 0.5)] + x[:, 6:19] @ slopes * widths, 1.15**eta

    log_mean, draw_flat = _block(of_flat, lower[:6], upper[:6])

    def log_likelihood(x: Floats) -> Floats:
        means, pivot = centres(x)
        logs = np.log(x[:, 19:26])
        values = _log_normal(np.c_[logs, x[:, 26] * pivot], means, widths).sum(axis=1)
        return values - logs.sum(axis=1) + np.log(pivot) + of_flat(x[:, :6])

    def exact(rng: Generator, n: int) -> Floats:
        x, noise = (
            np.c_[draw_flat(rng, n), rng.normal(size=(n, 13)), np.ones((n, 8))],
            rng.normal(size=(n, 8)),
        )
        # Omega_m fixes A_s, and those two fix the rest.
        for _ in range(3):
            means, pivot = centres(x)
            values = means + widths * noise
            x[:, 19:] = np.c_[np.exp(values[:, :7]), values[:, 7] / pivot]
        return x

    fields = factorised(lower, upper, [*ranges], dict.fromkeys(range(6, 19), (0.0, 1.0)))
    log_z = log_mean - float(np.log(upper - lower)[19:].sum())
    return Problem(**fields, log_likelihood=log_likelihood, log_z=log_z, exact=exact)


def dense_map(rng: Generator, d: int) -> Problem:
    """A third of the latent coordinates move all the others through a random network. Then all are mixed."""
    drivers = d // 3
    inward, offsets = rotation(rng, drivers), rng.normal(0, 0.7, drivers)
    outward = rng.normal(0, 1.2 / np.sqrt(drivers), (drivers, d - drivers))

    def shift(z: Floats) -> Floats:
        return np.c_[np.zeros((len(z), drivers)), np.tanh(z[:, :drivers] @ inward + offsets) @ outward]

    def exact(rng: Generator, n: int) -> Floats:
        z = rng.standard_normal((n, d))
        return z + shift(z)

    return boxed(
        rng, lambda y: log_standard(y - shift(y)), exact, units(rng, d) * correlating(rng, d), reach=12
    )


def bent(rng: Generator, d: int) -> Problem:
    """Three parameters bend all the others, which are correlated with each other. The columns are shuffled."""
    bends, matrix = rng.normal(0, 0.1, (3, d - 3)), np.eye(d)
    matrix[3:, 3:] = correlating(rng, d - 3, 0.4)

    def shift(z: Floats) -> Floats:
        return np.c_[np.zeros((len(z), 3)), (z[:, :3] ** 2 - 1) @ bends]

    def exact(rng: Generator, n: int) -> Floats:
        z = rng.standard_normal((n, d))
        return z + shift(z)

    return boxed(
        rng, lambda y: log_standard(y - shift(y)), exact, units(rng, d) * rng.permutation(matrix), reach=12
    )


def population(rng: Generator, d: int) -> Problem:
    """Objects with noisy measurements, whose true values scatter by tau about mu. Those two come last."""
    errors = rng.uniform(0.5, 1.5, d - 2)
    data = rng.normal(0, np.hypot(1, errors))
    lower, upper = np.r_[np.full(d - 2, -15.0), -15, 0.1], np.r_[np.full(d - 2, 15.0), 15, 3]
    taus = np.linspace(0.1, 3, 5801)
    precisions = 1 / (errors**2 + taus[:, None] ** 2)
    total = precisions.sum(axis=1)
    mus = precisions @ data / total
    log_marginal = _log_normal(data, mus[:, None], precisions**-0.5).sum(axis=1) + np.log(TURN / total) / 2

    def log_likelihood(x: Floats) -> Floats:
        return (_log_normal(x[:, :-2], data, errors) + _log_normal(x[:, :-2], x[:, -2:-1], x[:, -1:])).sum(
            axis=1
        )

    def exact(rng: Generator, n: int) -> Floats:
        cells = rng.choice(len(taus), n, p=special.softmax(log_marginal))
        tau = (taus[cells] + rng.uniform(-0.5, 0.5, n) * (taus[1] - taus[0])).clip(0.1, 3)[:, None]
        mu = rng.normal(mus[cells], total[cells] ** -0.5)[:, None]
        variances = 1 / (errors**-2 + tau**-2)
        return np.c_[rng.normal(variances * (data / errors**2 + mu / tau**2), np.sqrt(variances)), mu, tau]

    log_z = special.logsumexp(log_marginal) + math.log(taus[1] - taus[0]) - np.log(upper - lower).sum()
    return Problem(**factorised(lower, upper), log_likelihood=log_likelihood, log_z=float(log_z), exact=exact)
