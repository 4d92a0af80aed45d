"""A pickle of any live object that can be read, such as dynesty's results or its checkpoint. Only on request."""

from __future__ import annotations

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

from evidencesens.errors import ReadError
from evidencesens.io.files import first_bytes, opened
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.registry import read_samples
from evidencesens.samples import Samples


def root_of(file: Path) -> Path | None:
    return file if first_bytes(file, 2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") else None


class _Absent:
    """Stands in for a function or class that cannot be imported, such as the likelihood in the user's script."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return type(name, (_Absent,), {"__module__": module})


def read(root: Path, options: ReadOptions) -> Samples:
    if not options.allow_pickle:
        raise ReadError(
            f"{root}: is a pickle, and opening one runs any code that its maker put in it; "
            "add --allow-pickle only if you trust the file"
        )
    with opened(root) as stream:
        try:
            content = _Unpickler(stream).load()
        except Exception as error:  # a pickle can raise anything
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise ReadError(f"{root}: cannot be unpickled here ({cause})") from None
    if isinstance(content, _Absent):
        raise ReadError(f"{root}: holds an object of {type(content).__module__}, so install that package")
    if isinstance(content, str | Path):
        raise ReadError(f"{root}: holds text, not a chain")
    try:
        samples = read_samples(
            content, replace(options, format=None, sampled=(), derived=(), temperature=None)
        )
    except ReadError as error:
        raise ReadError(f"{root}: {error}") from None
    return replace(samples, source=replace(samples.source, path=str(root), files=(str(root),)))
