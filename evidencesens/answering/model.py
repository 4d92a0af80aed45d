"""The model that a run is asked about: a prior, and any further data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from evidencesens.answering.other_sources import resolved
from evidencesens.errors import SpecError
from evidencesens.io.model_files import is_model_file, read_models
from evidencesens.io.readers.bilby_alternatives import is_prior_dict
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import split_label
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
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
    # The user's own form of each factor on derived columns that `prior` holds in terms of the sampled ones.
    as_stated: Mapping[Factor, Factor] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def stated(cls, run: Run, spec: Spec) -> Model:
        """The run's original prior, changed as `spec` says."""
        stated = specs.read(resolved(run, spec), run.scope, run.prior)
        prior = specs.apply(run.prior, stated, run.scope)
        for density in prior.densities:
            if not density.proper and density not in run.prior.densities:
                raise SpecError(f"{density.text} is improper, so it has no evidence: give finite limits")
        kept, given = set(prior.extras), {*run.prior.extras, *stated.extras}
        typed = [extra for extra in stated.extras if extra not in kept]
        held = [extra for extra in prior.extras if extra not in given]
        return cls(prior, as_stated=dict(zip(held, typed, strict=True)) if len(held) == len(typed) else {})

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
        """The statements in which the prior differs from the run's original, and the factors that they replace."""
        change, scope = Change(run.prior, self.prior), run.scope
        replaced = [factor for factor in change.removed if not factor.is_density and not factor.inequality]
        added = [self.as_stated.get(factor, factor) if self.as_stated else factor for factor in change.added]
        return (*map(scope.shown, added), *(f"without {scope.shown(factor)}" for factor in replaced))

    def data_texts(self, run: Run) -> tuple[str, ...]:
        return tuple(run.scope.shown(factor, as_data=True) for factor in self.data)

    def touched(self, run: Run) -> tuple[str, ...]:
        """The quantities that its changes and data are about, under their defined names where they have any."""
        defined, names = run.scope.defined_names, list[str]()
        for held in Change(run.prior, self.product).added:
            factor = self.as_stated.get(held, held) if self.as_stated else held
            exprs = [expr for expr, _ in factor.univariate] or [
                expr for at, _ in factor.borrowed for expr in at
            ]
            names += [defined[expr] for expr in exprs if expr in defined] or factor.names
        return tuple(dict.fromkeys(names))


def named(given: Alternatives, noun: str = "alternative") -> dict[str, Spec]:
    """Specs by name. Text with no "label:" names itself, and anything else is numbered after `noun`.

    The path of a YAML file stands for the models that it names.
    """
    # A PriorDict, or a mapping from several parameters at once, is one prior.
    if (
        isinstance(given, Mapping)
        and not is_prior_dict(given)
        and not any(isinstance(key, tuple) for key in given)
    ):
        return {str(name): spec for name, spec in given.items()}
    found: dict[str, Spec] = {}
    listed: Sequence[Spec] = given if isinstance(given, list | tuple) else [given]
    for i, spec in enumerate(listed, 1):
        text = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
        entries: Iterable[tuple[str, Spec]] = [(f"{noun} {i}", spec)]
        if isinstance(text, str) and is_model_file(text):
            entries = read_models(text).items()
        elif isinstance(text, str):
            entries = [split_label(spec) if isinstance(spec, str) else (text, spec)]
        for name, own in entries:
            found[f"{name} ({i})" if name in found else name] = own
    return found
