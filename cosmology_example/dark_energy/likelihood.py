"""DESI DR2 BAO, a compressed CMB and Union3, for a flat w0-wa cosmology.

The sound horizons and z_* are power laws about Planck's best fit, so this approximates DESI's analysis
(arXiv:2503.14738) and is not it. It costs microseconds, so every answer can be checked by integration.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path

import numpy as np

from evidencesens.arrays import Floats

FOLDER = Path(__file__).resolve().parents[2] / "chains" / "dark_energy"
# DESI's flat priors.
BOX = {"H0": (20, 100), "ombh2": (0.005, 0.1), "omch2": (0.001, 0.99), "w": (-3, 1), "wa": (-3, 2)}
PRIOR = "; ".join(f"{name} ~ uniform({lo}, {hi})" for name, (lo, hi) in BOX.items())

HUBBLE_DISTANCE = 2997.92458  # c / (100 km/s/Mpc), in Mpc
OMEGA_NEUTRINO, OMEGA_RADIATION = 0.06 / 93.14, 2.4728e-5 * (1 + 0.2271 * 2.03)
# Gauss-Legendre nodes in sqrt(a), in which the distance's integrand is smooth.
LOW_Z_NODES, CMB_NODES = 8, 32


@cache
def measured(name: str) -> dict[str, np.ndarray]:
    """One data set's published figures, with its precision matrix."""
    data = {
        key: np.array(value)
        for key, value in json.loads((FOLDER / "measurements.json").read_text())[name].items()
    }
    precision = np.linalg.inv(data["covariance"])
    if name == "supernovae":  # Their absolute magnitude is not known, so a constant offset is projected out.
        total = precision.sum(axis=0)
        precision = precision - np.outer(total, total) / total.sum()
    return data | {"precision": precision}


def chi_square(name: str, predicted: Floats) -> Floats:
    residual = predicted - measured(name)["mean"]
    return (residual @ measured(name)["precision"] * residual).sum(axis=-1)


@cache
def _nodes(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@np.errstate(all="ignore")
def log_likelihoods(x: Floats, supernova_weight: float = 1.0) -> Floats:
    """-chi^2 / 2 at each row of (H0, ombh2, omch2, w, wa). A larger `supernova_weight` moves Lambda further out."""
    hubble, baryons, dark_matter, w, wa = x.T[:, :, None, None]
    both = baryons + dark_matter
    matter = both + OMEGA_NEUTRINO

    def hubble_distance(a: Floats) -> Floats:
        evolution = np.exp(-3 * (1 + w + wa) * np.log(a) - 3 * wa * (1 - a))
        dark_energy = ((hubble / 100) ** 2 - matter - OMEGA_RADIATION) * evolution
        return HUBBLE_DISTANCE / np.sqrt((matter + OMEGA_RADIATION / a) / a**3 + dark_energy)

    def comoving_distance(z: Floats, count: int) -> Floats:
        nodes, weights = _nodes(count)
        start = (1 + z) ** -0.5
        root = start + (1 - start) * nodes
        return (2 * (1 - start) * hubble_distance(root**2) / root**3) @ weights[:, None]

    bao = measured("bao")
    z, quantity = bao["z"][:, None], bao["quantity"][:, None]
    across, along = comoving_distance(z, LOW_Z_NODES), hubble_distance(1 / (1 + z))
    distance = np.where(
        quantity == "D_M", across, np.where(quantity == "D_H", along, np.cbrt(z * across**2 * along))
    )
    drag_horizon = 147.05 * (baryons / 0.02236) ** -0.13 * (both / 0.1432) ** -0.23
    total = chi_square("bao", (distance / drag_horizon)[..., 0])

    z = measured("supernovae")["z"][:, None]
    modulus = 5 * np.log10((1 + z) * comoving_distance(z, LOW_Z_NODES)) + 25
    total += supernova_weight * chi_square("supernovae", modulus[..., 0])

    horizon = 144.43 * (baryons / 0.02237) ** -0.089 * (both / 0.14237) ** -0.253
    z_star = 1089.92 * (baryons / 0.02237) ** -0.027 * (both / 0.14237) ** 0.0115
    angle = 1.000359 * horizon / comoving_distance(z_star, CMB_NODES)
    total += chi_square("cmb", np.hstack([angle, baryons, both])[..., 0])
    # With w + wa >= 0 there is no era of matter domination.
    return np.where(((w + wa)[:, 0, 0] < 0) & np.isfinite(total), -total / 2, -np.inf)


def log_likelihood(H0: float, ombh2: float, omch2: float, w: float, wa: float) -> float:
    """ln L at one point, in the form that Cobaya and `likelihood=` take."""
    return float(log_likelihoods(np.array([[H0, ombh2, omch2, w, wa]]))[0])
