"""What holds for every public function: it replaces none of its inputs, and an unusable argument is an InputError."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from numbers import Integral, Number, Real
from types import UnionType
from typing import Any, Union, get_args, get_origin

from evidencesens import inputs
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.reading import read
from evidencesens.run import Run

# A Run may stand this deep in an argument, as in {"label": [{("x", "y"): run}]}.
_MAX_DEPTH = 5
_NUMBERS: dict[type, type] = {float: Real, int: Integral}


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as the package offers it."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        with inputs.recording():
            for run in _runs_in([args, keywords], _MAX_DEPTH):
                inputs.note(run.inputs)
            try:
                return function(*args, **keywords)
            except InputError:
                raise
            except (TypeError, ValueError, AttributeError, LookupError) as error:
                # Types are looked at only after a failure, so whatever works in place of the stated type is let be.
                # If they are all right the fault is not the caller's, and it is not hidden.
                if fault := _wrong_argument(function, args, keywords):
                    raise InputError(fault) from error
                raise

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


def _wrong_argument(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
) -> str | None:
    """What to say of the first argument that is not of its stated type."""
    try:
        given = inspect.signature(function).bind_partial(*args, **keywords).arguments
    except TypeError:
        return None  # Python's own message says what is wrong with such a call.
    given |= given.pop("options", {})
    for name, value in given.items():
        owner = function if name in function.__annotations__ else read
        if not _fits(value, _stated_type(owner, name)):
            return option(name) + f" cannot be {value!r:.60}: see help(evidencesens.{owner.__name__})"
    return None


def _stated_type(function: Callable[..., Any], name: str) -> Any:
    try:
        return eval(function.__annotations__[name], function.__globals__)
    except (KeyError, NameError):  # Some types are imported only for the type checker.
        return Any


def _fits(value: object, stated: Any) -> bool:
    """Whether `value` may be of the `stated` type. Where that cannot be told, it may."""
    kind, parts = get_origin(stated) or stated, get_args(stated)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    try:
        if not isinstance(value, _NUMBERS.get(kind, kind)):
            return False
    except TypeError:  # It is a protocol.
        return True
    if kind is Mapping and parts and isinstance(value, Mapping):
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    if kind is Sequence and parts and isinstance(value, Iterable):
        return all(_fits(item, parts[0]) for item in value)
    return True
