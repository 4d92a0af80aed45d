"""The symbols that papers use for cosmological parameters, for chains that bring no labels."""

from __future__ import annotations

import re

from evidencesens.tables.safe_math import GREEK

_COSMOSIS = "cosmological_parameters--"
# Each symbol, with its names in CAMB, CLASS, CosmoMC and CosmoSIS. CosmoSIS writes h as h0 and Omega as omega, which
# mean other things elsewhere, so those count only with their section.
_NAMES = {
    r"\Omega_\mathrm{b} h^2": "ombh2 omegabh2 Obh2",
    r"\Omega_\mathrm{c} h^2": "omch2 omegach2 Och2",
    r"\Omega_\mathrm{m} h^2": "ommh2 omegamh2",
    r"\Omega_\nu h^2": "omnuh2 omeganuh2",
    r"\omega_\mathrm{cdm}": "omega_cdm",
    r"\Omega_\mathrm{m}": f"omegam Omega_m Omegam OmegaM om Om Om0 {_COSMOSIS}omega_m",
    r"\Omega_\mathrm{b}": f"omegab Omega_b Ob Ob0 {_COSMOSIS}omega_b",
    r"\Omega_\mathrm{c}": f"omegac Omega_c Omega_cdm {_COSMOSIS}omega_c",
    r"\Omega_K": "omk omegak Omega_k omega_k",
    r"\Omega_\Lambda": f"omegal Omega_Lambda {_COSMOSIS}omega_lambda",
    "H_0": f"H0 {_COSMOSIS}hubble",
    "h": f"h {_COSMOSIS}h0",
    r"h r_\mathrm{d}": "hrdrag hrd",
    r"r_\mathrm{d}": "rdrag r_d rd rs_drag",
    r"100\theta_\mathrm{MC}": "theta_MC_100",
    r"100\theta_\mathrm{s}": "100theta_s 100*theta_s theta_s_100",
    r"\tau": "tau tau_reio",
    r"z_\mathrm{re}": "zrei z_reio",
    r"A_\mathrm{s}": "As A_s a_s",
    r"\ln(10^{10} A_\mathrm{s})": "logA ln10^{10}A_s ln_A_s_1e10 log1e10as",
    r"n_\mathrm{s}": "ns n_s",
    r"\mathrm{d}n_\mathrm{s}/\mathrm{d}\ln k": "nrun n_run",
    "r": "r r_t",
    r"n_\mathrm{t}": "nt n_t",
    r"\sigma_8": "sigma8 sigma_8 sigma8_input",
    "S_8": "S8 S_8 s_8",
    r"\Sigma m_\nu": "mnu sum_mnu M_tot Mnu",
    r"N_\mathrm{eff}": "nnu Neff N_eff",
    r"Y_\mathrm{P}": "yhe YHe",
    r"A_\mathrm{L}": "Alens A_L A_lens",
    "w": "w",
    "w_0": "w0 w_0 w0_fld",
    "w_a": "wa w_a wa_fld",
    r"f_\mathrm{NL}": "fnl fNL f_NL",
    r"f_\mathrm{EDE}": "fEDE f_ede f_EDE",
    "M_B": "MB Mb M_B",
}
_SYMBOLS = {name: symbol for symbol, names in _NAMES.items() for name in names.split()}
_UNITS = {r"\Sigma m_\nu": r"\mathrm{eV}", "H_0": r"\mathrm{km\,s^{-1}\,Mpc^{-1}}"}


def short_name(name: str) -> str:
    """A name without its CosmoSIS section."""
    return name.rpartition("--")[2]


def cosmological_symbol(name: str) -> str:
    """The symbol of a common cosmological parameter, and otherwise ""."""
    if name.lower().startswith(_COSMOSIS):  # CosmoSIS writes derived names in upper case.
        return _SYMBOLS.get(name.lower()) or _SYMBOLS.get(short_name(name.lower()), "")
    return _SYMBOLS.get(name, "")


def symbol(name: str) -> str:
    """That symbol, or the one that a name such as x, beta or alpha_1 spells out, and otherwise ""."""
    if known := cosmological_symbol(name):
        return known
    spelt = re.fullmatch(r"([A-Za-z]+)(?:_?(\d+))?", short_name(name))
    if not spelt or not (len(spelt[1]) == 1 or spelt[1] in GREEK):
        return ""
    return "\\" * (spelt[1] in GREEK) + spelt[1] + (f"_{{{spelt[2]}}}" if spelt[2] else "")


def unit(name: str) -> str:
    """The unit in which every code holds a parameter, in LaTeX, or ""."""
    return _UNITS.get(cosmological_symbol(name), "")
