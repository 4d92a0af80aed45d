"""One-dimensional densities, each normalised unless it says otherwise."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from evidencesens.arrays import Floats, log
from evidencesens.errors import SpecError
from evidencesens.priors.expressions import number_text

INF = math.inf


def call_text(name: str, *numbers: float) -> str:
    return f"{name}({', '.join(map(number_text, numbers))})"


def require(condition: bool, what: str | Family, need: str) -> None:
    if not condition:
        raise SpecError(f"{what if isinstance(what, str) else what.text}: {need}")


class Family(ABC):
    """A density on [lo, hi]. `text` parses back to an equal family."""

    proper = True
    logarithmic = False  # whether it is flatter in ln x than in x
    has_gaps = False  # whether it may be zero somewhere between its ends
    # The attributes that its formulas read, if these also work with a column of numbers in place of each.
    constants: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]: ...

    @property
    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def ppf(self, unit: Floats) -> Floats:
        """The quantile function."""

    @abstractmethod
    def _log_pdf(self, x: Floats) -> Floats | float: ...

    @abstractmethod
    def _cdf(self, x: Floats) -> Floats: ...

    @property
    def fitted(self) -> Any:
        """The `ChainPosterior` that it is the marginal of, if it was fitted to another chain."""
        return None

    @property
    def is_one_value(self) -> bool:
        return self.support[0] == self.support[1]

    def draw(self, unit: Floats) -> Floats:
        """As `ppf`, except that an integer takes only whole values."""
        return self.ppf(unit)

    def log_pdf(self, x: Floats) -> Floats:
        lo, hi = self.support
        with np.errstate(all="ignore"):
            inside, values = (x >= lo) & (x <= hi), self._log_pdf(x)
        whole = (
            isinstance(values, np.ndarray) and values.shape[-1:] == np.shape(x) and np.asarray(inside).all()
        )
        return np.asarray(values) if whole else np.where(inside, values, -INF)

    def cdf(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._cdf(np.clip(x, *self.support))


@dataclass(frozen=True)
class Fixed(Family):
    """All the mass at one value. It has no density, so its log_pdf is only a test of equality."""

    value: float

    def __post_init__(self) -> None:
        require(math.isfinite(self.value), self, "a fixed value must be finite")

    @property
    def support(self) -> tuple[float, float]:
        return self.value, self.value

    @property
    def text(self) -> str:
        return number_text(self.value)

    def ppf(self, unit: Floats) -> Floats:
        return np.full_like(unit, self.value)

    def _log_pdf(self, x: Floats) -> float:
        return 0.0

    def _cdf(self, x: Floats) -> Floats:
        return np.ones_like(x)


@dataclass(frozen=True)
class Uniform(Family):
    """Flat. With an infinite end it is improper, and its density counts as 1."""

    lo: float
    hi: float
    constants = ("lo", "hi", "_span")

    def __post_init__(self) -> None:
        require(self.lo < self.hi, self, "the limits must be lo < hi")

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return math.isfinite(self.hi - self.lo)

    @property
    def support(self) -> tuple[float, float]:
        return self.lo, self.hi

    @property
    def text(self) -> str:
        return call_text("uniform", self.lo, self.hi)

    @cached_property
    def _span(self) -> tuple[float, float]:
        """Where the cdf starts, and the length over which it rises by 1."""
        return (self.lo, self.hi - self.lo) if self.proper else (0.0, 1.0)

    def ppf(self, unit: Floats) -> Floats:
        return self.lo + unit * (self.hi - self.lo)

    def _log_pdf(self, x: Floats) -> float:
        return -np.log(self._span[1])

    def _cdf(self, x: Floats) -> Floats:
        return (x - self._span[0]) / self._span[1]


@dataclass(frozen=True)
class PowerLaw(Family):
    """Proportional to x**index; log-uniform where the index is -1."""

    index: float
    lo: float
    hi: float
    constants = ("index", "lo", "hi", "_ends")

    def __post_init__(self) -> None:
        require(0 <= self.lo < self.hi, self, "the limits must be 0 <= lo < hi")
        require(math.isfinite(self.index), self, "the index must be finite")
        require(self.lo > 0 or self.index > -1, self, "it cannot be normalised down to 0, so give lo > 0")
        require(self.hi < INF or self.index < -1, self, "it cannot be normalised, so give a finite hi")

    @property
    def logarithmic(self) -> bool:  # type: ignore[override]
        return self.index < -0.25

    @property
    def support(self) -> tuple[float, float]:
        return self.lo, self.hi

    @property
    def text(self) -> str:
        if self.index == -1:
            return call_text("loguniform", self.lo, self.hi)
        return call_text("powerlaw", self.index, self.lo, self.hi)

    @cached_property
    def _ends(self) -> tuple[float, float, float]:
        """The heavier end, and the Box-Cox transform of each limit in units of it, which cannot overflow."""
        unit = self.hi if self.index > -1 else self.lo
        lo, hi = scipy.special.boxcox(np.array(self.support) / unit, self.index + 1)
        return unit, lo, hi

    def ppf(self, unit: Floats) -> Floats:
        scale, lo, hi = self._ends
        return np.clip(scale * scipy.special.inv_boxcox(lo + unit * (hi - lo), self.index + 1), *self.support)

    def _log_pdf(self, x: Floats) -> Floats:
        scale, lo, hi = self._ends
        return np.where(self.index, self.index * np.log(x / scale), 0) - np.log(scale * (hi - lo))

    def _cdf(self, x: Floats) -> Floats:
        scale, lo, hi = self._ends
        return (scipy.special.boxcox(x / scale, self.index + 1) - lo) / (hi - lo)


@dataclass(frozen=True)
class Normal(Family):
    """A Gaussian, cut to [lo, hi] and renormalised."""

    mean: float
    sd: float
    lo: float = -INF
    hi: float = INF
    constants = ("mean", "sd", "lo", "hi", "_tail")

    def __post_init__(self) -> None:
        require(math.isfinite(self.mean) and 0 < self.sd < INF, self, "needs a finite mean and sd > 0")
        require(self.lo < self.hi, self, "the limits must be lo < hi")

    @property
    def support(self) -> tuple[float, float]:
        return self.lo, self.hi

    @property
    def text(self) -> str:
        if self.support == (-INF, INF):
            return call_text("normal", self.mean, self.sd)
        if (self.mean, *self.support) == (0, 0, INF):
            return call_text("halfnormal", self.sd)
        return call_text("truncnormal", self.mean, self.sd, self.lo, self.hi)

    @cached_property
    def _uncut(self) -> bool:
        return bool(np.all(np.isinf(self.lo) & np.isinf(self.hi)))

    @cached_property
    def _tail(self) -> tuple[float, float, float]:
        """A sign that mirrors the range into the lower tail, where ln Phi is exact; ln Phi there; ln mass."""
        if self.support == (-INF, INF):
            return 1.0, -INF, 0.0
        sign = -1.0 if self.lo > self.mean else 1.0
        ends = np.sort(sign * (np.array(self.support) - self.mean) / self.sd)
        below, above = scipy.special.log_ndtr(ends)
        require(below < above, self, "the limits hold none of the Gaussian")
        return sign, below, above + math.log(-math.expm1(below - above))

    def ppf(self, unit: Floats) -> Floats:
        if self._uncut:
            return self.mean + self.sd * scipy.special.ndtri(unit)
        sign, below, mass = self._tail
        share = np.where(sign > 0, unit, 1 - unit)
        z = scipy.special.ndtri_exp(np.minimum(np.logaddexp(below, log(share) + mass), 0))
        return np.clip(self.mean + sign * self.sd * z, *self.support)

    def _log_pdf(self, x: Floats) -> Floats:
        constant = np.log(self.sd) + 0.5 * math.log(2 * math.pi) + self._tail[2]
        values = (x - self.mean) * (math.sqrt(0.5) / self.sd)
        values *= values
        return -constant - values

    def _cdf(self, x: Floats) -> Floats:
        if self._uncut:
            return scipy.special.ndtr((x - self.mean) / self.sd)
        sign, below, mass = self._tail
        share = np.exp(scipy.special.log_ndtr(sign * (x - self.mean) / self.sd) - mass) - np.exp(below - mass)
        return np.clip(np.where(sign > 0, share, 1 - share), 0, 1)


@dataclass(frozen=True)
class LogNormal(Family):
    mean_ln: float
    sd_ln: float
    constants = ("mean_ln", "sd_ln")
    logarithmic = True

    def __post_init__(self) -> None:
        require(math.isfinite(self.mean_ln) and 0 < self.sd_ln < INF, self, "needs sd_ln > 0")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, INF

    @property
    def text(self) -> str:
        return call_text("lognormal", self.mean_ln, self.sd_ln)

    def ppf(self, unit: Floats) -> Floats:
        return np.exp(self.mean_ln + self.sd_ln * Normal(0, 1).ppf(unit))

    def _log_pdf(self, x: Floats) -> Floats:
        standard = Normal(0, 1).log_pdf((np.log(x) - self.mean_ln) / self.sd_ln)
        return np.where(x > 0, standard - np.log(self.sd_ln) - np.log(x), -INF)

    def _cdf(self, x: Floats) -> Floats:
        return Normal(0, 1).cdf((np.log(x) - self.mean_ln) / self.sd_ln)


@dataclass(frozen=True)
class Cauchy(Family):
    centre: float
    scale: float
    constants = ("centre", "scale")

    def __post_init__(self) -> None:
        require(math.isfinite(self.centre) and 0 < self.scale < INF, self, "needs scale > 0")

    @property
    def support(self) -> tuple[float, float]:
        return -INF, INF

    @property
    def text(self) -> str:
        return call_text("cauchy", self.centre, self.scale)

    def ppf(self, unit: Floats) -> Floats:
        return self.centre + self.scale * np.tan(math.pi * (unit - 0.5))

    def _log_pdf(self, x: Floats) -> Floats:
        return -np.log1p(((x - self.centre) / self.scale) ** 2) - np.log(math.pi * self.scale)

    def _cdf(self, x: Floats) -> Floats:
        return np.arctan2(self.scale, self.centre - x) / math.pi


@dataclass(frozen=True)
class Gamma(Family):
    """Exponential where the shape is 1."""

    shape: float
    scale: float
    constants = ("shape", "scale")

    def __post_init__(self) -> None:
        require(0 < self.shape < INF and 0 < self.scale < INF, self, "its numbers must be positive")

    @property
    def logarithmic(self) -> bool:  # type: ignore[override]
        return self.shape < 0.75

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, INF

    @property
    def text(self) -> str:
        if self.shape == 1:
            return call_text("exponential", self.scale)
        return call_text("gamma", self.shape, self.scale)

    def ppf(self, unit: Floats) -> Floats:
        return self.scale * scipy.special.gammaincinv(self.shape, unit)

    def _log_pdf(self, x: Floats) -> Floats:
        y = x / self.scale
        return (
            scipy.special.xlogy(self.shape - 1, y)
            - y
            - scipy.special.gammaln(self.shape)
            - np.log(self.scale)
        )

    def _cdf(self, x: Floats) -> Floats:
        return scipy.special.gammainc(self.shape, x / self.scale)


@dataclass(frozen=True)
class Beta(Family):
    a: float
    b: float
    constants = ("a", "b")

    def __post_init__(self) -> None:
        require(0 < self.a < INF and 0 < self.b < INF, self, "its numbers must be positive")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def text(self) -> str:
        return call_text("beta", self.a, self.b)

    def ppf(self, unit: Floats) -> Floats:
        return scipy.special.betaincinv(self.a, self.b, unit)

    def _log_pdf(self, x: Floats) -> Floats:
        # The logarithms are taken once for a whole stack. At an end, a power of zero must leave no NaN.
        values = (self.a - 1) * np.log(x) + (self.b - 1) * np.log1p(-x)
        if np.any((x == 0) | (x == 1)):
            values = scipy.special.xlogy(self.a - 1, x) + scipy.special.xlog1py(self.b - 1, -x)
        return values - scipy.special.betaln(self.a, self.b)

    def _cdf(self, x: Floats) -> Floats:
        return scipy.special.betainc(self.a, self.b, x)


@dataclass(frozen=True)
class Scipy(Family):
    """Any continuous scipy distribution. `description` is its spec, where it has one.

    Where it has none, the description may fit other distributions too, and `identity` tells them apart.
    """

    description: str
    distribution: Any = field(compare=False, repr=False)
    identity: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require(self.support[0] < self.support[1], self, "scipy does not accept these numbers")

    @cached_property
    def support(self) -> tuple[float, float]:
        lo, hi = self.distribution.support()
        require(np.ndim(lo) == 0, self, "a prior on one parameter takes single numbers, not arrays")
        return float(lo), float(hi)

    @property
    def text(self) -> str:
        return self.description

    def ppf(self, unit: Floats) -> Floats:
        # scipy's newer distribution classes call the quantile function icdf.
        return getattr(self.distribution, "ppf" if hasattr(self.distribution, "ppf") else "icdf")(unit)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.distribution.logpdf(x)

    def _cdf(self, x: Floats) -> Floats:
        return self.distribution.cdf(x)
