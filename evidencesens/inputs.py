"""The files that the current command or call has read. Nothing that it writes may take the place of one.

Whatever opens a file notes it here, and `atomic.check_target` asks here, so no command lists its own inputs.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

# Samplers keep these beside a chain, under its root. They are part of the run even where no reader needs them.
_UNREAD_ENDINGS = (
    ".covmat", ".checkpoint", ".progress", ".input.yaml", ".updated.yaml", ".updated.dill_pickle", ".inputparams",
    ".paramnames", ".ranges", ".properties.ini", ".minimum", ".bestfit", ".resume", ".stats", ".prior_info",
)  # fmt: skip

_NOTED: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


@contextmanager
def recording() -> Iterator[set[str]]:
    """The files that are noted within the block. A block inside another adds to that one's record."""
    if (noted := _NOTED.get()) is not None:
        yield noted
        return
    with apart() as noted:
        yield noted


@contextmanager
def apart() -> Iterator[set[str]]:
    """The files that are noted within the block, which the blocks round it do not learn of."""
    noted = set[str]()
    token = _NOTED.set(noted)
    try:
        yield noted
    finally:
        _NOTED.reset(token)


def note(files: Iterable[str | os.PathLike[str]]) -> None:
    """Count these among the inputs. They are kept by their real paths, which hold in any working folder."""
    noted = _NOTED.get()
    if noted is None:
        return
    for file in files:
        with suppress(OSError, ValueError):  # A store may hold a name that this system cannot look up.
            noted.add(os.path.realpath(file))


def note_chain(root: str, names: Iterable[str]) -> None:
    """Count a chain's own files among the inputs. Their stored names may be relative to the run."""
    origin = Path(root)
    files = [folder / name for name in names for folder in (Path(), origin, origin.parent)]
    if root:
        files += [origin, *(Path(f"{origin}{ending}") for ending in _UNREAD_ENDINGS)]
    note(filter(os.path.isfile, files))


def is_input(file: Path) -> bool:
    """Whether `file` exists and has been noted, under any of its names."""
    if not file.exists():
        return False
    status = file.stat()
    for noted in _NOTED.get() or ():
        with suppress(OSError):
            if os.path.samestat(status, Path(noted).stat()):
                return True
    return False
