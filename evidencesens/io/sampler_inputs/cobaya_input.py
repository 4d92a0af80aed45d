"""Cobaya's own input, with the new prior. Its tags and lambdas are carried over as data."""

from __future__ import annotations

import io
import keyword
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.io.readers.cobaya_model import EXTERNAL, CobayaModel, read_model
from evidencesens.io.sampler_inputs import python_source
from evidencesens.io.sampler_inputs.python_source import Reparametrisation, UnstatableError
from evidencesens.io.sampler_inputs.request import RerunRequest, start_and_width, to_digits
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.families import Family, Uniform
from evidencesens.priors.lambdas import read_lambda

# The keys of a parameter's entry that say how it gets its value. The others, such as its label, are kept.
_SAMPLING_KEYS = ("prior", "ref", "proposal", "periodic", "value", "derived", "min", "max")
# The proposal matrix is rounded to this many digits, and its diagonal is raised by this fraction so that it
# stays positive definite.
COVMAT_DIGITS, COVMAT_RIDGE = 9, 1e-6
# The rounding of the files explains a misfit of this fraction of the range of an external prior's logarithm.
MAX_EXTERNAL_MISFIT = 1e-3


def files(request: RerunRequest) -> dict[str, str]:
    from ruamel.yaml import YAML, YAMLError

    yaml = YAML()
    yaml.width = 2**20  # A lambda stays on one line.
    yaml.preserve_quotes = yaml.allow_duplicate_keys = True
    try:
        with warnings.catch_warnings(action="ignore"):
            info = yaml.load(request.samples.source.details.get("input_yaml", ""))
    except (YAMLError, ValueError, TypeError, RecursionError):
        info = None
    if _is_complete_input(info):
        editor = _InputEditor(request, info, read_model(info))
        editor.apply_changes()
        info["output"] = f"{request.root}/chain"
        info.pop("resume", None)
        info.pop("force", None)
    else:
        editor = _InputEditor(request, {}, CobayaModel())
        editor.apply_changes()
        editor.remarks.append("The run's own input is not among its files: merge these blocks into it.")
    text = io.StringIO()
    yaml.dump(editor.info, text)
    return {".yaml": request.header(*editor.remarks) + text.getvalue()}


def _is_complete_input(info: Any) -> bool:
    """Whether Cobaya can sample from `info`. It cannot from the input of a post-processed run."""
    if not isinstance(info, dict) or "post" in info or not info.get("likelihood"):
        return False
    return all(isinstance(info.get(block) or {}, dict) for block in ("params", "prior", "likelihood"))


@dataclass
class _InputEditor:
    """Changes `info`, Cobaya's input, in place. `model` is what that input said before."""

    request: RerunRequest
    info: dict[str, Any]
    model: CobayaModel
    remarks: list[str] = field(default_factory=list)
    # The parameter that is sampled in place of each one that no longer is. None stands for one that was fixed.
    replacements: dict[str, str | None] = field(default_factory=dict)

    def apply_changes(self) -> None:
        request, new = self.request, self.request.new_factors
        points = request.start_points()
        for factor in request.dropped:
            self._drop(factor)
        for density in new.densities:
            try:
                self._set_density(density, points)
            except UnstatableError:
                self._leave_to_user(density)
        for factor in (*new.extras, *request.data):
            try:
                self._add_factor(factor, is_data=factor not in new.extras)
            except UnstatableError:
                self._leave_to_user(factor)
        if new.extras and request.prior.log_normalisation.value:
            self.remarks.append(
                "Cobaya does not renormalise a prior for its external factors: "
                f"add {-request.prior.log_normalisation.value:.4f} to its own ln Z."
            )
        self._set_start_points(points)
        self._update_samplers(points)

    def _block(self, key: str) -> dict[str, Any]:
        """A block of the input, which is made if it is absent or empty."""
        self.info[key] = self.info.get(key) or {}
        return self.info[key]

    def _entry(self, name: str) -> dict[str, Any]:
        """A copy of a parameter's entry, since another parameter may share it through a YAML alias."""
        entry = self._block("params").get(name)
        return dict(entry) if isinstance(entry, Mapping) else {}

    def _set_parameter(self, name: str, settings: dict[str, Any]) -> None:
        kept = {key: value for key, value in self._entry(name).items() if key not in _SAMPLING_KEYS}
        self._block("params")[name] = settings | kept

    def _add_entry(self, block: str, entry: object) -> None:
        """Add an external prior or a likelihood, under a name that neither block has."""
        taken = {*(self.info.get("prior") or ()), *(self.info.get("likelihood") or ())}
        number = 1
        while f"added_{number}" in taken:
            number += 1
        self._block(block)[f"added_{number}"] = entry

    def _drop(self, factor: Factor) -> None:
        """Remove the external prior that has the values of `factor` on the rows, up to a constant."""
        columns, externals = self.request.samples.columns, self.info.get("prior") or {}
        values = factor.log_density(columns)
        finite = np.isfinite(values)
        for label in externals:
            _, body = self.model.resolved(self.model.external.get(str(label), ""))
            if f"{EXTERNAL}{label}" in columns:
                own = -columns[f"{EXTERNAL}{label}"]
            elif body and body.names and set(body.names) <= set(columns):
                own = body(columns)
            else:
                continue
            if np.ptp(own[finite] - values[finite]) < MAX_EXTERNAL_MISFIT * np.ptp(values[finite]):
                del externals[label]
                if not externals:
                    del self.info["prior"]
                return
        self._add_entry("prior", "TAKE THIS OUT: see the top of the file")
        self.remarks.append(self.request.removal(factor))

    def _leave_to_user(self, factor: Factor) -> None:
        """Add an entry that Cobaya refuses, so that no run goes ahead under another prior."""
        self._add_entry("prior", "WRITE THIS IN: see the top of the file")
        self.remarks.append(
            f"NOT INCLUDED: {self.request.shown(factor)} has no form in Cobaya's input. Write it in below."
        )

    def _set_density(self, density: Density, points: dict[str, Floats]) -> None:
        """State `density` in the most direct way that Cobaya allows. `points` follow the sampled parameters."""
        if density.has_point:
            for name, value in python_source.fixed_values(density).items():
                self._set_parameter(name, {"value": value})
                self.replacements[name] = None
                del points[name]
            return

        name, family = density.names[0], density.column_family
        if family and python_source.scipy_form(family):
            samples = self.request.samples
            settings: dict[str, Any] = {"prior": _prior_setting(family)}
            if name in samples.periodic and family.support == samples.prior.without_extras.bounds(name):
                settings["periodic"] = True
            self._set_parameter(name, settings)
            return

        reparametrised = python_source.reparametrisation(density)
        if reparametrised and self._can_be_replaced(name, reparametrised.forward):
            replacement = self._sample_instead(name, reparametrised)
            points[replacement] = reparametrised.forward({name: points.pop(name)})
            return

        external_prior = _lambda(density.names, python_source.log_density_over_box(density, _checked_name))
        for name, flat in python_source.box(density).items():
            self._set_parameter(name, {"prior": _prior_setting(flat)})
        self._add_entry("prior", external_prior)

    def _sample_instead(self, name: str, reparametrised: Reparametrisation) -> str:
        """Sample a function of the parameter `name`, and compute `name` from it. Returns the function's name."""
        replacement = self._name_for(reparametrised.forward, name)
        params = self._block("params")
        settings: dict[str, Any] = {"prior": _prior_setting(reparametrised.family)}
        is_input = "value" in self._entry(replacement) or isinstance(params.get(replacement), str)
        if not is_input:  # No theory or likelihood knows this name.
            settings["drop"] = True
        self._set_parameter(replacement, settings)

        role = "derived" if self._entry(name).get("drop") else "value"
        body = python_source.expression(reparametrised.backward, lambda _: replacement)
        self._set_parameter(name, {role: _lambda((replacement,), body)})
        self._block("params")[name].pop("drop", None)
        self.replacements[name] = replacement
        return replacement

    def _can_be_replaced(self, name: str, function: Expr) -> bool:
        """Cobaya cannot drop a computed parameter. A dropped one becomes derived, so nothing may still need it."""
        if not self._entry(name).get("drop"):
            return True
        replacement = self._name_for(function, name)
        definitions = list(self.model.external.values())
        for other, entry in self._block("params").items():
            if other != replacement:
                definitions.append(self._entry(other).get("value", entry))
        for definition in definitions:
            if isinstance(definition, str):
                arguments, _ = read_lambda(definition)
                if not arguments or name in arguments:  # Code that cannot be read may need anything.
                    return False
        new_factors = (*self.request.new_factors.extras, *self.request.data)
        return not any(name in factor.names for factor in new_factors)

    def _name_for(self, function: Expr, parameter: str) -> str:
        """The function's own name, unless something other than this input computes it. Otherwise a new name."""
        samples, params = self.request.samples, self._block("params")
        for name, definition in samples.definitions.items():
            is_ours = name in self.model.functions or (name not in samples.columns and name not in params)
            if definition == function and is_ours and name.isidentifier():
                return name
        prefix = function.op if function.op.isidentifier() else "new"
        name = f"{prefix}_{parameter}"
        while name in params or name in samples.columns:
            name += "_"
        return name

    def _add_factor(self, factor: Factor, is_data: bool) -> None:
        """A prior may read only input parameters. A factor that reads a theory's output has to be a likelihood."""
        body, inputs, outputs = self._log_density(factor)
        # A dropped parameter reaches priors, but no likelihood.
        reads_dropped = (is_data or outputs) and any(self._entry(name).get("drop") for name in inputs)
        if outputs:
            if reads_dropped:
                raise UnstatableError
            self._add_entry(
                "likelihood", {"external": _lambda((*inputs, "_self"), body), "requires": outputs}
            )
        elif is_data and not reads_dropped:
            self._add_entry("likelihood", {"external": _lambda(tuple(inputs), body)})
        else:
            if is_data:
                self.remarks.append(
                    f"{self.request.shown(factor)} is among the priors, as it reads a dropped parameter."
                )
            self._add_entry("prior", _lambda(tuple(inputs), body))

    def _log_density(self, factor: Factor) -> tuple[str, list[str], list[str]]:
        """ln of `factor` as source, the input parameters that it reads, and the theory's outputs that it reads."""
        inputs, outputs = [], []

        def source_of(name: str) -> str:
            if name in self.model.functions:  # The input's own lambda is written out, where it can be read.
                _, body = self.model.resolved(self.model.functions[name])
                if body:
                    if name in body.names:
                        raise UnstatableError
                    return python_source.expression(body, source_of)
            if name in self.request.samples.sampled or "value" in self._entry(name):
                inputs.append(name)
                return _checked_name(name)
            if name in self.model.functions or name.startswith(("chi2", "minuslogprior")):
                raise UnstatableError
            outputs.append(_checked_name(name))
            return f"_self.provider.get_param({name!r})"

        source = python_source.log_density(factor, source_of)
        return source, list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs))

    def _set_start_points(self, points: dict[str, Floats]) -> None:
        params = self._block("params")
        for name, values in points.items():
            start, width = start_and_width(values)
            entry = self._entry(name)
            if isinstance(params.get(name), list):  # Cobaya's short form starts with the two limits.
                entry = {"prior": list(params[name][:2])}
            if width > 0 and ("prior" in entry or not params.get(name)):
                scale = to_digits(width / 2, 3)
                params[name] = entry | {
                    "ref": {"dist": "norm", "loc": start, "scale": scale},
                    "proposal": scale,
                }

    def _update_samplers(self, points: dict[str, Floats]) -> None:
        if self.info.get("sampler") == "mcmc":
            self.info["sampler"] = {"mcmc": None}
        samplers = self.info.get("sampler")
        if not isinstance(samplers, dict):
            return
        for name in samplers:
            options = samplers[name] = samplers[name] or {}
            if not isinstance(options, dict):
                continue
            if isinstance(options.get("blocking"), list):
                options["blocking"] = self._new_blocking(options["blocking"])
            if name == "mcmc" and points:
                options |= _proposal_settings(points)

    def _new_blocking(self, blocks: list[Any]) -> list[Any] | None:
        """The [speed, parameters] blocks with the new sampled parameters. None lets Cobaya choose the blocks."""
        new_blocks = []
        for block in blocks:
            if not (isinstance(block, list) and len(block) == 2 and isinstance(block[1], list)):
                return None
            speed, names = block
            replaced = [self.replacements.get(name, name) for name in names]
            still_sampled = [name for name in replaced if name]
            if still_sampled:
                new_blocks.append([speed, still_sampled])
        return new_blocks


def _proposal_settings(points: dict[str, Floats]) -> dict[str, Any]:
    """The proposal matrix goes into the input itself, so that the file can be moved."""
    from ruamel.yaml.comments import CommentedSeq

    def on_one_line(values: list[Any]) -> CommentedSeq:
        sequence = CommentedSeq(values)
        sequence.fa.set_flow_style()
        return sequence

    covariance = np.atleast_2d(np.cov(list(points.values())))
    covariance = (covariance + covariance.T) / 2 + COVMAT_RIDGE * np.diag(np.diag(covariance))
    return {
        "covmat_params": on_one_line(list(points)),
        "covmat": [on_one_line([to_digits(value, COVMAT_DIGITS) for value in row]) for row in covariance],
    }


def _prior_setting(family: Family) -> dict[str, Any]:
    """Only a flat prior takes min and max. For loguniform, Cobaya would make them a shift and a stretch."""
    if isinstance(family, Uniform):
        return {"min": float(family.lo), "max": float(family.hi)}
    form = python_source.scipy_form(family)
    if form is None:
        raise UnstatableError
    return {"dist": form.name} | {key: float(value) for key, value in form.keywords.items()}


def _checked_name(name: str) -> str:
    """`name`, if it can be an argument of a lambda."""
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("np", "stats"):
        raise UnstatableError
    return name


def _lambda(arguments: tuple[str, ...], body: str) -> str:
    return f"lambda {', '.join(map(_checked_name, arguments))}: {body}"
