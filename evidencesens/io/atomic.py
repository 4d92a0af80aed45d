"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evidencesens.errors import InputError


def check_target(path: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """The file that `path` names, if it may be written. Call this before long work whose result goes there."""
    with _one_line_errors(path):
        target = Path(os.path.realpath(Path(path).expanduser()))
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {target.parent}")
        if target.exists() and not target.is_file():
            raise InputError(
                f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a plain file'}"
            )
        if target.exists() and not overwrite:
            raise InputError(f"{path} exists: choose another name, or ask to overwrite it (--overwrite)")
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise InputError(f"cannot write {path}: permission denied")
    return target


@contextmanager
def writing(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """An empty file beside `path`, with the same suffix, that takes its place when the block ends well."""
    target = check_target(path, overwrite)
    aside = target.with_name(f".partial-{os.urandom(6).hex()}{target.suffix}")
    with _one_line_errors(path):
        aside.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, aside)
            yield aside
            with aside.open("r+b") as file:
                os.fsync(file.fileno())
            check_target(path, overwrite)  # another program may have made it meanwhile
            aside.replace(target)
        finally:
            with suppress(OSError):
                aside.unlink()


def write_text(text: str, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write `text` as UTF-8, with its line endings as they are."""
    with writing(path, overwrite) as aside:
        aside.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def _one_line_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else " ".join(str(error).split())
        raise InputError(f"cannot write {path}: {cause}") from error
