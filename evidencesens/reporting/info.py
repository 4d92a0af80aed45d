"""What was read, on one screen. Users' text is never read as markup."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType

from evidencesens.analyses.info import Info, Parameter
from evidencesens.audit import Finding
from evidencesens.messages import counted
from evidencesens.reporting.tables import listing, table
from evidencesens.reporting.wording import log_number, measured

MAX_LISTED_NAMES, MOST_CHARACTERS = 24, 200
_KINDS = {"nested": "a nested run", "independent": "independent draws"}
_SPOILT = {
    "nothing": "Warning",
    "constant": "Spoils ln Z",
    "values": "Spoils ln L",
    "parameters": "Spoils priors",
    "everything": "Spoils all",
}


def info_view(info: Info) -> RenderableType:
    files = f", {counted(len(info.files), 'file')}" if info.files else ""
    top = [("Read", f"{info.path or 'from memory'} ({info.format}{files})"), ("Rows", _rows(info))]
    lines = [
        ("Derived", _names(info.derived)),
        ("Not in the files", _names(info.missing)),
        ("Defined", _names([_short(text) for text in info.definitions])),
        *(("Also in the prior", _short(text)) for text in info.prior_factors),
        ("ln L", _log_likelihood(info)),
        ("Sampler's ln Z", _sampler(info)),
        ("Noise ln Z", "" if info.noise_log_z is None else log_number(info.noise_log_z, None)),
        *(("Note", note) for note in info.notes),
        *(("Warning", text) for text in info.warnings if text not in [f.message for f in info.findings]),
        *((_SPOILT[finding.spoils], finding.message) for finding in info.findings),
        _verdict(info.evidence_obstacle, info.findings),
    ]
    return Group(listing(top), "", _parameters(info), "", listing(line for line in lines if line[1]))


def _rows(info: Info) -> str:
    chains = counted(info.chains, "walker" if info.kind == "ensemble" else "chain")
    parts = [f"{info.rows:,} from {_KINDS.get(info.kind, chains)}"]
    parts += [f"{info.burn_in_rows:,} burn-in"] if info.burn_in_rows else []
    parts += [f"{info.distinct_rows:,} distinct ones kept", f"about {info.effective_rows:,.0f} effective"]
    return ", ".join(parts) + ("" if info.r_hat is None else f"; R-hat {info.r_hat:.3f}")


def _parameters(info: Info) -> RenderableType:
    sampled = info.sampled
    columns = {
        "sampled": [parameter.name for parameter in sampled],
        "prior": [_prior(parameter, info.prior_factors) for parameter in sampled],
        "range of the rows" if sampled[0].mean is None else "mean ± sd": list(map(_spread, sampled)),
        "unit": [parameter.unit or "" for parameter in sampled],
        "physical value": ["" if p.scale == 1 else f"stored x {p.scale:g}" for p in sampled],
    }
    shown = {header: cells for header, cells in columns.items() if any(cells)}
    return table(list(shown), zip(*shown.values(), strict=True))


def _prior(parameter: Parameter, factors: Sequence[str]) -> str:
    text = "see below" if parameter.prior in factors else _short(parameter.prior or "not stated")
    return text + (", periodic" if parameter.periodic else "")


def _spread(parameter: Parameter) -> str:
    if parameter.mean is None or parameter.sd is None:
        return f"{parameter.lowest:.5g} to {parameter.highest:.5g}"
    return measured(parameter.mean, parameter.sd)


def _log_likelihood(info: Info) -> str:
    if info.max_log_likelihood is None:
        return "absent" + (
            "; there is only ln(L x prior), up to a constant" if info.has_log_posterior else ""
        )
    mean = "" if info.mean_log_likelihood is None else f", mean {info.mean_log_likelihood:.2f}"
    return f"highest {info.max_log_likelihood:.2f}{mean}"


def _sampler(info: Info) -> str:
    if info.sampler_log_z is None:
        return ""
    value = log_number(info.sampler_log_z, info.sampler_log_z_err)
    return f"{value}, with excluded regions as {info.sampler_convention}"


def _verdict(obstacle: str | None, findings: Sequence[Finding]) -> tuple[str, str]:
    if obstacle is None:
        return "ln Z", "nothing is missing"
    told = any(finding.message in obstacle for finding in findings)
    return "No ln Z", "see the faults above" if told else obstacle


def _names(names: Sequence[str]) -> str:
    rest = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {rest} more (--json lists all)" if rest > 0 else "")


def _short(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 3] + "..."
