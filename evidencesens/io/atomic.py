"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evidencesens import inputs
from evidencesens.errors import InputError
from evidencesens.io.files import as_path
from evidencesens.messages import option

Place = str | os.PathLike[str]
# A file's text or bytes, or a function that writes them to the path that it is given.
Content = str | bytes | Callable[[Path], object]


def check_target(path: Place, overwrite: bool = False) -> Path:
    """The file that `path` names, if it may be written. Call this before long work whose result goes there."""
    target = _real(path)
    with one_line_errors(path):
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {target.parent}")
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise InputError(f"cannot write {path}: it is a folder")
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a plain file")
        if inputs.is_input(target):
            raise InputError(
                f"{path} is one of the inputs: choose another name, since the chain's own files, and any others "
                "that were read, are never replaced"
            )
        if target.exists() and not overwrite:
            raise InputError(
                f"{path} exists: choose another name, or ask to overwrite it ("
                + option("overwrite", True)
                + ")"
            )
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise InputError(f"cannot write {path}: permission denied")
    return target


def check_folder(path: Place) -> Path:
    """The folder that `path` names, if it exists or can be made. Call this before long work."""
    folder = as_path(path)
    with one_line_errors(path):
        if not folder.is_dir():
            if os.path.lexists(folder):
                raise InputError(f"cannot write into {path}: it is not a folder")
            check_target(folder)
    return folder


def check_distinct(paths: Iterable[Place]) -> None:
    """Refuse outputs of which one would take the place of another."""
    seen = set()
    for path in paths:
        if _real(path) in seen:
            raise InputError(f"cannot write {path}: two of the outputs would both be there")
        seen.add(_real(path))


@contextmanager
def writing(path: Place, overwrite: bool = False) -> Iterator[Path]:
    """An empty file beside `path`, with the same suffix, that takes its place if the block ends without an error."""
    with _aside([path], overwrite) as (temporary,), one_line_errors(path):
        yield temporary


def write_files(
    contents: Mapping[Place, Content], overwrite: bool = False, folder: Path | None = None
) -> None:
    """Write all the files, or none. `folder` is made first if it does not exist, and is then not left empty."""
    with ExitStack() as undo:
        if folder is not None and not folder.is_dir():
            with one_line_errors(folder):
                folder.mkdir()
            undo.callback(_quietly, folder.rmdir)
        with _aside(list(contents), overwrite) as temporaries:
            for (path, content), temporary in zip(contents.items(), temporaries, strict=True):
                with one_line_errors(path):
                    _fill(temporary, content)
        undo.pop_all()


def write_text(text: str, path: Place, overwrite: bool = False) -> None:
    """Write `text` as UTF-8, with its line endings as they are."""
    check_target(path, overwrite)
    write_files({path: text}, overwrite)


def _fill(file: Path, content: Content) -> None:
    if callable(content):
        content(file)
    else:
        file.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def _aside(paths: list[Place], overwrite: bool) -> Iterator[list[Path]]:
    """An empty file beside each path. None takes its place until all are safely on the disk."""
    check_distinct(paths)
    targets = [check_target(path, overwrite) for path in paths]
    # The suffix is cut so that the name cannot be too long where the target's is not.
    temporaries = [
        target.with_name(f".partial-{os.urandom(6).hex()}{target.suffix[:16]}") for target in targets
    ]
    files = list(zip(paths, targets, temporaries, strict=True))
    with ExitStack() as cleanup:
        for path, target, temporary in files:
            with one_line_errors(path):
                temporary.touch(exist_ok=False)
                cleanup.callback(_quietly, temporary.unlink)
                if target.exists():
                    shutil.copymode(target, temporary)
        yield temporaries
        for path, _, temporary in files:
            # A network or a quota may report a full disk only now.
            with one_line_errors(path), temporary.open("r+b") as file:
                os.fsync(file.fileno())
            check_target(path, overwrite)  # Another program may have made it meanwhile.
        for path, target, temporary in files:
            with one_line_errors(path):
                temporary.replace(target)


def _real(path: Place) -> Path:
    return Path(os.path.realpath(as_path(path)))


def _quietly(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


@contextmanager
def one_line_errors(path: Place) -> Iterator[None]:
    """Whatever the system refuses within the block is an InputError about writing `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else " ".join(str(error).split())
        raise InputError(f"cannot write {path}: {cause}") from error
