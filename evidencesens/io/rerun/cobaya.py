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
from evidencesens.io.readers.cobaya_model import CobayaModel, read_model
from evidencesens.io.rerun import code
from evidencesens.io.rerun.code import UnstatableError
from evidencesens.io.rerun.job import Job, centre_and_width, short
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Density, Factor, Univariate
from evidencesens.priors.families import Family, Uniform
from evidencesens.priors.lambdas import read_lambda

_OF_SAMPLING = ("prior", "ref", "proposal", "periodic", "value", "derived", "min", "max")


def files(job: Job) -> dict[str, str]:
    from ruamel.yaml import YAML, YAMLError

    info: Any = None
    yaml = YAML()
    yaml.width, yaml.preserve_quotes, yaml.allow_duplicate_keys = 2**20, True, True
    try:
        with warnings.catch_warnings(action="ignore"):
            info = yaml.load(job.samples.source.details.get("input_yaml", ""))
    except (YAMLError, ValueError, TypeError, RecursionError):
        pass
    blocks = ("params", "prior", "likelihood", "sampler")
    whole = (
        isinstance(info, dict)
        and "post" not in info
        and bool(info.get("likelihood"))
        and all(isinstance(info.get(block) or {}, dict) for block in blocks[:3])
    )
    rerun = _Input(job, info if whole else {}, read_model(info) if whole else CobayaModel())
    rerun.change()
    if whole:
        rerun.info["output"] = f"{job.root}/chain"
        for key in ("resume", "force"):
            rerun.info.pop(key, None)
    else:
        rerun.remarks.append("The run's own input is not among its files: merge these blocks into it.")
    text = io.StringIO()
    yaml.dump(rerun.info, text)
    return {".yaml": job.header(*rerun.remarks) + text.getvalue()}


@dataclass
class _Input:
    job: Job
    info: dict[str, Any]
    model: CobayaModel
    remarks: list[str] = field(default_factory=list)
    renamed: dict[str, str | None] = field(default_factory=dict)  # None: no longer sampled

    def change(self) -> None:
        job, starts = self.job, self.job.starts()
        for density in job.densities:
            try:
                self._density(density, starts)
            except UnstatableError:
                self._left_to_the_user(density)
        for factor in (*job.extras, *job.data):
            try:
                self._factor(factor, is_data=factor not in job.extras)
            except UnstatableError:
                self._left_to_the_user(factor)
        if job.extras and (log_norm := job.prior.log_normalisation.value):
            self.remarks.append(
                f"Cobaya does not renormalise a prior for its external factors: add {-log_norm:.4f} to its own ln Z."
            )
        self._start(starts)

    def _block(self, key: str) -> dict[str, Any]:
        self.info[key] = self.info.get(key) or {}
        return self.info[key]

    def _entry(self, name: str) -> dict[str, Any]:
        """A copy, as another parameter may share it through an alias."""
        given = self._block("params").get(name)
        return dict(given) if isinstance(given, Mapping) else {}

    def _set(self, name: str, **entries: Any) -> None:
        kept = {key: value for key, value in self._entry(name).items() if key not in _OF_SAMPLING}
        self._block("params")[name] = entries | kept

    def _density(self, density: Density, starts: dict[str, Floats]) -> None:
        name = density.names[0]
        if fixed := code.fixed_values(density):
            for name, value in fixed.items():
                self._set(name, value=value)
                self.renamed[name] = None
                del starts[name]
        elif isinstance(density, Univariate) and code.in_scipy(density.family):
            same = density.family.support == self.job.samples.prior.without_extras.bounds(name)
            periodic = {"periodic": True} if same and name in self.job.samples.periodic else {}
            self._set(name, prior=_prior(density.family), **periodic)
        elif (found := code.reparametrised(density)) and self._can_follow(name, found[0]):
            expr, family, back = found
            new = self._name_for(expr, name)
            is_input = "value" in self._entry(new) or isinstance(self._block("params").get(new), str)
            self._set(new, prior=_prior(family), **({} if is_input else {"drop": True}))
            role = "derived" if self._entry(name).get("drop") else "value"
            self._set(name, **{role: _function((new,), code.expression(back, lambda _: new))})
            self._block("params")[name].pop("drop", None)
            self.renamed[name], starts[new] = new, expr({name: starts.pop(name)})
        else:
            source = _function(density.names, code.over_box(density, _name))
            for name, flat in code.box(density).items():
                self._set(name, prior=_prior(flat))
            self._add("prior", source)

    def _can_follow(self, name: str, expr: Expr) -> bool:
        """Cobaya cannot drop a function, so a dropped parameter becomes derived: no input or prior may then need it."""
        if not self._entry(name).get("drop"):
            return True
        new = self._name_for(expr, name)
        sources = [
            self._entry(other).get("value", given)
            for other, given in self._block("params").items()
            if other != new
        ]
        users = [source for source in (*sources, *self.model.external.values()) if isinstance(source, str)]
        used = any(name in (read_lambda(source)[0] or (name,)) for source in users)
        return not used and not any(name in factor.names for factor in (*self.job.extras, *self.job.data))

    def _name_for(self, expr: Expr, parameter: str) -> str:
        """The function's own name, unless something other than this input computes it."""
        samples, params = self.job.samples, self._block("params")
        for name, definition in samples.definitions.items():
            free = name in self.model.functions or (name not in samples.columns and name not in params)
            if definition == expr and free and name.isidentifier():
                return name
        name = f"{expr.op if expr.op.isidentifier() else 'new'}_{parameter}"
        while name in params or name in samples.columns:
            name += "_"
        return name

    def _factor(self, factor: Factor, is_data: bool) -> None:
        """A prior may read only input parameters; one that reads a theory's output has to be a likelihood."""
        inputs: dict[str, None] = {}
        outputs: dict[str, None] = {}
        samples = self.job.samples

        def names(name: str) -> str:
            if name in self.model.functions and (body := self.model.resolved(self.model.functions[name])[1]):
                return code.expression(body, names) if name not in body.names else _raise()
            if name in samples.sampled or "value" in self._entry(name):
                inputs[name] = None
                return _name(name)
            if name in self.model.functions or name.startswith(("chi2", "minuslogprior")):
                raise UnstatableError
            outputs[_name(name)] = None
            return f"_self.provider.get_param({name!r})"

        body = code.log_density(factor, names)
        if not (is_data or outputs):
            self._add("prior", _function(tuple(inputs), body))
            return
        # A dropped parameter reaches priors, but no likelihood.
        if any(self._entry(name).get("drop") for name in inputs):
            if outputs:
                raise UnstatableError
            self.remarks.append(
                f"{self.job.shown(factor)} is among the priors, as it reads a dropped parameter."
            )
            self._add("prior", _function(tuple(inputs), body))
            return
        source = _function((*inputs, *(["_self"] if outputs else [])), body)
        self._add("likelihood", {"external": source, **({"requires": list(outputs)} if outputs else {})})

    def _add(self, block: str, entry: Any) -> None:
        taken = {*(self.info.get("prior") or ()), *(self.info.get("likelihood") or ())}
        self._block(block)[
            next(name for i in range(1, len(taken) + 2) if (name := f"added_{i}") not in taken)
        ] = entry

    def _left_to_the_user(self, factor: Factor) -> None:
        """An entry that Cobaya refuses, so that no run goes ahead under another prior."""
        self._add("prior", "WRITE THIS IN: see the top of the file")
        self.remarks.append(
            f"NOT INCLUDED: {self.job.shown(factor)} has no form in Cobaya's input. Write it in below."
        )

    def _start(self, starts: dict[str, Floats]) -> None:
        params = self._block("params")
        for name, values in starts.items():
            centre, width = centre_and_width(values)
            entry = self._entry(name)
            if isinstance(params.get(name), list):
                entry = {"prior": list(params[name][:2])}
            if width > 0 and ("prior" in entry or not params.get(name)):
                ref = {"dist": "norm", "loc": centre, "scale": short(width / 2, 3)}
                params[name] = entry | {"ref": ref, "proposal": short(width / 2, 3)}
        samplers = self.info.get("sampler")
        if samplers == "mcmc":
            samplers = self.info["sampler"] = {"mcmc": None}
        for sampler in samplers if isinstance(samplers, dict) else ():
            options = samplers[sampler] = samplers[sampler] or {}  # type: ignore[index]
            if isinstance(options, dict) and isinstance(options.get("blocking"), list):
                options["blocking"] = self._blocking(options["blocking"])
            if sampler == "mcmc" and isinstance(options, dict) and starts:
                options |= _proposal(starts)

    def _blocking(self, blocks: list[Any]) -> list[Any] | None:
        if not all(
            isinstance(block, list) and len(block) == 2 and isinstance(block[1], list) for block in blocks
        ):
            return None
        renamed = [
            [speed, [new for name in names if (new := self.renamed.get(name, name))]]
            for speed, names in blocks
        ]
        return [block for block in renamed if block[1]]


def _raise() -> str:
    raise UnstatableError


def _proposal(starts: dict[str, Floats]) -> dict[str, Any]:
    """Written into the input, so that the file can be moved. A slightly raised diagonal survives the rounding."""
    from ruamel.yaml.comments import CommentedSeq

    def line(values: list[Any]) -> CommentedSeq:
        listed = CommentedSeq(values)
        listed.fa.set_flow_style()
        return listed

    matrix = np.atleast_2d(np.cov(list(starts.values())))
    matrix = (matrix + matrix.T) / 2 + 1e-6 * np.diag(np.diag(matrix))
    return {
        "covmat_params": line(list(starts)),
        "covmat": [line([short(x, 9) for x in row]) for row in matrix],
    }


def _prior(family: Family) -> dict[str, Any]:
    """Only a flat prior takes min and max: to loguniform they would be a shift and a stretch."""
    if isinstance(family, Uniform):
        return {"min": float(family.lo), "max": float(family.hi)}
    name, keywords = code.in_scipy(family) or ("", {})
    return {"dist": name} | {key: float(value) for key, value in keywords.items()}


def _name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("np", "stats"):
        raise UnstatableError
    return name


def _function(arguments: tuple[str, ...], body: str) -> str:
    return f"lambda {', '.join(map(_name, arguments))}: {body}"
