"""Groups of rows that a moved row must stay within: separate modes, and the values of integer parameters.

A regression across such groups would move rows into the gaps between them. So the changed parameters set each group's
share of the donors, and a column is regressed about its own level in each.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.cache import cached
from evidencesens.marginal.other_columns import Regressions
from evidencesens.marginal.subspace import Subspace
from evidencesens.stats.modes import mode_labels
from evidencesens.stats.weighted import resample

# Integers that would make more groups than this are regressed like any other column, and then rounded.
MAX_GROUPS = 24
# Modes are sought in at most this many other parameters, since the search grows as their square.
MAX_SEARCHED_PARAMETERS = 40


@cached()
def _labels(space: Subspace) -> Ints:
    posterior = space.posterior
    integers = [name for name in space.other_parameters if posterior.scope.is_integer(name)]
    others = tuple(name for name in space.other_parameters if name not in integers)
    labels = np.zeros(len(posterior.rows), np.int64)
    if 0 < len(others) <= MAX_SEARCHED_PARAMETERS:
        labels = mode_labels(posterior.matrix(others), np.unique(space.independent_rows))
    for name in integers:
        finer = np.unique(np.c_[labels, posterior.columns[name]], axis=0, return_inverse=True)[1].ravel()
        labels = finer if finer.max() < MAX_GROUPS else labels
    return labels


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The groups among the rows of one window."""

    regressions: Regressions

    @cached_property
    def _members(self) -> Floats:
        """One for each row of a group, as groups x rows."""
        window = self.regressions.window
        labels = _labels(window.space)[window.rows]
        return (labels == np.unique(labels[self.regressions.weights > 0])[:, None]).astype(float)

    def donors(self, basis: Floats) -> Ints:
        """A place among the window's rows for each new point, whose polynomials are the columns of `basis`."""
        regressions, count = self.regressions, basis.shape[1]
        if len(self._members) == 1:
            return resample(regressions.weights, count, seed=1)
        fits = [regressions.fit(member, min_degree=1) for member in self._members]
        shares = np.cumsum([np.maximum(fit @ basis[: len(fit)], 1e-12) for fit in fits], axis=0)
        groups = (shares < np.random.default_rng(1).random(count) * shares[-1]).sum(axis=0)
        places = np.empty(count, np.int64)
        for group in np.unique(groups):
            weights = regressions.weights * self._members[group]
            places[groups == group] = resample(weights, int((groups == group).sum()), seed=1)
        return places

    def levels(self, values: Floats) -> Floats:
        """On each row, the constant of its group in a joint fit with the polynomial, less their mean."""
        regressions = self.regressions
        if len(self._members) == 1:
            return np.zeros(len(values))
        design = np.r_[self._members, regressions.basis[1:]] * np.sqrt(regressions.weights)
        constants = np.linalg.lstsq(design.T, values * np.sqrt(regressions.weights))[0][: len(self._members)]
        on_rows = constants @ self._members
        return on_rows - regressions.weights @ on_rows
