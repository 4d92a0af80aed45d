"""The terms of a polynomial in the sampled parameters, and the search for those that a function needs.

Thirty parameters have 46,000 terms up to the fourth degree, and a likelihood needs few of them. They are chosen a
level at a time, each a product of an earlier term and one variable or its square (Blatman & Sudret 2011).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy
from threadpoolctl import ThreadpoolController

from evidencesens.arrays import Bools, Floats, Ints

# A product of variables, by their places. The empty one is the constant.
Term = tuple[int, ...]

# At each level this many products are tried, and at most so many are kept.
SHORTLIST, MAX_PER_LEVEL = 260, 110
# This many random functions measure how much of a product is new.
PROBES = 5
# A term is kept if it lowers the sum of squares by this many times the mean square.
MIN_GAIN = 8
# A term of which the others leave less than this fraction unexplained is lost in rounding.
MIN_NEW_FRACTION = 1e-9
MIN_ROWS_PER_TERM = 4
# Flattened variables grow only as a logarithm beyond about this many standard deviations.
FLATTENING_SCALE = 3.0


def with_logarithms(x: Floats, logged: Bools) -> Floats:
    return np.where(logged, np.log(np.maximum(x, 1e-300)), x) if logged.any() else x


@dataclass(frozen=True, eq=False)
class Variables:
    """What the terms are products of, each with unit variance on the rows.

    First come the whitened parameters, with the directions that bend the others leading. Then the same again, and
    then the parameters themselves, since a skew or a bend often involves only one or two of those. The last two sets
    may be `flattened`, which gives a surrogate quite another behaviour past the rows.
    """

    mean: Floats
    whitening: Floats
    sd: Floats
    logged: Bools  # The parameters whose logarithm is taken first.
    flattened: bool = False

    def place_of(self, parameter: int) -> int:
        return 2 * len(self.mean) + parameter

    def __call__(self, x: Floats) -> Floats:
        """Variables x points."""
        x = with_logarithms(x, self.logged)
        whitened = (x - self.mean) @ self.whitening
        others = np.c_[whitened, (x - self.mean) / self.sd]
        if self.flattened:
            others = FLATTENING_SCALE * np.arcsinh(others / FLATTENING_SCALE)
        # Points so far out matter to no integral, and their powers would overflow.
        return np.ascontiguousarray(np.c_[whitened, others].T.clip(-1e6, 1e6))


@dataclass(frozen=True, eq=False)
class Terms:
    """The first `sizes[k]` of the `products` make level k. Level 0 is the whole quadratic."""

    variables: Variables
    products: tuple[Term, ...]
    sizes: tuple[int, ...]

    @classmethod
    def quadratic(cls, variables: Variables) -> Terms:
        products = _up_to_squares(range(len(variables.mean)))
        return cls(variables, tuple(products), (len(products),))

    def __call__(self, x: Floats) -> Floats:
        """Terms x points."""
        return _evaluated(self.variables(x), self._recipe)

    @cached_property
    def _recipe(self) -> _Recipe:
        return _Recipe.of(self.products)


def _up_to_squares(places: range) -> list[Term]:
    return [term for degree in range(3) for term in combinations_with_replacement(places, degree)]


@dataclass(frozen=True)
class _Recipe:
    """Each product is an earlier row times one variable. The first `count` rows are the terms that are wanted."""

    steps: tuple[tuple[int, int, int], ...]
    count: int
    constant: int

    @classmethod
    def of(cls, products: tuple[Term, ...] | list[Term]) -> _Recipe:
        row = {term: i for i, term in enumerate(products)}
        for term in products:
            for length in range(len(term)):
                row.setdefault(term[:length], len(row))
        steps = tuple((row[term], row[term[:-1]], term[-1]) for term in sorted(row, key=len) if term)
        return cls(steps, len(products), row[()])


def _evaluated(variables: Floats, recipe: _Recipe) -> Floats:
    table = np.empty((len(recipe.steps) + 1, variables.shape[1]))
    table[recipe.constant] = 1
    for row, parent, variable in recipe.steps:
        np.multiply(table[parent], variables[variable], out=table[row])
    return table[: recipe.count]


def cholesky(gram: Floats) -> Floats:
    """With a ridge at the level of rounding, for terms that these rows can hardly tell apart."""
    return np.asarray(np.linalg.cholesky(gram + np.diag(1e-12 * np.diag(gram) + 1e-300)), dtype=float)


def forward(factor: Floats, right: Floats) -> Floats:
    return _solved(factor, right, "N")


def backward(factor: Floats, right: Floats) -> Floats:
    return _solved(factor, right, "T")


def _solved(factor: Floats, right: Floats, trans: str) -> Floats:
    # scipy has a BLAS of its own, whose idle threads spin and would halve the speed of numpy's next product.
    with _blas().limit(limits=1, user_api="blas"):
        return scipy.linalg.solve_triangular(factor, right, lower=True, trans=trans, check_finite=False)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries that are loaded.

    return ThreadpoolController()


def chosen(variables: Variables, x: Floats, values: Floats, levels: int, tolerance: float) -> Terms:
    """The quadratic and up to `levels` more levels, or fewer once the rms misfit is below `tolerance`."""
    terms, on_rows, count = Terms.quadratic(variables), variables(x), len(variables.mean)
    design = terms(x)
    factor = cholesky(design @ design.T)
    # Plain variables are the whitened ones over again, so those are not offered twice.
    offered = range(count, 3 * count)
    parents = _up_to_squares(offered[:count])[1:] + _up_to_squares(offered[count:])[1:]
    parent_values = _evaluated(on_rows, _Recipe.of(parents)).astype(np.float32)
    tried, probed = (
        set[Term](),
        np.vstack([values, np.random.default_rng(0).standard_normal((PROBES, len(x)))]),
    )
    for _ in range(levels):
        unexplained = probed - backward(factor, forward(factor, design @ probed.T)).T @ design
        residuals = unexplained[0]
        room = min(MAX_PER_LEVEL, len(x) // MIN_ROWS_PER_TERM - len(design))
        if residuals.std() < tolerance or room <= 0:
            break
        listed = _shortlist(parents, parent_values, on_rows, offered, unexplained, tried)
        candidates = _evaluated(on_rows, _Recipe.of(listed))
        overlap = forward(factor, design @ candidates.T)
        gram = candidates @ candidates.T
        kept, corner = _best(
            gram - overlap.T @ overlap, np.diag(gram), candidates @ residuals, residuals, room
        )
        if not len(kept):
            break
        new = [listed[i] for i in kept]
        # Those that were left for want of room get another chance.
        tried.update(new if len(kept) == room else listed)
        factor = np.block([[factor, np.zeros((len(factor), len(kept)))], [overlap[:, kept].T, corner]])
        design, parents = np.vstack([design, candidates[kept]]), parents + new
        parent_values = np.vstack([parent_values, candidates[kept]], dtype=np.float32)
        terms = replace(terms, products=(*terms.products, *new), sizes=(*terms.sizes, len(design)))
    return terms


def _shortlist(
    parents: list[Term],
    parent_values: np.ndarray,
    variables: Floats,
    offered: range,
    unexplained: Floats,
    tried: set[Term],
) -> list[Term]:
    """The products whose new part is most like the residuals. Squares are offered, as an even function has no odd term.

    `unexplained` is what the present terms leave of the values, and then of each random function. A product's sums
    with the latter give the size of its new part, which would take far longer to work out exactly.
    """
    factors = np.vstack([variables[offered], variables[offered] ** 2], dtype=np.float32)
    scaled = parent_values / abs(parent_values).max(axis=1, keepdims=True)
    sums = [scaled @ (factors * (row / row.std()).astype(np.float32)).T for row in unexplained]
    # The second term keeps out products that have no new part but their rounding.
    sizes = np.square(sums[1:]).mean(axis=0) + 1e-6 * np.square(scaled) @ np.square(factors).T
    likeness = np.square(sums[0]) / (sizes + 1e-30)
    listed: dict[Term, None] = {}
    for place in np.argsort(-likeness, axis=None).tolist():
        parent, (power, variable) = place // len(factors), divmod(place % len(factors), len(offered))
        term = tuple(sorted(parents[parent] + (offered[variable],) * (power + 1)))
        if term not in tried:
            listed[term] = None
        if len(listed) == SHORTLIST:
            break
    return list(listed)


def _best(gram: Floats, norms: Floats, sums: Floats, residuals: Floats, most: int) -> tuple[Ints, Floats]:
    """Forward selection: the candidates in the order of what each adds, and the Cholesky factor of their `gram`."""
    left, squares, kept = np.diag(gram).copy(), float(residuals @ residuals), list[int]()
    columns = np.zeros((most, len(gram)))
    while len(kept) < most:
        gains = sums**2 / np.where(left > MIN_NEW_FRACTION * norms, left, np.inf)
        i = int(np.argmax(gains))
        if not gains[i] > MIN_GAIN * max(squares, 0) / len(residuals):
            break
        column = columns[len(kept)] = (gram[i] - columns[:, i] @ columns) / math.sqrt(left[i])
        sums = sums - column * sums[i] / column[i]
        left, squares = left - column**2, squares - gains[i]
        kept.append(i)
    return np.array(kept, dtype=np.int64), np.tril(columns[: len(kept), kept].T)
