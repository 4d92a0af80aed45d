"""The whole prior as Python functions: a prior transform for nested samplers, and a log density for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from evidencesens.io.sampler_inputs import python_source
from evidencesens.io.sampler_inputs.python_source import (
    ColumnSource,
    UnstatableError,
    log_density,
    log_density_over_box,
)
from evidencesens.io.sampler_inputs.request import RerunRequest, comments, start_and_width
from evidencesens.priors.factors import Density, Factor
from evidencesens.samples import Samples

AnyFactor = TypeVar("AnyFactor", bound=Factor)

_NESTED_SAMPLERS = ("polychord", "multinest", "dynesty", "ultranest", "nautilus")


def files(request: RerunRequest) -> dict[str, str]:
    return {".py": _PythonFile(request).text()}


class _PythonFile:
    """The file as it is being written. `x` in its functions holds the parameters that are not fixed."""

    def __init__(self, request: RerunRequest) -> None:
        self.request = request
        samples, prior = request.samples, request.prior
        # What the user has to write in by hand.
        self.unwritten = [
            f"the prior of {name}"
            for name in (*samples.sampled, *samples.missing)
            if name not in prior.parameters
        ]
        self.fixed: dict[str, float] = {}
        for density in prior.densities:
            try:
                self.fixed |= python_source.fixed_values(density)
            except UnstatableError:
                self.unwritten.append(request.shown(density))
        self.free = [name for name in samples.sampled if name not in self.fixed]

    def text(self) -> str:
        samples = self.request.samples
        nested = _is_nested(samples)
        functions = self._functions(nested)
        statements = []
        if self.unwritten:  # The file must not run, or a sampler would go ahead under another prior.
            message = "write in " + "; ".join(dict.fromkeys(self.unwritten))
            statements.append(f"raise NotImplementedError({message!r})")
        statements.append(f"NAMES = {self.free!r}")
        if self.fixed:
            statements.append(f"FIXED = {self.fixed!r}")
        if not nested:
            points = self.request.start_points()
            starts = [start_and_width(points[name]) for name in self.free]
            statements.append(f"START = {[start for start, _ in starts]!r}")
            statements.append(f"SPREAD = {[width for _, width in starts]!r}")

        remarks = []
        if samples.log_likelihood is None:
            remarks.append("The chain may lack some sampled parameters: add their priors.")
        text = self.request.header(*remarks) + "\nimport numpy as np\nfrom scipy import stats\n\n"
        text += "\n".join(statements) + "\n" + functions
        if samples.source.format == "multinest":
            remark = "PyMultiNest's solve() takes prior_transform as it is; run() fills its cube in place."
            text += "\n\n" + comments([remark])
        return text

    def _functions(self, nested: bool) -> str:
        prior = self.request.prior
        varying = [density for density in prior.densities if not density.has_point]
        extra_terms = self._terms(prior.extras, log_density)
        if prior.log_normalisation.value:
            extra_terms.append(python_source.literal(-prior.log_normalisation.value))
        likelihood_terms = self._terms(self.request.data, log_density)
        if nested:
            text, drawn_from_box = self._prior_transform(varying)
            # A transform can only draw, so whatever reweights its draws goes with the likelihood.
            box_terms = self._terms(drawn_from_box, log_density_over_box)
            likelihood_terms = box_terms + extra_terms + likelihood_terms
        else:
            purpose = "The log prior density of the parameters NAMES."
            text = _sum_function("log_prior(x)", purpose, self._terms(varying, log_density) + extra_terms)
        if likelihood_terms:
            text += _sum_function("extra_log_likelihood(x)", "Add this to ln L.", likelihood_terms)
        return text

    def _source_of(self, name: str) -> str:
        if name not in self.request.samples.sampled:
            raise UnstatableError
        if name in self.fixed:
            return python_source.literal(self.fixed[name])
        return f"x[{self.free.index(name)}]"

    def _terms(
        self, factors: Iterable[AnyFactor], write: Callable[[AnyFactor, ColumnSource], str]
    ) -> list[str]:
        """What `write` makes of each factor. Those that it cannot write are left to the user."""
        terms = []
        for factor in factors:
            try:
                terms.append(write(factor, self._source_of))
            except UnstatableError:
                self.unwritten.append(self.request.shown(factor))
        return terms

    def _prior_transform(self, densities: Iterable[Density]) -> tuple[str, list[Density]]:
        """The function, and those densities for which it can only draw from a box round them."""
        lines, drawn_from_box = ["x = np.array(u, dtype=float)"], []
        for density in densities:
            i = self.free.index(density.names[0])
            draw = _exact_draw(density, f"u[{i}]")
            if draw:
                lines.append(f"x[{i}] = {draw}")
                continue
            try:
                flat_priors = python_source.box(density)
            except UnstatableError:
                self.unwritten.append(self.request.shown(density))
                continue
            drawn_from_box.append(density)
            for name, flat in flat_priors.items():
                i = self.free.index(name)
                lines.append(f"x[{i}] = {python_source.quantile(flat, f'u[{i}]')}")
        purpose = "A point of the unit cube, as the parameters NAMES."
        return _function("prior_transform(u)", purpose, [*lines, "return x"]), drawn_from_box


def _is_nested(samples: Samples) -> bool:
    """A nested sampler's rows may have been resampled, so the name of the sampler counts too."""
    names = (samples.source.format, samples.source.details.get("sampler"))
    return samples.kind == "nested" or any(name in _NESTED_SAMPLERS for name in names)


def _exact_draw(density: Density, unit: str) -> str | None:
    """The parameter of a one-dimensional density as a function of `unit`, if scipy has the quantiles."""
    form = python_source.scipy_form(density.column_family)
    if form:
        return form.call("ppf", unit)
    reparametrised = python_source.reparametrisation(density)
    if reparametrised is None:
        return None
    drawn = python_source.quantile(reparametrised.family, unit)
    return python_source.expression(reparametrised.backward, lambda _: drawn)


def _sum_function(signature: str, purpose: str, terms: list[str]) -> str:
    additions = [f"total += {term}" for term in terms]
    return _function(signature, purpose, ["total = 0.0", *additions, "return float(total)"])


def _function(signature: str, purpose: str, lines: list[str]) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f'\n\ndef {signature}:\n    """{purpose}"""\n{body}'
