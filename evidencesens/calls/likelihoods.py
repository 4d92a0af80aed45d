"""Whatever the user offers as the likelihood, as a function of one row of the sampled parameters.

The classes here can be pickled, so that workers can call them. One that is named by text is built in each worker.
"""

from __future__ import annotations

import inspect
import os
import re
import runpy
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from evidencesens import inputs
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io.files import as_path
from evidencesens.messages import listed, option
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples

OfRow = Callable[[Floats], float]

_FORMS = 'a function, a Cobaya model, a bilby likelihood, "FILE.py:FUNCTION" or "cobaya"'
# What Cobaya needs of a run's input to build its likelihood. The sampler and the output play no part.
_COBAYA_BLOCKS = ("likelihood", "theory", "params", "prior", "packages_path")


def is_code(given: object) -> bool:
    """Whether it is a likelihood or names one, as against a column or the values of ln L."""
    if isinstance(given, str):
        return given == "cobaya" or re.fullmatch(r"(.+\.py|[\w.]+):(?!\d)\w+", given) is not None
    has_method = any(
        callable(getattr(given, name, None)) for name in ("__call__", "loglike", "log_likelihood")
    )
    return has_method and not hasattr(given, "__array__")


def require_a_likelihood(given: object) -> None:
    if not is_code(given):
        raise InputError(
            option("likelihood")
            + f" takes {_FORMS}. For a column or an array of ln L, use "
            + option("log_likelihood")
        )


@contextmanager
def printing_aside(given: Any) -> Iterator[None]:
    """While code that was named by text runs, what it prints goes to standard error, and so not into the result."""
    if not isinstance(given, str):
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)  # Compiled code and worker processes write there directly.
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def of_row(given: Any, samples: Samples) -> OfRow:
    if isinstance(given, str) and given == "cobaya":
        if "input_yaml" not in samples.source.details:
            raise InputError(option("likelihood", "cobaya") + " needs a Cobaya run with its .input.yaml file")
        return _CobayaModel(_FromCobayaInput(samples.source.details["input_yaml"]), samples.sampled).checked()
    source = _FromText(given) if isinstance(given, str) else _Given(given)
    found = source.get()
    if hasattr(found, "loglike") and hasattr(found, "parameterization"):
        return _CobayaModel(source, samples.sampled).checked()
    if hasattr(found, "log_likelihood") and not callable(found):
        return _BilbyLikelihood(source, samples.sampled)
    if not callable(found):
        raise InputError(f"{given} is a {type(found).__name__}, and not a likelihood")
    return _Function(source, samples.sampled, _arguments(found, samples.scope))


@dataclass(frozen=True)
class _Given:
    likelihood: Any

    def get(self) -> Any:
        return self.likelihood


@dataclass(frozen=True)
class _FromText:
    """ "FILE.py:NAME" or "package.module:NAME". The token makes each question read the file afresh."""

    text: str
    folder: str = field(default_factory=os.getcwd)
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def get(self) -> Any:
        return _built(self)

    def build(self) -> Any:
        where, _, name = self.text.rpartition(":")
        path = as_path(self.folder) / as_path(where)
        if where.endswith(".py") and not path.is_file():
            raise InputError(option("likelihood", self.text) + f": there is no file {where}")
        # As for a script, the modules beside it can be imported.
        beside = str(path.parent) if where.endswith(".py") else self.folder
        sys.path += [] if beside in sys.path else [beside]
        inputs.note([path])
        try:
            names = runpy.run_path(str(path)) if where.endswith(".py") else vars(import_module(where))
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot load {where}: {type(error).__name__}: {error}") from error
        if name not in names:
            raise InputError(
                f"{where} has no {name!r}; {suggestion(name, [key for key in names if key[0] != '_'])}"
            )
        return names[name]


@dataclass(frozen=True)
class _FromCobayaInput:
    text: str
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def get(self) -> Any:
        return _built(self)

    def build(self) -> Any:
        try:
            from cobaya.model import get_model
            from cobaya.yaml import yaml_load
        except ImportError:
            raise InputError(option("likelihood", "cobaya") + " needs Cobaya: pip install cobaya") from None
        # Cobaya looks for a run's own modules in the current folder, as it did when the run was made.
        sys.path += [] if "" in sys.path else [""]
        try:
            stated = yaml_load(self.text)
            # Cobaya logs to standard output, where only the result may go.
            return get_model({key: stated[key] for key in _COBAYA_BLOCKS if key in stated}, debug=100)
        except Exception as error:
            raise InputError(f"Cobaya cannot build this run's likelihood: {error}") from error


@lru_cache(maxsize=4)
def _built(source: _FromText | _FromCobayaInput) -> Any:
    """A worker is sent the source with every call, and must not load a Boltzmann code each time."""
    return source.build()


_Source = _Given | _FromText | _FromCobayaInput


@dataclass(frozen=True)
class _Function:
    """Each of its `arguments` is a function of the sampled parameters. With none, it takes the row as one array."""

    source: _Source
    sampled: tuple[str, ...]
    arguments: Mapping[str, Expr]

    def __call__(self, row: Floats) -> float:
        columns = dict(zip(self.sampled, row[:, None], strict=True))
        values = {name: float(expr(columns)[0]) for name, expr in self.arguments.items()}
        found = self.source.get()(**values) if values else self.source.get()(row.copy())
        # Cobaya's and emcee's functions may return derived values after ln L.
        return float(np.asarray(found[0] if isinstance(found, tuple) else found).item())


def _arguments(function: Callable[..., Any], scope: Scope) -> dict[str, Expr]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # It is compiled, and does not say.
        return {}
    arguments, unknown = dict[str, Expr](), list[str]()
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= {name: column(name) for name in scope.sampled}
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            try:
                arguments[parameter.name] = scope.resolve(column(parameter.name))
            except SpecError:
                unknown += [parameter.name] if parameter.default is parameter.empty else []
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    # A lone argument that cannot be the whole row's only parameter is the row, whatever it is called.
    is_lone = len(parameters) == len(required) == 1 and required[0].kind is not required[0].VAR_KEYWORD
    if (is_lone and len(scope.sampled) > 1) or (
        len(unknown) == 1 and not set(arguments) & set(scope.sampled)
    ):
        return {}
    if unknown:
        raise InputError(
            f"the likelihood takes {listed(unknown)}, which the chain has no column for; "
            f"{suggestion(unknown[0], scope.names)}"
        )
    if derived := [name for name, expr in arguments.items() if not set(expr.names) <= set(scope.sampled)]:
        raise InputError(
            f"the likelihood takes {derived[0]}, which was not sampled: give its formula with "
            + option("define")
        )
    return arguments


@dataclass(frozen=True)
class _CobayaModel:
    source: _Source
    sampled: tuple[str, ...]

    def checked(self) -> _CobayaModel:
        if differing := set(self.source.get().parameterization.sampled_params()) ^ set(self.sampled):
            raise InputError(
                f"only one of the Cobaya model and the chain samples {listed(sorted(differing))}"
            )
        return self

    def __call__(self, row: Floats) -> float:
        # `loglike` leaves the priors out, so it also answers past their edges.
        point = dict(zip(self.sampled, row.tolist(), strict=True))
        return float(self.source.get().loglike(point, return_derived=False))


@dataclass(frozen=True)
class _BilbyLikelihood:
    """Its own `parameters` hold those that were fixed. Likelihoods from before bilby 2.7 read only those."""

    source: _Source
    sampled: tuple[str, ...]

    def __call__(self, row: Floats) -> float:
        likelihood, point = self.source.get(), dict(zip(self.sampled, row.tolist(), strict=True))
        if "parameters" in inspect.signature(likelihood.log_likelihood).parameters:
            return float(
                likelihood.log_likelihood(parameters={**getattr(likelihood, "_parameters", {}), **point})
            )
        likelihood.parameters.update(point)
        return float(likelihood.log_likelihood())
