"""Priors that depend on other parameters: conditional densities, relations, simplices and ordered sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError
from evidencesens.priors.compound import list_text
from evidencesens.priors.expressions import Expr, name_text
from evidencesens.priors.factors import Density
from evidencesens.priors.families import Beta, Family, require
from evidencesens.priors.per_row import per_row


def targets_text(names: Sequence[str]) -> str:
    listed = ", ".join(map(name_text, names))
    return f"({listed})" if names[1:] else listed


@dataclass(frozen=True)
class Conditional(Density):
    """`name ~ call`, where the family's arguments read other parameters. It is normalised at each of their values."""

    name: str
    call: Expr

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.call.names

    @property
    def text(self) -> str:
        return f"{name_text(self.name)} ~ {self.call.text}"

    @property
    def has_holes(self) -> bool:
        return True

    @np.errstate(all="ignore")
    def log_density(self, columns: Columns) -> Floats:
        values = per_row(self.call, columns).log_pdf(columns[self.name])
        return np.where(np.isnan(values), -np.inf, values)

    @np.errstate(all="ignore")
    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        return {self.name: per_row(self.call, columns).ppf(unit[:, 0])}


class Singular(Density):
    """A prior that is known only by placing points, since it may lie on a curve or a surface."""

    @property
    def has_point(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        """As for a fixed value, it adds nothing to the density of the other parameters."""
        return np.zeros(len(columns[self.names[0]]))


@dataclass(frozen=True)
class Relation(Singular):
    """`name = expr` of other parameters, which keep their priors."""

    name: str
    expr: Expr

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.expr.names

    @property
    def dimensions(self) -> int:
        return 0

    @property
    def text(self) -> str:
        return f"{name_text(self.name)} = {self.expr.text}"

    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        return {self.name: self.expr(columns)}


@dataclass(frozen=True)
class Computed(Singular):
    """`outputs` as a Python function of the parameters `arguments`. It returns them in order, or by name."""

    outputs: tuple[str, ...]
    arguments: tuple[str, ...]
    function: Callable[..., Any]

    @property
    def names(self) -> tuple[str, ...]:
        return self.outputs

    @property
    def parents(self) -> tuple[str, ...]:
        return self.arguments

    @property
    def dimensions(self) -> int:
        return 0

    @property
    def text(self) -> str:
        name = getattr(self.function, "__name__", "function").strip("<>")
        return f"{targets_text(self.outputs)} = <{name}>({', '.join(self.arguments)})"

    @np.errstate(all="ignore")
    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        inputs = [columns[name] for name in self.arguments]
        try:
            returned = self._in_order(self.function(*inputs))
        except (TypeError, ValueError):  # It was written for single numbers.
            rows = [self._in_order(self.function(*row)) for row in zip(*inputs, strict=True)]
            returned = list(zip(*rows, strict=True))
        try:
            pairs = zip(self.outputs, returned, strict=True)
            return {name: np.broadcast_to(np.asarray(x, float), len(unit)).copy() for name, x in pairs}
        except (TypeError, ValueError):
            raise SpecError(
                f"{self.text}: the function must return {', '.join(self.outputs)} for each point"
            ) from None

    def _in_order(self, returned: Any) -> Any:
        if isinstance(returned, Mapping):
            return [returned[name] for name in self.outputs if name in returned]
        if len(self.outputs) == 1 and not isinstance(returned, tuple):
            return [returned]
        is_rows = isinstance(returned, np.ndarray) and len(returned) != len(self.outputs)
        return returned.T if is_rows else returned

    def __reduce__(self) -> tuple[Callable[..., Computed], tuple[Any, ...]]:
        # The standard pickle cannot hold a lambda, or a function that was defined inside another.
        import cloudpickle

        return _unpickled, (self.outputs, self.arguments, cloudpickle.dumps(self.function))


def _unpickled(outputs: tuple[str, ...], arguments: tuple[str, ...], function: bytes) -> Computed:
    import cloudpickle

    return Computed(outputs, arguments, cloudpickle.loads(function))


@dataclass(frozen=True)
class Dirichlet(Density):
    """All but the last of some fractions that sum to one. There is one more of `alphas` than of `fractions`."""

    fractions: tuple[str, ...]
    alphas: tuple[float, ...]

    def __post_init__(self) -> None:
        require(all(0 < alpha < math.inf for alpha in self.alphas), self.text, "its numbers must be positive")

    @property
    def names(self) -> tuple[str, ...]:
        return self.fractions

    @property
    def text(self) -> str:
        return f"{targets_text(self.fractions)} ~ dirichlet({list_text(self.alphas)})"

    @property
    def has_holes(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        x = np.column_stack([columns[name] for name in self.fractions])
        x, alphas = np.column_stack([x, 1 - x.sum(axis=1)]), np.array(self.alphas)
        constant = scipy.special.gammaln(alphas.sum()) - scipy.special.gammaln(alphas).sum()
        with np.errstate(invalid="ignore"):
            return np.where(
                (x >= 0).all(axis=1), scipy.special.xlogy(alphas - 1, x).sum(axis=1) + constant, -np.inf
            )

    def draw(self, unit: Floats) -> Floats:
        # Each fraction takes a beta-distributed share of what the earlier ones left.
        later = np.cumsum(self.alphas[::-1])[::-1][1:]
        shares = scipy.special.betaincinv(self.alphas[:-1], later, unit)
        left = np.cumprod(np.column_stack([np.ones(len(unit)), 1 - shares[:, :-1]]), axis=1)
        return shares * left

    def marginal(self, name: str) -> Family:
        alpha = self.alphas[self.fractions.index(name)]
        return Beta(alpha, sum(self.alphas) - alpha)


@dataclass(frozen=True)
class Ordered(Density):
    """Independent draws from `family`, put in rising order."""

    parameters: tuple[str, ...]
    family: Family

    def __post_init__(self) -> None:
        require(self.family.proper, self.text, "the family must be proper")

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @property
    def text(self) -> str:
        return f"{targets_text(self.parameters)} ~ ordered({self.family.text})"

    @property
    def has_holes(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        x = np.array([columns[name] for name in self.parameters])
        total = np.sum([self.family.log_pdf(values) for values in x], axis=0) + math.lgamma(len(x) + 1)
        return np.where((np.diff(x, axis=0) >= 0).all(axis=0), total, -np.inf)

    def draw(self, unit: Floats) -> Floats:
        # Each is the least of those that are left. Unlike sorting, this map is smooth and one to one.
        above = np.cumprod((1 - unit) ** (1 / np.arange(len(self.parameters), 0, -1)), axis=1)
        return np.column_stack([self.family.ppf(levels) for levels in (1 - above).clip(1e-15, 1 - 1e-15).T])
