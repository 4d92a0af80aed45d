"""B is the integral of the changed parameters' marginal likelihood m against their new prior.

Rows give that integral well where the ratio r = new prior / old prior is modest, and badly where it is large. So the
new prior is split at a cap on r, and only the excess rests on a fit to m:

    B = (the mean over the rows of min(r, cap)) + (the integral of m x max(new prior - cap x old prior, 0))

A fixed value is one node that is all excess, which gives the Savage-Dickey ratio. A fit to the stored ln L is far
less noisy than a mean over rows, so where there is one it takes the whole prior, and not only the excess.

There are three steps. `split_prior` makes that split on quadrature nodes. `out_of_reach` says whether the nodes
lie too far from the rows, and needs no fit. `integrate` fits m and gives ln B, for the unnormalised priors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, log
from evidencesens.cache import cached
from evidencesens.marginal.moved_rows import donors_for, sharp_turn, with_moved_rows
from evidencesens.marginal.nodes import QUADRATURE_ERROR, Nodes, quadrature_nodes
from evidencesens.marginal.placed_nodes import needs_placing, placed_nodes
from evidencesens.marginal.position_fit import fit_to_positions
from evidencesens.marginal.sharpness import Sharpness, sharpness
from evidencesens.marginal.subspace import Neighbourhood, Subspace
from evidencesens.marginal.value_fit import fit_to_values
from evidencesens.marginal.vanishing import falls
from evidencesens.marginal.windows import Integrand, LocalFit
from evidencesens.messages import percent
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.surrogate.nearby_zero import VANISHING
from evidencesens.value import Value
from evidencesens.weights.change import Change

# Prior ratios of up to this many times their mean are summed over the rows. Only the excess rests on a fit.
RATIO_CAP = 4
# The rows do not resolve the new prior where one independent row would carry more than 1 / this of B.
RESOLVING_ROWS = 100
# The quadrature's error for a prior with extra factors is the scatter over this many shifted lattices.
QUADRATURE_REPEATS = 4
# Of a curve's B, the fringe and the bound on what lies beyond it may be this much. Half of each joins the error.
MAX_FRINGE_SHARE = 0.7
# Beyond the fringe the bound is generous: on Gaussian, curved and heavy tails the truth is about this much of it.
CURVE_LIKELY_SHARE = 0.1

_TOO_FAR = "too much of the new prior lies away from the chain's rows to interpolate"


class ConditionalEstimates(NamedTuple):
    """Each row's estimate of the changed parameters' unnormalised marginal posterior, and what that integrates to."""

    log_marginal: Floats  # ln(L x prior / q(the other parameters | the changed ones))
    log_z: Estimate


@dataclass(frozen=True, eq=False)
class SplitPrior:
    """The new prior in two parts: `capped_ratios` on the rows, and the `excess` over the cap on the `nodes`."""

    space: Subspace
    new_prior: Prior
    nodes: Nodes
    neighbourhood: Neighbourhood
    rough_integral: float  # B from nearest neighbours, on the nodes that are among the rows.
    capped_ratios: Floats
    excess: Nodes
    unresolved_mass: float = 1.0  # The fraction of the new prior that is narrower than the rows resolve.

    @cached_property
    def uncovered(self) -> tuple[float, float]:
        """The most that the excess can add to B away from the rows, and the part of that outside the old prior."""
        among_rows, likelihood, _ = self.neighbourhood
        terms = self.excess.weights * likelihood * ~among_rows
        lost = self.nodes.lost_mass * self.space.likelihood_at_prior_edge if self.nodes.lost_mass else 0.0
        return float(terms.sum()) + lost, float(terms @ ~self.space.in_old_prior(self.excess.x)) + lost

    @property
    def is_curve(self) -> bool:
        """Whether the prior is a curve, a surface or a cloud. No row carries it, and it may run far past them."""
        return bool(self.nodes.groups)

    @property
    def likely_share(self) -> float:
        """The part away from the rows lies between nothing and its bound, and is taken as this much of the bound."""
        return CURVE_LIKELY_SHARE if self.is_curve else 0.5

    def integrand(self, nodes: Nodes) -> Integrand:
        """What a fit has to integrate, of all the `nodes` or of the `excess`."""
        among_rows, likelihood, _ = self.neighbourhood
        chosen = among_rows & (nodes.weights > 0)
        return Integrand(self.space.whitened(nodes.x[chosen]), nodes.weights[chosen], likelihood[chosen])

    def row_mean(self, ratios: Floats) -> Estimate:
        posterior = self.space.posterior
        return posterior.batches.mean(posterior.weights, ratios)


def applies(posterior: Posterior, change: Change) -> bool:
    """Whether the change touches only a few sampled parameters, which are continuous and whose old prior is known."""
    names = set(change.touched)
    if any(map(posterior.scope.is_integer, names)):
        return False
    has_old_prior = names <= set(change.old.on(names).parameters) & set(change.new.on(names).parameters)
    return len(names) <= limits.MAX_MARGINAL_PARAMETERS and has_old_prior and names <= set(posterior.sampled)


# Here and below, a prior that overflows gives infinities, which fail the tests like any other unusable value.
@np.errstate(all="ignore")
def split_prior(posterior: Posterior, change: Change) -> SplitPrior | None:
    """None if no values of the sampled parameters lie under the new prior."""
    names = tuple(name for name in posterior.sampled if name in change.touched)
    new = change.new.on(names)
    space = _subspace(posterior, _Coordinates.of(names, new.transformed))
    if needs_placing(new):
        nodes = placed_nodes(new, names, *space.x_moments)
    else:
        nodes = quadrature_nodes(new, names, *space.x_moments, separately=True)
    if not len(nodes.x):
        return None
    neighbourhood = space.neighbourhood(nodes, with_fringe=bool(nodes.groups))
    if new.transformed:
        # Distances are taken in the sampled parameters instead, if that puts more of the prior among the rows.
        sampled_space = _subspace(posterior, _Coordinates.of(names, ()))
        in_sampled = sampled_space.neighbourhood(nodes)
        if nodes.weights @ in_sampled.among_rows > nodes.weights @ neighbourhood.among_rows:
            space, neighbourhood = sampled_space, in_sampled

    rough_integral = float(nodes.weights @ (neighbourhood.rough_likelihood * neighbourhood.among_rows))
    if change.has_point or not rough_integral:
        no_ratios = np.zeros(len(posterior.weights))
        return SplitPrior(space, change.new, nodes, neighbourhood, rough_integral, no_ratios, nodes)

    cap = RATIO_CAP * rough_integral
    capped_ratios = np.exp(np.minimum(change.row_log_ratios(posterior), math.log(cap)))
    log_old_over_new = space.log_old_prior(nodes.x) - new.log_density(space.columns(nodes.x))
    cap_over_ratio = np.nan_to_num(cap * np.exp(log_old_over_new))
    excess = Nodes(nodes.x, nodes.weights * np.clip(1 - cap_over_ratio, 0, 1))
    # The user is told how much of the prior lies where r is so large that one independent row would carry more
    # than 1 / RESOLVING_ROWS of the answer.
    unresolved = cap_over_ratio < RESOLVING_ROWS * RATIO_CAP / posterior.effective_rows
    unresolved_mass = float(nodes.weights @ (unresolved & neighbourhood.among_rows) / nodes.weights.sum())
    return SplitPrior(
        space, change.new, nodes, neighbourhood, rough_integral, capped_ratios, excess, unresolved_mass
    )


@np.errstate(all="ignore")
def out_of_reach(split: SplitPrior) -> Value | None:
    """The refusal, if so much of the new prior lies away from the rows that no fit could help."""
    uncovered, _ = split.uncovered
    if uncovered < (MAX_FRINGE_SHARE if split.is_curve else limits.MAX_MARGINAL_ERROR) * split.rough_integral:
        return None
    return _refusal(split, _TOO_FAR)


@np.errstate(all="ignore")
def integrate(
    split: SplitPrior, estimates: ConditionalEstimates | None
) -> tuple[Value, Callable[[], Posterior] | None]:
    """ln B, and a function that makes the new posterior. Without `estimates`, only the rows' positions are used."""
    sharp = sharpness(split.space, split.integrand(split.excess))
    by_positions = _by_positions(split, sharp.radius)
    # A fit to values spans the whole new prior, and so cannot keep to a narrow window unless that is one point.
    with_values = not sharp.shown_by or len(split.nodes.x) == 1
    by_values = _by_values(split, estimates, sharp.radius) if estimates and with_values else None
    fit = _better_fit(by_positions, by_values, bool(split.capped_ratios.any()))
    if sharp.shown_by and not (fit and fit.relative_error <= limits.MAX_MARGINAL_ERROR):
        # The upper bound would rest on the same smoothness, so there is none.
        text = sharp_turn([sharp.shown_by], split.space) + ", so L is not smooth there"
        return Value.absent(Reason(Code.NO_MARGINAL, text)), None
    if fit is None:
        return _refusal(split, "no smooth density fits the rows there"), None

    overshoot = _overshoot(split, fit, estimates if by_values else None)
    if overshoot > limits.MAX_MARGINAL_ERROR:
        return _refusal(split, VANISHING), None

    log_ratio = fit.integral.log().widened(_sliver_error(split, fit)).widened(_extra_factor_error(split))
    log_ratio = log_ratio.widened(overshoot)
    scatter = _scatter_of_nodes(split, fit)
    log_ratio = log_ratio.widened(scatter)
    error, fringe = log_ratio.error, _fringe_share(split, fit)
    uncovered, past_old_prior = np.array(split.uncovered) / fit.integral.value
    # An unseen cliff could take away all that the fringe adds, so half of that joins the error.
    log_ratio = log_ratio.widened(fringe / 2)
    tolerated = MAX_FRINGE_SHARE - fringe if split.is_curve else max(error, limits.MAX_MARGINAL_UNCOVERED)
    if uncovered > tolerated:
        return _refusal(split, _TOO_FAR), None
    if past_old_prior > max(error, limits.MAX_MARGINAL_PAST_OLD_PRIOR):
        return _refusal(split, _TOO_FAR), None
    if not (error := log_ratio.error) <= limits.MAX_MARGINAL_ERROR:
        if split.nodes.unseen_mass and scatter > error / math.sqrt(2):
            text = f"so few of the draws lie where the likelihood is high that they give ln B only to {error:.1f}"
            return _refusal(split, text, "give more draws"), None
        return _refusal(split, f"the marginal density gives ln B only to {error:.1f}"), None

    log_ratio = log_ratio.widened(uncovered / 2) + math.log1p(uncovered * split.likely_share)
    assumption = _assumption(split, "ln L" if fit is by_values else "positions")
    make_posterior, why_none = _new_posterior(split, fit, sharp)
    return Value(log_ratio, (assumption, *why_none)), make_posterior


def _by_positions(split: SplitPrior, max_radius: float) -> LocalFit | None:
    """B as the capped ratios' mean, plus the excess under a fit to the rows' positions."""
    integrand = split.integrand(split.excess)
    if not integrand.weights @ integrand.rough_likelihood > 0:
        return LocalFit(split.row_mean(split.capped_ratios), integrand.rough_likelihood)
    fit = fit_to_positions(split.space, integrand._replace(max_radius=max_radius))
    if fit is None:
        if math.isinf(max_radius):
            return None
        # Too few rows lie where L is smooth. The excess is then known only in size, which serves if it is small.
        rough = float(integrand.weights @ integrand.rough_likelihood)
        fit = LocalFit(Estimate(rough, systematic=rough), integrand.rough_likelihood)
    quadrature_error = fit.integral.value * QUADRATURE_ERROR[len(split.space.names)]
    return LocalFit(
        split.row_mean(split.capped_ratios) + fit.integral.widened(quadrature_error), fit.likelihood
    )


def _log_estimates(space: Subspace, estimates: ConditionalEstimates) -> Floats:
    return estimates.log_marginal - space.row_log_old_prior - estimates.log_z.value


def _by_values(split: SplitPrior, estimates: ConditionalEstimates, max_radius: float) -> LocalFit | None:
    """B from a fit to the rows' ln L. It is less noisy than a sum over rows, so it takes all the nodes among them."""
    space, log_z = split.space, estimates.log_z
    log_estimates = _log_estimates(space, estimates)
    fit = fit_to_values(space, split.integrand(split.nodes)._replace(max_radius=max_radius), log_estimates)
    if fit is None:
        return None
    integral = fit.integral
    if split.capped_ratios.any():
        integral += split.row_mean(split.capped_ratios * space.is_isolated)
    # The estimates were divided by Z, so B takes on the relative error of Z.
    integral -= (log_z - log_z.value).times(integral.value)
    # As in the other fit, the likelihood is handed on at the nodes of the excess.
    in_excess = split.excess.weights[split.neighbourhood.among_rows] > 0
    return LocalFit(integral, fit.likelihood[in_excess], fit.row_noise)


def _better_fit(
    by_positions: LocalFit | None, by_values: LocalFit | None, sums_rows: bool
) -> LocalFit | None:
    """The more precise fit. If they disagree it is the one that assumes less, with half the gap in its error."""
    if by_positions is None:
        return by_values
    if by_values is None:
        return by_positions
    gap = abs(math.log(by_values.integral.value) - math.log(by_positions.integral.value))
    if gap > limits.DISAGREEMENT_ERRORS * math.hypot(by_positions.relative_error, by_values.relative_error):
        return by_positions.widened(gap / 2 * by_positions.integral.value)
    # Unless they are partly summed, positions can seem to beat less noisy values only by being blind to a bias.
    if not sums_rows and by_values.row_noise < by_positions.row_noise:
        return by_values
    return by_positions if by_positions.relative_error < by_values.relative_error else by_values


def _overshoot(split: SplitPrior, fit: LocalFit, estimates: ConditionalEstimates | None) -> float:
    """By how much ln B would move, if m dies out towards an end of the prior as the rows suggest."""
    space, chosen = split.space, split.neighbourhood.among_rows & (split.excess.weights > 0)
    if not chosen.any():
        return 0.0
    lower_by = falls(space, split.excess.x[chosen], _log_estimates(space, estimates) if estimates else None)
    change = float(split.excess.weights[chosen] * fit.likelihood @ np.expm1(-lower_by.clip(-30, 30)))
    return abs(math.log(max(1 + change / fit.integral.value, 1e-3)))


def _sliver_error(split: SplitPrior, fit: LocalFit) -> float:
    """A thin sliver of the prior may hold one node more or fewer, so half the largest node's part of B is an error."""
    if len(split.nodes.x) == 1:
        return 0.0
    terms = split.integrand(split.excess).weights * fit.likelihood
    return 0.5 * float(terms.max(initial=0)) / fit.integral.value


def _fringe_share(split: SplitPrior, fit: LocalFit) -> float:
    among_rows, _, in_fringe = split.neighbourhood
    if not in_fringe.any():
        return 0.0
    terms = split.nodes.weights[among_rows] * fit.likelihood
    return float(terms @ in_fringe[among_rows] / terms.sum())


def _scatter_of_nodes(split: SplitPrior, fit: LocalFit) -> float:
    """The relative error from the finite number of a prior's own points, be they draws or lattices."""
    if not split.nodes.groups:
        return 0.0
    likelihood = np.zeros(len(split.nodes.x))
    likelihood[split.neighbourhood.among_rows] = fit.likelihood
    return split.nodes.scatter(likelihood)


def _extra_factor_error(split: SplitPrior) -> float:
    """The relative error where a cut or another extra factor varies faster than the nodes resolve.

    It is the scatter over shifted lattices, with a Gaussian standing in for the likelihood.
    """
    space = split.space
    new = split.new_prior.on(space.names)
    if not new.extras or needs_placing(new):
        return 0.0
    integrals = []
    for seed in range(QUADRATURE_REPEATS):
        nodes = quadrature_nodes(new, space.names, *space.x_moments, separately=True, seed=seed)
        integrals.append(nodes.weights @ np.exp(-0.5 * np.square(space.whitened(nodes.x)).sum(axis=1)))
    return float(np.std(integrals, ddof=1) / np.mean(integrals)) if any(integrals) else math.inf


def _assumption(split: SplitPrior, fitted_to: str) -> Reason:
    text = (
        f"answered from the marginal likelihood of {', '.join(split.space.names)}, fitted to the {fitted_to} of the "
        "rows, assuming that L is smooth on scales that the rows do not resolve"
    )
    if 0.005 < split.unresolved_mass < 0.995:  # Otherwise it rounds to none or all.
        text += f", where {percent(split.unresolved_mass)} of the new prior lies"
    return Reason(Code.ASSUMPTION, text)


def _refusal(split: SplitPrior, text: str, remedy: str | None = None) -> Value:
    # A curve or a cloud may pass through the rows, which bound that part of it whichever way L slopes there.
    among_rows, _, in_fringe = split.neighbourhood
    resolved = among_rows & ~in_fringe & split.is_curve
    bound = split.space.upper_bound(split.nodes, resolved)
    return Value(None, (Reason(Code.NO_MARGINAL, text, remedy),), upper=math.log(bound) if bound else None)


def _new_posterior(
    split: SplitPrior, fit: LocalFit, sharp: Sharpness
) -> tuple[Callable[[], Posterior] | None, tuple[Reason, ...]]:
    """What makes the rows under their capped ratios, with moved rows for the excess, or else why nothing can."""
    posterior, excess = split.space.posterior, split.excess
    row_weights = posterior.weights * split.capped_ratios
    among_rows, rough_likelihood, _ = split.neighbourhood
    likelihood = rough_likelihood * split.likely_share  # That is away from the rows, as it is in ln B.
    likelihood[among_rows & (excess.weights > 0)] = fit.likelihood
    nodes = excess.weighted(excess.weights * likelihood)
    if not nodes.weights.any():
        return partial(posterior.with_weights, split.new_prior, log(row_weights)), ()
    total, on_rows = (
        fit.integral.value + split.uncovered[0] * split.likely_share,
        split.row_mean(split.capped_ratios),
    )
    moved_mass = float(np.clip(1 - on_rows.value / total, 0, 1))
    # The mass is perturbed by this error towards a half, and the cap keeps it between zero and one.
    error = min(math.hypot(fit.relative_error * (1 - moved_mass), on_rows.error / total), 0.4)
    donors, turning = donors_for(split.space, split.new_prior, nodes, moved_mass, sharp)
    if donors is None:
        cause = sharp_turn(turning, split.space) if turning else "too few rows lie near the new prior"
        remedy = "run the sampler again under this prior"
        return None, (Reason(Code.NO_POSTERIOR, f"there are no summaries or draws, since {cause}", remedy),)
    return partial(
        with_moved_rows,
        donors,
        split.new_prior,
        row_weights,
        nodes,
        ~among_rows,
        moved_mass,
        error,
        fit.relative_error,
    ), ()


@dataclass(frozen=True)
class _Coordinates:
    """The cache's key for a subspace. Priors on the same functions share one, whatever their families."""

    names: tuple[str, ...]
    functions: tuple[tuple[Expr, ...], ...]
    transformed: tuple[Transformed, ...] = field(compare=False)

    @classmethod
    def of(cls, names: tuple[str, ...], transformed: tuple[Transformed, ...]) -> _Coordinates:
        return cls(names, tuple(density.exprs for density in transformed), transformed)


@cached(latest=5)
def _subspace(posterior: Posterior, coordinates: _Coordinates) -> Subspace:
    return Subspace(posterior, coordinates.names, coordinates.transformed)
