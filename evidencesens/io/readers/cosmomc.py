"""The prior that CosmoMC applied, from the settings in its .inputparams file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from evidencesens.arrays import Columns
from evidencesens.errors import ReadError
from evidencesens.io.readers.getdist_priors import Limits
from evidencesens.io.text_fields import to_number
from evidencesens.priors.expressions import Expr, chained, column, number
from evidencesens.priors.factors import Cut, Factor, Term, Univariate
from evidencesens.priors.families import Normal, Uniform
from evidencesens.priors.prior import Prior


@dataclass(frozen=True)
class Settings:
    values: Mapping[str, str]
    where: str

    def numbers(self, key: str, least: int = 1) -> list[float]:
        """The numbers that a key holds; none if it is absent or blank."""
        found = [to_number(field) for field in self.values.get(key, "").replace(",", " ").split()]
        if None in found or 0 < len(found) < least:
            raise ReadError(f"{self.where}: {key} = {self.values[key][:60]} is not {least} or more numbers")
        return [value for value in found if value is not None]

    def number(self, key: str, default: float) -> float:
        return next(iter(self.numbers(key)), default)

    def bracketed(self, word: str) -> list[str]:
        return [key[len(word) + 1 : -1] for key in self.values if key.startswith(f"{word}[")]

    @property
    def temperature(self) -> float:
        """Action 1 is importance sampling, whose output has a temperature of its own."""
        temperature = self.number("redo_temp" if self.number("action", 0) == 1 else "temperature", 1)
        if not 0 < temperature < math.inf:
            raise ReadError(f"{self.where}: the temperature must be a positive number")
        return temperature

    @property
    def varied(self) -> dict[str, tuple[float, float]]:
        """`param[x] = centre min max start_width proposal_width`."""
        given = {name: self.numbers(f"param[{name}]") for name in self.bracketed("param")}
        return {
            name: (row[1], row[2])
            for name, row in given.items()
            if len(row) >= 5 and row[4] and row[1] < row[2]
        }

    def gaussian(self, key: str) -> tuple[float, float] | None:
        row = self.numbers(key, 2)
        return (row[0], row[1]) if row and row[1] > 0 else None


def stated_prior(settings: Settings, ranges: Limits, sampled: Sequence[str], columns: Columns) -> Prior:
    limits = {name: ends for name, ends in ranges.items() if ends[0] < ends[1]} | settings.varied
    densities = [
        Univariate(
            name,
            Normal(*shape, *limits[name])
            if (shape := settings.gaussian(f"prior[{name}]"))
            else Uniform(*limits[name]),
        )
        for name in sampled
        if name in limits
    ]
    extras = [
        *_combinations(settings, columns),
        *_on_derived(settings, [n for n in columns if n not in sampled]),
    ]
    return Prior(tuple(densities), tuple(extras))


def _combinations(settings: Settings, columns: Columns) -> list[Factor]:
    terms: list[Factor] = []
    for key in settings.bracketed("linear_combination"):
        names = settings.values[f"linear_combination[{key}]"].split()
        weights, shape = (
            settings.numbers(f"linear_combination_weights[{key}]"),
            settings.gaussian(f"prior[{key}]"),
        )
        if len(names) != len(weights):
            raise ReadError(f"{settings.where}: linear_combination[{key}] needs a weight for each name")
        parts = [
            column(name) if name in columns else number(settings.number(f"param[{name}]", 0))
            for name in names
        ]
        if shape and any(part.names for part in parts):
            parts = [x if w == 1 else Expr("*", (number(w), x)) for w, x in zip(weights, parts, strict=True)]
            terms.append(Term(reduce(lambda a, b: Expr("+", (a, b)), parts), Normal(*shape)))
    return terms


def _on_derived(settings: Settings, derived: list[str]) -> list[Factor]:
    """What CosmologyParameterizations.f90 imposes when it solves for H0 and the reionisation redshift."""
    extras: list[Factor] = []
    if (
        settings.values.get("parameterization", "theta") == "theta"
        and settings.values.get("generic_mcmc") != "T"
    ):
        if "H0" in derived and "theta" in settings.bracketed("param"):
            ends = number(settings.number("H0_min", 40)), number(settings.number("H0_max", 100))
            extras.append(Cut(chained([ends[0], column("H0"), ends[1]], ["<=", "<="])))
        if "zrei" in derived and (least := settings.number("use_min_zre", 0)) > 0:
            extras.append(Cut(Expr(">=", (column("zrei"), number(least)))))
    for name, key in (("H0", "H0_prior"), ("zrei", "zre_prior")):
        if name in derived and (shape := settings.gaussian(key)):
            extras.append(Term(column(name), Normal(*shape)))
    return extras
