"""MontePython's log.param, which it runs as Python and which is here only parsed."""

from __future__ import annotations

import ast
import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from evidencesens.errors import ReadError
from evidencesens.io.files import read_text
from evidencesens.priors.lambdas import MAX_LAMBDA_CHARACTERS, read_lambda

_ENTRY = re.compile(r"""data\.parameters\s*\[\s*(['"])(.+?)\1\s*\]\s*=(.*)""")
_SETTING = re.compile(r"(\w+)\.([^\s=]+)\s*=(.*)")


@dataclass(frozen=True)
class Parameter:
    """`[start, min, max, sigma, scale, role]`, all in the chain's stored units."""

    start: float
    lo: float
    hi: float
    varied: bool
    scale: float
    role: str
    gaussian: tuple[float, float] | None  # from `..., 'gaussian', mean, sd]`


@dataclass(frozen=True)
class LogParam:
    parameters: dict[str, Parameter]  # by the chain's names, from which "*" is dropped
    settings: dict[str, dict[str, str]]  # for "data" and each likelihood, the text of each value

    @property
    def sampled(self) -> list[str]:
        return [name for name, p in self.parameters.items() if p.varied and not p.role.startswith("derived")]

    @property
    def derived(self) -> list[str]:
        roles = ("derived", "derived_lkl")
        return [name for role in roles for name, p in self.parameters.items() if p.role == role]

    @property
    def likelihoods(self) -> list[str]:
        return words(self.settings.get("data", {}).get("experiments", ""))


def words(text: str) -> list[str]:
    return re.findall(r"""['"]([^'"]+)['"]""", text.partition("#")[0])


def constant(text: str) -> float | None:
    """The value of plain arithmetic on numbers."""
    body = read_lambda(f"lambda: {text}")[1]
    return None if body is None or math.isnan(value := float(body({}))) else value


def read_log_param(file: Path) -> LogParam:
    found = LogParam({}, {})
    for number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
        if match := _ENTRY.fullmatch(line):
            if (parameter := _parameter(match[3])) is None:
                raise ReadError(f"{file}, line {number}: expected [start, min, max, sigma, scale, 'role']")
            found.parameters[match[2].replace("*", "")] = parameter
        elif match := _SETTING.fullmatch(line):
            found.settings.setdefault(match[1], {})[match[2]] = match[3].strip()
    if not found.sampled:
        raise ReadError(f"{file}: lists no varied parameter")
    return found


def _parameter(text: str) -> Parameter | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip()[:MAX_LAMBDA_CHARACTERS], mode="eval").body
        items = list(map(ast.unparse, tree.elts)) if isinstance(tree, ast.List | ast.Tuple) else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if len(items) < 6:
        return None
    # The integer -1 means no limit, while -1.0 is one.
    lo, hi = (
        end if item in ("None", "-1") else constant(item)
        for item, end in ((items[1], -math.inf), (items[2], math.inf))
    )
    sigma, scale = constant(items[3]), constant(items[4])
    if lo is None or hi is None or sigma is None or not scale:
        return None
    gaussian = None
    if items[6:] and items[6].strip("'").lower() == "gaussian":
        mean, sd = map(constant, [*items[7:], "", ""][:2])
        if mean is None or not sd:
            return None
        gaussian = mean, sd
    return Parameter(constant(items[0]) or 0.0, lo, hi, sigma != 0, scale, items[5].strip("'"), gaussian)
