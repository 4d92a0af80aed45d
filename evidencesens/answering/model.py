"""The model that a run is asked about: a prior, and any further data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evidencesens.answering.other_sources import resolved
from evidencesens.errors import SpecError
from evidencesens.messages import option
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import split_label
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.samples import Convention
from evidencesens.weights.change import Change

# {name: spec}, or one or more specs, each with an optional "label:" in front.
Alternatives = Mapping[str, Spec] | Sequence[Spec] | str


@dataclass(frozen=True)
class Model:
    """A whole prior, and further `data`. Data are factors of the likelihood, so they are never renormalised."""

    prior: Prior
    data: tuple[Factor, ...] = ()

    @classmethod
    def stated(cls, run: Run, spec: Spec) -> Model:
        """The run's original prior, changed as `spec` says."""
        prior = specs.apply(run.prior, resolved(run, spec), run.scope)
        for density in prior.densities:
            if not density.proper and density not in run.prior.densities:
                raise SpecError(f"{density.text} is improper, so it has no evidence: give finite limits")
        return cls(prior)

    @property
    def product(self) -> Prior:
        """What multiplies the run's likelihood: the unnormalised prior times the data."""
        return Prior(self.prior.densities, (*self.prior.extras, *self.data))

    @property
    def convention(self) -> Convention:
        """Whether excluded regions count as zero likelihood, or the prior is renormalised on the rest."""
        cuts = [extra for extra in self.prior.extras if extra.inequality]
        return "zero prior" if any(cut not in self.prior.unintegrable for cut in cuts) else "zero likelihood"

    def changes(self, run: Run) -> tuple[str, ...]:
        """The statements in which the prior differs from the run's original."""
        return tuple(run.scope.shown(factor) for factor in Change(run.prior, self.prior).added)

    def data_texts(self, run: Run) -> tuple[str, ...]:
        return tuple(run.scope.shown(factor, as_data=True) for factor in self.data)

    def touched(self, run: Run) -> tuple[str, ...]:
        """The quantities that its changes and data are about, under their defined names where they have any."""
        defined, names = run.scope.defined_names, list[str]()
        for factor in Change(run.prior, self.product).added:
            exprs = [expr for expr, _ in factor.univariate] or [
                expr for at, _ in factor.borrowed for expr in at
            ]
            names += [defined[expr] for expr in exprs if expr in defined] or factor.names
        return tuple(dict.fromkeys(names))

    def normalisation_faults(self, run: Run) -> tuple[Reason, ...]:
        """Why there is no number, if a new factor on sampled parameters should be renormalised and cannot be."""
        for extra in self.prior.unintegrable:
            if extra not in run.prior.extras and set(extra.names) <= set(self.prior.parameters):
                text = (
                    f"{extra.text} cannot be renormalised, as it leaves next to none of the prior or the prior is "
                    "improper"
                )
                remedy = "narrow the ranges in the same spec, or give a measurement with " + option("add")
                return (Reason(Code.CANNOT_NORMALISE, text, remedy),)
        return ()


def named(given: Alternatives, noun: str = "alternative") -> dict[str, Spec]:
    """Specs by name. Text with no "label:" names itself, and anything else is numbered after `noun`."""
    if isinstance(given, Mapping):
        return {str(name): spec for name, spec in given.items()}
    found: dict[str, Spec] = {}
    listed: Sequence[Spec] = given if isinstance(given, list | tuple) else [given]
    for i, spec in enumerate(listed, 1):
        name, spec = split_label(spec) if isinstance(spec, str) else (f"{noun} {i}", spec)
        found[f"{name} ({i})" if name in found else name] = spec
    return found
