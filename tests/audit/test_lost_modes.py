"""Exact nested runs of two equal Gaussian modes, in which one mode's new points stop at some contour."""

import numpy as np
import pytest

import evidencesens as es
from evidencesens.audit import lost_modes

CENTRE, LIVE = np.array([8.0, 0.0]), 100


def nested_run(seed, dies_at, lesser_height=0.0):
    """Each mode fills a disc of radius 7. The one at -CENTRE fades out as its contour shrinks to `dies_at`."""
    rng = np.random.default_rng(seed)
    log_volume = -np.cumsum(rng.exponential(1 / LIVE, 12 * LIVE))
    radius, angle = 7 * np.exp(log_volume / 2), rng.uniform(0, 2 * np.pi, len(log_volume))
    lesser = rng.random(len(radius)) < 0.5 * np.clip((radius - dies_at) / (7 - dies_at), 0, 1) ** bool(
        dies_at
    )
    x = np.where(lesser[:, None], -CENTRE, CENTRE) + radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    log_l = -(radius**2) / 2 + lesser * lesser_height
    return es.read(
        x,
        names=["x", "y"],
        log_likelihood=log_l,
        log_weights=log_l - np.arange(len(x)) / LIVE,
        prior="x ~ uniform(-15, 15); y ~ uniform(-7, 7)",
        kind="nested",
    )


def truth(lesser_height=0.0):
    return np.log(2 * np.pi * (1 + np.exp(lesser_height)) / (30 * 14))


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_died_out_withholds_every_number(seed):
    (fault,) = nested_run(seed, dies_at=2.5).faults()
    assert "died out" in fault.text


def test_without_the_check_ln_z_lacks_that_mode(monkeypatch):
    monkeypatch.setattr(lost_modes, "checked", lambda audit: audit)
    result = es.evidence(nested_run(0, dies_at=2.5))
    assert result.log_z < truth() - max(0.5, 5 * result.log_z_err)


def test_a_slight_mode_that_died_out_enters_the_error():
    result = es.evidence(nested_run(0, dies_at=2.5, lesser_height=-3.5))
    assert abs(result.log_z - truth(-3.5)) < 2 * result.log_z_err < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lesser_height", [0, -3])
def test_modes_that_live_are_not_doubted(seed, lesser_height):
    assert not any("died out" in text for text in nested_run(seed, 0, lesser_height).warnings)
