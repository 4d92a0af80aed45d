"""The factors of a prior, and the one interface through which the rest of the package sees them.

A *density* is the whole prior of some sampled parameters. An *extra* factor, such as a cut, multiplies densities.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from evidencesens.arrays import Columns, Floats, Ints, log
from evidencesens.cache import Cache
from evidencesens.errors import SpecError
from evidencesens.priors.compound import Mixture, list_text
from evidencesens.priors.expressions import Expr, column, name_text, number_text
from evidencesens.priors.families import Family, Fixed, Normal, Uniform, require
from evidencesens.stats.estimate import Estimate

# A Python function is evaluated on this many rows when it is stated, so that a later change in it shows.
PROBE_ROWS = 3
# A store keeps a Python function as a column of its values, whose name starts with this.
STORED_FUNCTION = "log_prior_factor_"
# It stands for a marginal that a density cannot give by itself.
UNKNOWN = Uniform(-math.inf, math.inf)


class Part(NamedTuple):
    """The one-dimensional density `family` of the quantity `expr`."""

    expr: Expr
    family: Family


class Factor(ABC):
    """One factor of a prior, or of added data. Each property has the answer for a factor with nothing to say."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The parameters that a density owns, or the columns that any other factor reads."""

    @property
    @abstractmethod
    def text(self) -> str:
        """A statement that parses back to an equal factor."""

    @abstractmethod
    def log_density(self, columns: Columns) -> Floats: ...

    @property
    def parents(self) -> tuple[str, ...]:
        """The other sampled columns that a density depends on, as m2 ~ uniform(3, m1) does on m1."""
        return ()

    @property
    def reads(self) -> tuple[str, ...]:
        """Every column that `log_density` needs."""
        return (*self.names, *self.parents)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it is a function of. They differ from `reads` if a sampler stored its values."""
        return self.reads

    @property
    def is_density(self) -> bool:
        return False

    @property
    def proper(self) -> bool:
        """False for a density that has no finite integral."""
        return True

    @property
    def has_point(self) -> bool:
        """Whether it has no density to take a ratio with: a fixed value, a relation, a forward map or draws."""
        return False

    @property
    def has_holes(self) -> bool:
        """Whether it may be zero at a point that lies within the range of each of its parameters."""
        return any(family.has_gaps for _, family in self.univariate)

    @property
    def is_opaque(self) -> bool:
        """Whether only its values are known, so that nothing can be said of its edges."""
        return False

    @property
    def column_family(self) -> Family | None:
        """The family, if this is simply `name ~ family` for one sampled parameter."""
        return None

    @property
    def univariate(self) -> tuple[Part, ...]:
        """The one-dimensional densities that it is the product of, if it is such a product."""
        return ()

    def with_families(self, families: Sequence[Family]) -> Factor:
        """The same statement, with these families for its `univariate` parts."""
        return self

    @property
    def multivariate(self) -> Density | None:
        """The correlated density that it consists of, if it does."""
        return None

    @property
    def gaussians(self) -> tuple[Gaussian, ...]:
        """The correlated Gaussians that it is the sum of, if it was stated so."""
        return ()

    def with_gaussians(self, gaussians: Sequence[Gaussian]) -> Factor:
        """The same statement, with these in place of its `gaussians`."""
        return self

    @property
    def inequality(self) -> Expr | None:
        """The test, if this is a cut."""
        return None

    @property
    def borrowed(self) -> tuple[tuple[tuple[Expr, ...], Any], ...]:
        """Each `ChainPosterior` that it rests on, after the quantities of this chain that it is evaluated at."""
        return tuple(((expr,), family.fitted) for expr, family in self.univariate if family.fitted)

    def substituted(self, meanings: Mapping[str, Expr]) -> Factor | None:
        """An extra factor with expressions in place of some columns. None if it cannot be written so."""
        return None

    def log_integral_with(self, others: Sequence[Factor]) -> Estimate | None:
        """ln of the integral of its product with the `others`, if it knows that without integrating."""
        return None

    def shown(self, names: Mapping[Expr, str], *, as_data: bool = False) -> str:
        """As `text`, with `names` for the quantities that have them. Added data are written with "~"."""
        if not self.univariate:
            return self.text
        relation = "~" if as_data or self.is_density else "*="
        statements = []
        for expr, family in self.univariate:
            target = name_text(names[expr]) if expr in names else expr.text
            statements.append(f"{target} {'=' if family.is_one_value else relation} {family.text}")
        return "; ".join(statements)

    @cached_property
    def cache(self) -> Cache:
        """The integrals that this factor is a part of. They last as long as the statement does."""
        return Cache()


class Density(Factor):
    """The whole prior of the sampled parameters `names`, before any extra factor multiplies it.

    A subclass overrides `draw`, or `place` if it has parents or parameters of its own.
    """

    @property
    def is_density(self) -> bool:
        return True

    @property
    def fixes(self) -> bool:
        """Whether it holds its parameters, or a function of them, at one value."""
        return any(isinstance(family, Fixed) for _, family in self.univariate)

    @property
    def dimensions(self) -> int:
        """How many coordinates of the unit cube `place` takes."""
        return len(self.names) - sum(isinstance(family, Fixed) for _, family in self.univariate)

    @property
    def own_parameters(self) -> tuple[str, ...]:
        """The model's own parameters, such as a number of e-folds, which are no columns of the chain."""
        return ()

    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        """Points of the unit cube (m x `dimensions`) mapped to values of its `names` and its `own_parameters`.

        `columns` holds the `parents` at each point. A value is NaN where it does not exist.
        """
        if self.fixes:
            free = [not isinstance(family, Fixed) for _, family in self.univariate]
            given, unit = unit, np.full((len(unit), len(free)), 0.5)
            unit[:, free] = given
        return dict(zip(self.names, self.draw(unit).T, strict=True))

    def draw(self, unit: Floats) -> Floats:
        """As `place`, for a density with no parents: m x len(names) points, as a matrix of the same shape."""
        placed = self.place(unit[:, : self.dimensions], {})
        return np.column_stack([placed[name] for name in self.names])

    def sources(self, unit: Floats) -> list[Ints]:
        """For each cloud of draws that it rests on, which independent draw or batch of them each point comes from."""
        return []

    def marginal(self, name: str) -> Family:
        """The marginal prior of one of its parameters. Where it is `UNKNOWN`, the whole `Prior` finds it from draws."""
        return UNKNOWN


@dataclass(frozen=True)
class Univariate(Density):
    """`name ~ family`."""

    name: str
    family: Family

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def text(self) -> str:
        return f"{name_text(self.name)} {'=' if self.family.is_one_value else '~'} {self.family.text}"

    @property
    def proper(self) -> bool:
        return self.family.proper

    @property
    def has_point(self) -> bool:
        return isinstance(self.family, Fixed)

    @property
    def column_family(self) -> Family:
        return self.family

    @property
    def univariate(self) -> tuple[Part, ...]:
        return (Part(column(self.name), self.family),)

    def with_families(self, families: Sequence[Family]) -> Factor:
        return replace(self, family=families[0])

    def log_density(self, columns: Columns) -> Floats:
        return self.family.log_pdf(columns[self.name])

    def draw(self, unit: Floats) -> Floats:
        return self.family.draw(unit)

    def marginal(self, name: str) -> Family:
        return self.family


@dataclass(frozen=True)
class Gaussian:
    """One correlated Gaussian of a `Joint` prior."""

    weight: float
    mean: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        require(0 < self.weight < math.inf, "mvnormal", "a mixture's weights must be positive")
        square = {len(self.covariance), *map(len, self.covariance)} == {len(self.mean)}
        require(square, "mvnormal", f"{len(self.mean)} means need a square covariance of that size")
        matrix = np.array(self.covariance)
        require(
            bool(np.isfinite(matrix).all() and np.isfinite(self.mean).all()),
            "mvnormal",
            "needs finite numbers",
        )
        scales = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
        require(
            bool((abs(matrix - matrix.T) <= 1e-5 * scales).all()),
            "mvnormal",
            "the covariance is not symmetric",
        )
        positive = np.diag(matrix).min() > 0 and np.linalg.eigvalsh(matrix / scales)[0] > 1e-14
        require(bool(positive), "mvnormal", "the covariance is not positive definite")

    @cached_property
    def root(self) -> Floats:
        return np.linalg.cholesky(np.array(self.covariance))

    def log_pdf(self, x: Floats) -> Floats:
        z = (x - self.mean) @ np.linalg.inv(self.root).T
        return -0.5 * (z**2 + math.log(2 * math.pi)).sum(axis=1) - np.log(np.diag(self.root)).sum()


@dataclass(frozen=True)
class Joint(Density):
    """A correlated Gaussian, or a mixture of them."""

    parameters: tuple[str, ...]
    parts: tuple[Gaussian, ...]

    def __post_init__(self) -> None:
        matching = all(len(part.mean) == len(self.parameters) for part in self.parts)
        require(matching, "mvnormal", f"needs one mean for each of {', '.join(self.parameters)}")

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @property
    def multivariate(self) -> Density:
        return self

    @property
    def gaussians(self) -> tuple[Gaussian, ...]:
        return self.parts

    def with_gaussians(self, gaussians: Sequence[Gaussian]) -> Factor:
        return replace(self, parts=tuple(gaussians))

    @property
    def text(self) -> str:
        terms = [
            ("" if part.weight == 1 else f"{number_text(part.weight)}*")
            + f"mvnormal({list_text(part.mean)}, [{', '.join(map(list_text, part.covariance))}])"
            for part in self.parts
        ]
        return f"({', '.join(map(name_text, self.parameters))}) ~ {' + '.join(terms)}"

    def log_density(self, columns: Columns) -> Floats:
        x = np.column_stack([columns[name] for name in self.parameters])
        terms = [math.log(part.weight) + part.log_pdf(x) for part in self.parts]
        return np.logaddexp.reduce(terms) - math.log(sum(part.weight for part in self.parts))

    def draw(self, unit: Floats) -> Floats:
        # The first coordinate picks the part, and what is left of it is uniform again.
        edges = np.cumsum([0, *(part.weight for part in self.parts)]) / sum(
            part.weight for part in self.parts
        )
        chosen = np.clip(np.searchsorted(edges, unit[:, 0]) - 1, 0, len(self.parts) - 1)
        first = (unit[:, 0] - edges[chosen]) / np.diff(edges)[chosen]
        z = scipy.special.ndtri(np.clip(np.column_stack([first, unit[:, 1:]]), 1e-15, 1 - 1e-15))
        for i, part in enumerate(self.parts):
            z[chosen == i] = part.mean + z[chosen == i] @ part.root.T
        return z

    def marginal(self, name: str) -> Family:
        i = self.parameters.index(name)
        normals = tuple(Normal(part.mean[i], math.sqrt(part.covariance[i][i])) for part in self.parts)
        return (
            normals[0] if len(normals) == 1 else Mixture(tuple(part.weight for part in self.parts), normals)
        )


@dataclass(frozen=True)
class Term(Factor):
    """`expr *= family`: a density of any quantity, multiplied in."""

    expr: Expr
    family: Family

    @property
    def names(self) -> tuple[str, ...]:
        return self.expr.names

    @property
    def text(self) -> str:
        return self.shown({})

    @property
    def univariate(self) -> tuple[Part, ...]:
        return (Part(self.expr, self.family),)

    def with_families(self, families: Sequence[Family]) -> Factor:
        return replace(self, family=families[0])

    def substituted(self, meanings: Mapping[str, Expr]) -> Factor:
        return Term(self.expr.substituted(meanings), self.family)

    def log_density(self, columns: Columns) -> Floats:
        return self.family.log_pdf(self.expr(columns))


@dataclass(frozen=True)
class JointTerm(Factor):
    """`(x, y) *= mvnormal(...)`, or the same with another chain's posterior."""

    joint: Density

    @property
    def names(self) -> tuple[str, ...]:
        return self.joint.names

    @property
    def text(self) -> str:
        return self.joint.text.replace(") ~ ", ") *= ", 1)

    @property
    def multivariate(self) -> Density:
        return self.joint

    @property
    def gaussians(self) -> tuple[Gaussian, ...]:
        return self.joint.gaussians

    def with_gaussians(self, gaussians: Sequence[Gaussian]) -> Factor:
        joint = self.joint.with_gaussians(gaussians)
        assert isinstance(joint, Density)
        return JointTerm(joint)

    @property
    def borrowed(self) -> tuple[tuple[tuple[Expr, ...], Any], ...]:
        return self.joint.borrowed

    def shown(self, names: Mapping[Expr, str], *, as_data: bool = False) -> str:
        return self.joint.text if as_data else self.text

    def log_density(self, columns: Columns) -> Floats:
        return self.joint.log_density(columns)


@dataclass(frozen=True)
class Cut(Factor):
    """Zero where the inequality `test` fails."""

    test: Expr

    @property
    def names(self) -> tuple[str, ...]:
        return self.test.names

    @property
    def text(self) -> str:
        return self.test.text

    @property
    def inequality(self) -> Expr:
        return self.test

    def substituted(self, meanings: Mapping[str, Expr]) -> Factor:
        return Cut(self.test.substituted(meanings))

    def log_density(self, columns: Columns) -> Floats:
        return np.where(self.test.holds(columns), 0.0, -np.inf)


@dataclass(frozen=True)
class Formula(Factor):
    """A factor given by its logarithm, such as a sampler's external prior.

    Where only its values are known, `log_value` reads them from a derived column, and `depends` names the
    parameters that it is a function of (None: not known).
    """

    log_value: Expr
    depends: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.log_value.names

    @property
    def text(self) -> str:
        targets = ", ".join(map(name_text, self.depends)) if self.depends else "_"
        return f"{targets} *= exp({self.log_value.text})"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.depends or self.names

    @property
    def is_opaque(self) -> bool:
        return True

    def substituted(self, meanings: Mapping[str, Expr]) -> Factor:
        return Formula(self.log_value.substituted(meanings))

    def shown(self, names: Mapping[Expr, str], *, as_data: bool = False) -> str:
        return f"ln L = {self.log_value.text}" if as_data else self.text

    def log_density(self, columns: Columns) -> Floats:
        return self.log_value(columns)


@dataclass(frozen=True)
class PythonFunction(Factor):
    """A Python function of the columns `arguments`, which returns a log density up to a constant, or a cut.

    A function can read a variable that the user changes later, while a run or a result still holds it. `probe` is
    a few rows and what it gave for them when it was stated, so that such a change is refused and never mixed in.
    """

    arguments: tuple[str, ...]
    function: Callable[..., Floats]
    probe: tuple[Columns, Floats] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def stated(cls, arguments: tuple[str, ...], function: Callable[..., Floats], columns: Columns) -> Factor:
        """The function as it is now. `columns` are those of the chain that it is stated for."""
        rows = {name: columns[name][:PROBE_ROWS].copy() for name in arguments}
        return cls(arguments, function, (rows, cls(arguments, function)._called(rows).copy()))

    @property
    def names(self) -> tuple[str, ...]:
        return self.arguments

    @property
    def text(self) -> str:
        inputs = ", ".join(self.arguments)
        return f"{inputs} *= exp(<{getattr(self.function, '__name__', 'function').strip('<>')}>({inputs}))"

    @property
    def is_opaque(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        if self.probe is not None:
            rows, as_stated = self.probe
            if not np.allclose(self._called(rows), as_stated, rtol=1e-9, atol=1e-6, equal_nan=True):
                raise SpecError(
                    f"{self.text}: the function gives other values than when it was stated, so state it again"
                )
        values, shape = self._called(columns), columns[self.arguments[0]].shape
        if values.shape not in ((), shape):
            raise SpecError(f"{self.text}: the function must return one log density for each row")
        return values + np.zeros(shape)

    def _called(self, columns: Columns) -> Floats:
        inputs = [columns[name] for name in self.arguments]
        with np.errstate(all="ignore"):
            try:
                values = np.asarray(self.function(*inputs))
            except (TypeError, ValueError):  # It was written for single numbers.
                values = np.array([self.function(*row) for row in zip(*inputs, strict=True)])
        if values.dtype.kind not in "biuf":
            raise SpecError(f"{self.text}: the function must return real numbers, or True and False")
        return np.asarray(log(values * 1.0)) if values.dtype == bool else values

    def __reduce__(self) -> tuple[Callable[..., Factor], tuple[Any, ...]]:
        # The standard pickle cannot hold a lambda, or a function that was defined inside another.
        import cloudpickle

        return _unpickled_function, (self.arguments, cloudpickle.dumps(self.function), self.probe)


def _unpickled_function(
    arguments: tuple[str, ...], function: bytes, probe: tuple[Columns, Floats] | None
) -> Factor:
    import cloudpickle

    return PythonFunction(arguments, cloudpickle.loads(function), probe)
