"""What holds for every public function: it replaces none of its inputs, and an unusable argument is an InputError."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from numbers import Number
from typing import Any

from evidencesens import inputs
from evidencesens.reading import read
from evidencesens.results import blaming_wrong_types
from evidencesens.run import Run

# A Run may stand this deep in an argument, as in {"label": [{("x", "y"): run}]}.
_MAX_DEPTH = 5


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as the package offers it."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        with inputs.recording():
            for run in _runs_in([args, keywords], _MAX_DEPTH):
                inputs.note(run.inputs)
            with blaming_wrong_types(function, args, keywords, read):
                return function(*args, **keywords)

    call.__module__ = "evidencesens"  # That is where pickle must look for it.
    return call


def _runs_in(value: object, depth: int) -> Iterator[Run]:
    if isinstance(value, Run):
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            if isinstance(part, Number) and isinstance(value, list):
                return  # These are the rows of a chain, and there may be millions.
            yield from _runs_in(part, depth - 1)
