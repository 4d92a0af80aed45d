"""Which argument of a call has the wrong type, and what is accepted there. The types are read from annotations."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_NUMBERS: dict[type, type] = {float: Real, int: Integral}
_WORDS: dict[Any, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    NoneType: "None",
    os.PathLike: "a path",
    Sequence: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


def wrong_argument(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    takes_options: Callable[..., Any],
) -> tuple[str, str] | None:
    """The name of the first argument that is not of its stated type, and what to say of it."""
    try:
        given = inspect.signature(function).bind_partial(*args, **keywords).arguments
    except TypeError:
        return None  # Python's own message says what is wrong with such a call.
    given |= given.pop("options", {})
    for name, value in given.items():
        stated = _stated_type(function if name in function.__annotations__ else takes_options, name)
        if not _fits(value, stated):
            return name, f"cannot be {_shown(value)}: it takes {_in_words(stated)}"
    return None


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 and text.isprintable() else f"this {type(value).__name__}"


class _Names(dict[str, Any]):
    """A module's names, with the types that it imports only for the type checker."""

    def __missing__(self, name: str) -> Any:
        if name == "Axes":
            from matplotlib.axes import Axes

            return Axes
        raise KeyError(name)


def _stated_type(function: Callable[..., Any], name: str) -> Any:
    try:
        return eval(function.__annotations__[name], function.__globals__, _Names())
    except (KeyError, NameError):
        return Any


def _fits(value: object, stated: Any) -> bool:
    """Whether `value` may be of the `stated` type. Where that cannot be told, it may."""
    kind, parts = get_origin(stated) or stated, get_args(stated)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str) and value in parts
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


def _in_words(stated: Any) -> str:
    """Such as "a string, a list of strings or None"."""
    kind, parts = get_origin(stated) or stated, get_args(stated)
    if kind in (Union, UnionType, Literal):
        *first, last = dict.fromkeys(map(repr if kind is Literal else _in_words, parts))
        return f"{', '.join(first)} or {last}" if first else last
    name = getattr(kind, "__name__", "value")
    words = _WORDS.get(kind) or f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"
    if kind in (Sequence, Mapping) and parts and parts[-1] in (str, float, int):
        return f"{words} of {_WORDS[parts[-1]].removeprefix('a ')}s"
    return words
