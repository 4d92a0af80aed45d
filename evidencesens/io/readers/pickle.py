"""A pickle of any live object that can be read, such as dynesty's results. It is opened only on request."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

from evidencesens.errors import ReadError
from evidencesens.io.files import first_bytes, opened
from evidencesens.io.read_options import ReadOptions
from evidencesens.messages import option


def root_of(file: Path) -> Path | None:
    """A pickle of protocol 2 or later starts with the number of its protocol."""
    return file if first_bytes(file, 2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") else None


class _MissingObject:
    """A stand-in for a function or class that cannot be imported, such as the likelihood in the user's script."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _LenientUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return type(name, (_MissingObject,), {"__module__": module})


def load(root: Path, options: ReadOptions) -> object:
    """The object in the file, which the registry then reads like any other."""
    if not options.allow_pickle:
        raise ReadError(
            f"{root}: is a pickle, and opening one runs any code that its maker put in it; add "
            + option("allow_pickle", True)
            + " only if you trust the file"
        )
    with opened(root) as stream:
        try:
            content = _LenientUnpickler(stream).load()
        except Exception as error:  # A pickle can raise anything.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise ReadError(f"{root}: cannot be unpickled here ({cause})") from None
    if isinstance(content, _MissingObject):
        raise ReadError(f"{root}: holds an object of {type(content).__module__}, so install that package")
    if isinstance(content, str | Path):
        raise ReadError(f"{root}: holds text, not a chain")
    return content
