"""Some options take either a spec or a path, and a folder may well be called `mnu=0.06`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from evidencesens.errors import InputError, SpecError
from evidencesens.messages import option, quoted

Read = TypeVar("Read")

_SIGNS_OF_A_SPEC = set("~=<>(*\u223c\u02dc")


def spec_or_path(
    keyword: str,
    given: object,
    *,
    as_spec: Callable[[], Read],
    as_path: Callable[[], Read],
    exists: Callable[[str], bool],
    bare_names: bool = False,
) -> Read:
    """`given`, read in the one way that works. If it works both ways it is refused, and never guessed at.

    `exists` says whether a text names the kind of file that the option takes. `bare_names` says that the name of
    a column is a spec too.
    """
    if isinstance(given, os.PathLike):
        return as_path()
    if not isinstance(given, str):
        return as_spec()
    try:
        spec = as_spec()
    except SpecError:
        # If nothing exists, both readings fail, and the look of the text only chooses which error is shown.
        if exists(given) or _looks_like_a_path(given, bare_names):
            return as_path()
        raise
    if exists(given):
        raise InputError(
            option(keyword, given)
            + " is a spec, and also the name of a file, folder or run here: write "
            + quoted("./" + given)
            + " for that, or "
            + quoted(given + ";")
            + " for the spec"
        )
    return spec


def _looks_like_a_path(text: str, bare_names: bool) -> bool:
    if text.startswith("~/"):
        return True
    return _SIGNS_OF_A_SPEC.isdisjoint(text) and ("/" in text or not bare_names)
