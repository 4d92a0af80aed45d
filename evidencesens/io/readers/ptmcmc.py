"""PTMCMCSampler's folder, with the names and priors that enterprise_extensions saves in it.

A chain's file is named for its temperature. Each row has the parameters, ln posterior, ln L and two acceptance rates.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from evidencesens.arrays import Columns
from evidencesens.errors import ReadError, SpecError
from evidencesens.io.columns import default_names, likelihood_from, named
from evidencesens.io.files import existing, matching, plain_name, read_text
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.text import read_head, read_table, to_number
from evidencesens.messages import listed, option
from evidencesens.priors import spec
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Density
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples, Source

# The sampler's own columns, which follow the parameters.
N_OWN_COLUMNS = 4

_CHAIN = r"chain_(\d+(\.\d+)?(e\+\d+)?|hot)\.txt"
_COLD_CHAIN = r"chain_1(\.0)?\.txt"
_SIDE_FILE = r"(jumps|.+_jump|pars|priors|runtime_info)\.txt|cov\.npy"
# enterprise's priors as specs. Its LinearExp is flat in 10^x.
_SPECS = {
    "Uniform": "{name} ~ uniform({pmin!r}, {pmax!r})",
    "Normal": "{name} ~ normal({mu!r}, {sigma!r})",
    "TruncNormal": "{name} ~ truncnormal({mu!r}, {sigma!r}, {pmin!r}, {pmax!r})",
    "LinearExp": "10**{name} ~ uniform(10**({pmin!r}), 10**({pmax!r}))",
}


def root_of(file: Path) -> Path | None:
    """The chain at temperature 1 stands for the run. Without one, any other chain does, so that `read` can say why."""
    name = plain_name(file)
    if not re.fullmatch(f"{_CHAIN}|{_SIDE_FILE}", name, re.I):
        return None
    chains = matching(file.parent, _COLD_CHAIN) or matching(file.parent, _CHAIN)
    if not chains:
        return None
    chain = file if file in chains and re.fullmatch(_COLD_CHAIN, name, re.I) else chains[0]
    if existing(file.parent / "jumps.txt"):
        return chain
    # Published runs often keep only the chain and its names.
    names = _listed_names(file.parent)
    return chain if names and read_head(chain).width == len(names) + N_OWN_COLUMNS else None


def _listed_names(folder: Path) -> list[str]:
    file = existing(folder / "pars.txt")
    lines = map(str.strip, read_text(file).splitlines()) if file else ()
    return [line for line in lines if line and not line.startswith("#")]


def read(root: Path, options: ReadOptions) -> Samples:
    if not re.fullmatch(_COLD_CHAIN, plain_name(root), re.I):
        raise ReadError(
            f"{root}: is a hot chain of PTMCMCSampler; the posterior is in chain_1.txt or chain_1.0.txt, "
            "and neither is here"
        )
    table = read_table(root)
    if len(table.columns) <= N_OWN_COLUMNS:
        raise ReadError(
            f"{root}: has {len(table.columns)} columns, where there must be {N_OWN_COLUMNS + 1} or more"
        )
    *parameters, log_posterior, log_likelihood, acceptance, swaps = table.columns
    if (abs(np.array([acceptance, swaps]) - 0.5) > 0.5).any():
        raise ReadError(
            f"{root}: does not end in two acceptance rates, as PTMCMCSampler's chains do; read it with "
            + option("format", "table")
        )
    notes = list(table.notes)
    names = list(options.names) or _listed_names(root.parent)
    if not names:
        notes.append("there is no pars.txt, so the files hold no names; give them with " + option("names"))
    origin = option("names") if options.names else "pars.txt"
    columns = named(
        names or default_names(len(parameters)),
        parameters,
        f"{root}, less its last four columns, with " + origin,
    )
    side_files = [existing(root.parent / name) for name in ("pars.txt", "priors.txt")]
    prior = Prior()
    if side_files[1]:
        own_names = _listed_names(root.parent)
        prior = _enterprise_prior(side_files[1], dict(zip(own_names, columns, strict=False)), columns)
        if unknown := [name for name in columns if name not in prior.parameters]:
            notes.append(f"priors.txt states no prior that is known here for {listed(unknown)}")
    files = tuple(str(file) for file in (root, *side_files) if file)
    return Samples(
        columns=columns,
        sampled=tuple(columns),
        log_weights=np.zeros(table.n_rows),
        kind="mcmc",
        source=Source("ptmcmc", str(root), files, tuple(notes), details={"sampler": "ptmcmc"}),
        log_likelihood=log_likelihood,
        log_prior=likelihood_from(log_posterior, log_likelihood),
        log_posterior=log_posterior,
        prior=prior,
    )


def _enterprise_prior(file: Path, column_of: dict[str, str], columns: Columns) -> Prior:
    """Each line is NAME:Class(key=number, ...), and then [N] for the N columns NAME_0, NAME_1, ...

    A class whose arguments are arrays or other parameters is left for the user to state.
    """
    scope = Scope(columns, tuple(columns))
    densities: list[Density] = []
    for line in read_text(file).splitlines():
        match = re.fullmatch(r"([^:]+):(\w+)\(([^()]*)\)(\[\d+\])?", line.strip())
        if match is None or match[2] not in _SPECS:
            continue
        pairs = (argument.partition("=") for argument in match[3].split(","))
        numbers = {key.strip(): value for key, _, text in pairs if (value := to_number(text)) is not None}
        pattern = re.escape(match[1]) + (r"_\d+" if match[4] else "")
        for name in (name for listed_name, name in column_of.items() if re.fullmatch(pattern, listed_name)):
            with suppress(KeyError, SpecError):
                densities += spec.read(
                    _SPECS[match[2]].format(name=name_text(name), **numbers), scope
                ).densities
    return Prior(tuple({density.names: density for density in densities}.values()))
