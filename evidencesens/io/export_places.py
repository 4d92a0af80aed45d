"""Where an export may go: never among a sampler's files, and never where it would mix with files that are not ours."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from evidencesens import inputs
from evidencesens.errors import InputError
from evidencesens.io.atomic import check_target, one_line_errors
from evidencesens.io.files import read_text
from evidencesens.io.readers.getdist_files import NOT_FLAT
from evidencesens.io.registry import format_of
from evidencesens.messages import listed, quoted

# In ROOT.properties.ini, this key lists a digest of each chain file, by which a later export knows them as ours.
CHAIN_DIGESTS = "evidencesens_chains"
# A .priors file of ours starts with this line.
PRIORS_HEADING = "# The prior of an export by evidencesens."

# What follows the root in the names of chain files, of our other files, and of a sampler's run or another root.
_CHAIN_ENDINGS = re.compile(r"([_.]\d+)?\.txt(\.gz)?", re.I)
_SIDE_ENDINGS = (".paramnames", ".ranges", ".properties.ini", ".priors")
_OTHER_RUN_ENDINGS = re.compile(
    r"(\.(inputparams|stats|checkpoint|(updated|input|full)\.ya?ml)|_dead-birth\.txt|_?stats\.dat"
    r"|[_.]\d+\.paramnames)(\.gz)?"
)


def priors_file(to: str, output: Path) -> Path:
    return Path(f"{output}.priors") if to == "getdist" else output.with_suffix(".priors")


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def check(to: str, output: Path, overwrite: bool) -> None:
    """Refuse an `output` that cannot be used, whatever rows there turn out to be."""
    with one_line_errors(output):
        if to == "getdist":
            targets = _files_of_root(output)
        elif to == "store":
            targets = [output]
        elif output.suffix.lower() == ".csv":
            targets = [output, priors_file(to, output)]
        else:
            raise InputError(f"cannot write {output}: the name must end in .csv")
    # What no option can mend is said first.
    for file in targets:
        check_target(file, overwrite=True)
    with one_line_errors(output):
        # The user names a root or a .csv, and may not know which other files go with it.
        foreign = [
            str(file) for file in targets if file != output and file.exists() and not _is_ours(file, output)
        ]
    if foreign:
        raise InputError(
            f"cannot write {output}: {listed(foreign)} would be read as part of it or replaced, and no export is "
            "known to have written that; choose another name, or move it away"
        )
    for file in targets:
        check_target(file, overwrite)


def require_unshared_priors(to: str, output: Path, text: str) -> None:
    """NAME.csv and the root NAME would share NAME.priors, and one would then be read back under the other's prior."""
    file = priors_file(to, output)
    if to == "getdist":
        other = Path(f"{output}.csv")
        shared = other.is_file() and file.is_file()
    else:
        other = output.with_suffix("")
        shared = NOT_FLAT in _properties(other)
    if shared and _statements(_text_of(file)) != _statements(text):
        raise InputError(f"cannot write {output}: {file} is for the prior of {other}, so choose another name")


def surplus_chains(root: Path, written: Sequence[Path]) -> list[Path]:
    """The chains of an earlier export that the new files do not replace, and that would be read along with them."""
    with one_line_errors(root):
        return [
            file
            for file in _with_endings(root, _CHAIN_ENDINGS)
            if file not in written and _is_ours(file, root)
        ]


def _files_of_root(root: Path) -> list[Path]:
    """The files that would be read as part of this root, if it is not a sampler's."""
    if root.is_dir() or root.suffix.lower() == ".txt":
        folder = root if root.is_dir() else root.with_suffix("")
        raise InputError(
            f"cannot write {root}: give a root, such as " + quoted(str(folder / "chain"), bare=True)
        )
    check_target(f"{root}.paramnames", overwrite=True)
    chains = _with_endings(root, _CHAIN_ENDINGS)
    others = _with_endings(root, _OTHER_RUN_ENDINGS)
    others += [
        file
        for file in chains
        if format_of(file) not in (None, "getdist", "table") and not _is_ours(file, root)
    ]
    # MontePython takes every NAME__N.txt beside its log.param for one of its chains.
    if root.name.endswith("_") and (root.parent / "log.param").exists():
        others.append(root.parent / "log.param")
    if others:
        raise InputError(f"cannot write {root}: {others[0]} belongs to another run, so choose another root")
    return [*chains, *(Path(f"{root}{ending}") for ending in _SIDE_ENDINGS)]


def _with_endings(root: Path, endings: re.Pattern[str]) -> list[Path]:
    files = [file for file in root.parent.iterdir() if file.name.startswith(root.name)]
    return sorted(file for file in files if endings.fullmatch(file.name.removeprefix(root.name)))


def _is_ours(file: Path, root: Path) -> bool:
    """Whether an export to `root` wrote this file. A chain must also have kept its name and its content since."""
    if file.suffix == ".priors":
        return _text_of(file).startswith(PRIORS_HEADING)
    if file.name.removeprefix(root.name) in _SIDE_ENDINGS:
        return CHAIN_DIGESTS in _properties(root)
    digests = _properties(root).get(CHAIN_DIGESTS, "").split()
    recorded = {f"{root.name}_{number}.txt": value for number, value in enumerate(digests, 1)}
    return file.name in recorded and file.is_file() and digest(file) == recorded[file.name]


def _properties(root: Path) -> dict[str, str]:
    lines = [line.partition("=") for line in _text_of(Path(f"{root}.properties.ini")).splitlines()]
    return {key.strip(): value for key, _, value in lines}


def _statements(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip() and not line.startswith("#")]


def _text_of(file: Path) -> str:
    """An earlier output is looked at here, which does not make it an input."""
    with inputs.apart():
        return read_text(file) if file.is_file() else ""
