"""The integer parameters that a flow can take, once each value is spread over its unit interval."""

from __future__ import annotations

from evidencesens.priors.families import Uniform
from evidencesens.priors.integers import Discrete
from evidencesens.priors.scope import Scope


def is_spread_integer(scope: Scope, name: str) -> bool:
    """Whether it is an integer whose prior's density at each value is that value's probability."""
    family = scope.whole_number_prior(name)
    return scope.is_integer(name) and (
        isinstance(family, Discrete) or (isinstance(family, Uniform) and family.lo % 1 > 0)
    )
