"""The noise in the weights of a nested run's separate modes."""

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from evidencesens.stats import batches
from evidencesens.stats.modes import splits


def walked_run(seed, d=3, live=100, modes=2):
    """A nested run on equal Gaussians 40 sigma apart, in which each new point stays in the mode of a live one."""
    rng = np.random.default_rng(seed)
    depths, mode = rng.exponential(size=live), np.arange(live) % modes
    dead = []
    for parent, step in zip(rng.integers(1, live, 14 * live), rng.exponential(size=14 * live), strict=True):
        i = int(depths.argmin())
        dead.append((depths[i], mode[i]))
        depths[i], mode[i] = depths[i] + step, mode[(i + parent) % live]
    depths, mode = np.array(dead).T
    radii, x = 19 * np.exp(-depths / d), rng.normal(size=(len(dead), d))
    x *= (radii / np.linalg.norm(x, axis=1))[:, None]
    x[:, 0] += 40 * mode
    log_l = -0.5 * radii**2
    return x, log_l - np.arange(len(dead)) / live, log_l, mode


def test_errors_cover_the_wandering_share_of_a_mode():
    pulls = []
    for seed in range(40):
        x, log_weights, log_l, mode = walked_run(seed, live=150)
        both = batches.nested(log_weights, log_l, x=x), batches.nested(log_weights, log_l)
        shares = [split.mean(normalised_weights(log_weights), mode) for split in both]
        pulls.append([(share.value - 0.5) / share.error for share in shares])
    with_modes, without = np.sqrt(np.mean(np.square(pulls), axis=0))
    assert 0.7 < with_modes < 1.4
    assert without > 3


@pytest.mark.parametrize("modes", [1, 2, 3])
def test_modes_are_found_along_no_axis(modes):
    x, log_weights, _, mode = walked_run(0, d=6, live=200, modes=modes)
    mixing = np.random.default_rng(0).normal(size=(6, 6))
    mixing[1:] *= 30  # No parameter then shows a gap of its own.
    found = list(splits(x @ mixing, normalised_weights(log_weights)))
    assert len(found) == modes - 1
    for rows, in_first in found:
        assert set(mode[rows[in_first]]).isdisjoint(mode[rows[~in_first]])


@pytest.mark.parametrize("shape", ["plain", "bent", "rounded", "heavy"])
def test_one_mode_keeps_its_errors(shape):
    x, log_weights, log_l, _ = walked_run(1, modes=1)
    x[:, 1] = {
        "plain": x[:, 1],
        "bent": x[:, 0] ** 2 + 0.1 * x[:, 1],
        "rounded": (x[:, 1] * 3).round(),
        "heavy": np.sinh(3 * x[:, 1]),
    }[shape]
    assert np.array_equal(
        batches.nested(log_weights, log_l, x=x).drift, batches.nested(log_weights, log_l).drift
    )
