"""A batch file, checked and turned into one job for each chain: the questions to put to it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from evidencesens.analyses.grid import Grid
from evidencesens.answering.model import named
from evidencesens.answering.other_sources import is_prior_file
from evidencesens.batching.questions import ChainQuestions, files_of, root_of
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io import ReadOptions, names_a_run
from evidencesens.io.files import as_path
from evidencesens.io.model_files import is_model_file, read_models, unrepeated_yaml
from evidencesens.io.original_prior import without_flat
from evidencesens.io.yaml_data import as_mapping, as_number
from evidencesens.messages import option
from evidencesens.priors.grammar import parse
from evidencesens.reach import CALL_KEYWORDS
from evidencesens.spec_or_path import spec_or_path

# YAML's aliases let a small file stand for an enormous one, so its lists are limited.
MAX_BATCH_CHAINS, MAX_BATCH_ITEMS = 10_000, 1000
# A file that someone else wrote must not be able to ask for a pickle to be opened.
_READING = (
    *("prior", "define", "burn_in", "seed", "device", "extrapolate"),
    *(item.name for item in fields(ReadOptions) if item.name != "allow_pickle"),
)
_SETTINGS = ("alternatives", "null", "offset_is_real", "sweeps", "quantities", "totals", *_READING)
_SELECTION = ("injections", "injection_density", "n_injected")


def plan(
    source: str | os.PathLike[str] | Mapping[str, Any], batch_files: Iterable[Path], allow_pickle: bool
) -> list[ChainQuestions]:
    """`source` is a YAML file, whose paths start at its folder, or the same as a mapping."""
    if isinstance(source, Mapping):
        return _Planner(Path.cwd(), tuple(batch_files), allow_pickle).jobs(source)
    path = as_path(source).absolute()
    document = unrepeated_yaml(path)
    try:
        return _Planner(path.parent, (*batch_files, path), allow_pickle).jobs(document)
    except InputError as error:
        raise InputError(f"{source}: " + error.message) from None


@dataclass(frozen=True)
class _Planner:
    folder: Path
    batch_files: tuple[Path, ...]
    allow_pickle: bool

    def jobs(self, document: Mapping[str, Any]) -> list[ChainQuestions]:
        shared = _settings(document, ("chains", "populations", *_SETTINGS))
        entries = shared.pop("chains", None)
        if _is_nothing(entries):
            raise InputError("it names no chains: list their paths or patterns under 'chains:'")
        entries = entries if isinstance(entries, list | tuple) else [entries]
        self._template(shared)  # A fault in the shared settings is reported once, and not as an entry's.
        jobs: dict[str, ChainQuestions] = {}
        for number, entry in enumerate(entries, 1):
            try:
                for job in self._jobs_of(entry if isinstance(entry, Mapping) else {"path": entry}, shared):
                    if jobs.setdefault(job.name, job) != job:
                        raise InputError(
                            f"{job.name} is listed before with other settings: give this one a 'name'"
                        )
            except InputError as error:
                raise InputError(f"entry {number} of chains: " + error.message) from None
            if max(len(jobs), number) > MAX_BATCH_CHAINS:
                raise InputError(f"a batch holds at most {MAX_BATCH_CHAINS:,} chains: split it")
        # The selection term is the same for every event, so only the first works it out.
        return [
            job if i == 0 else replace(job, populations=_without_selection(job))
            for i, job in enumerate(jobs.values())
        ]

    def _jobs_of(self, entry: Mapping[str, Any], shared: Mapping[str, Any]) -> list[ChainQuestions]:
        settings = _settings(entry, ("path", "name", *_SETTINGS))
        if _is_nothing(settings.get("path")):
            raise InputError("it has no 'path'")
        pattern, name = _text(settings.pop("path"), "path"), _text(settings.pop("name", ""), "name")
        template = self._template({**shared, **settings})
        try:
            runs = _runs_matching(pattern, self.folder, template.options.get("format"), self.batch_files)
        except InputError as error:
            return [replace(template, name=name or pattern, fault=error.message)]
        jobs = []
        for shown, path in runs.items():
            label = str(shown.relative_to(self.folder) if shown.is_relative_to(self.folder) else shown)
            if name:
                label = name if len(runs) == 1 else f"{name}: {label}"
            jobs.append(replace(template, name=label, path=str(path)))
        return jobs

    def _template(self, given: Mapping[str, Any]) -> ChainQuestions:
        """A job that lacks only its chain."""
        settings = {key: value for key, value in given.items() if not _is_nothing(value)}
        paths = _Paths(self.folder)
        options = {key: _reading_option(key, settings[key]) for key in _READING if key in settings}
        if "prior" in options:
            options["prior"] = [
                paths.spec_or_path("prior", text, os.path.isfile) for text in options["prior"]
            ]
        if self.allow_pickle:
            options["allow_pickle"] = True
        alternatives = _alternatives(settings.get("alternatives", []), paths)
        alternatives = {
            name: paths.path(text) if is_prior_file(text) else paths.spec(text)
            for name, text in alternatives.items()
        }
        sweeps = _sweeps(settings.get("sweeps", []), "sweeps")
        populations = _sweeps(settings.get("populations", []), "populations", _SELECTION)
        for asked in (*sweeps.values(), *populations.values()):
            asked["spec"] = paths.spec(asked["spec"])
            if "injections" in asked:
                asked["injections"] = paths.path(asked["injections"])
        null = None
        if "null" in settings:
            null = paths.spec_or_path("null", "; ".join(_texts(settings["null"], "null")), names_a_run)
        return ChainQuestions(
            name="",
            path="",
            options=options,
            alternatives=alternatives,
            null=null,
            offset_is_real=_truth(settings.get("offset_is_real", False), "offset_is_real"),
            sweeps=sweeps,
            populations=populations,
            totals=_truth(settings.get("totals", False), "totals"),
            quantities=tuple(_texts(settings.get("quantities", []), "quantities")),
            inputs=tuple(dict.fromkeys(paths.found)),
            batch_files=tuple(str(path.resolve()) for path in self.batch_files),
        )


def _without_selection(job: ChainQuestions) -> dict[str, dict[str, Any]]:
    return {name: {"spec": asked["spec"], "grid": asked["grid"]} for name, asked in job.populations.items()}


class _Paths:
    """The paths in one job's settings, which start at the batch file's `folder`. It keeps those that it has `found`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found: list[str] = []

    def _absolute(self, text: str) -> Path:
        # Unlike pathlib, os.path leaves a "~" alone that names no user, as in a spec.
        return self.folder / os.path.expanduser(text)  # noqa: PTH111

    def path(self, text: str) -> str:
        self.found.append(str(self._absolute(text)))
        return self.found[-1]

    def spec(self, text: str) -> str:
        """The spec, with absolute paths for the files that it names in quotes."""

        def located(match: re.Match[str]) -> str:
            quote, name = match.groups()
            return f"{quote}{self.path(name)}{quote}" if files_of(self._absolute(name)) else match[0]

        return re.sub(r"""(["'])([^"']+)\1""", located, text)

    def spec_or_path(self, keyword: str, text: str, exists: Callable[[str], bool]) -> str:
        def as_spec() -> str:
            # No chain has been read yet, so the grammar must decide. By that alone "r=0/run" would be a division.
            if any(statement.relation == "=" and statement.right.names for statement in parse(text)):
                raise SpecError(f"{text!r} fixes no value")
            return self.spec(text)

        if keyword == "prior" and without_flat(text)[1]:
            return self.spec(text)
        try:
            return spec_or_path(
                keyword,
                text,
                as_spec=as_spec,
                as_path=lambda: self.path(text),
                exists=lambda name: exists(str(self._absolute(name))),
            )
        except SpecError:
            # It may need a chain's own names to be read. If it is wrong, each chain's row says so.
            return self.spec(text)


def _runs_matching(
    pattern: str, folder: Path, format: str | None, skipped: Iterable[Path]
) -> dict[Path, Path]:
    """One path to read for each run, by the path that names it.

    Whatever matches and is no run is kept too, so that its row gives the reason.
    """
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    literal = folder / pattern
    if not glob.has_magic(pattern) or literal.exists():
        return {literal: literal}
    skipped = {path.resolve() for path in skipped}
    found = sorted(folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    roots = {path: root_of(path, format) for path in found if path.resolve() not in skipped}
    if not roots:
        raise InputError(f"no file or folder matches {pattern}")
    known_roots = {root for root in roots.values() if root}
    by_root: dict[Path, tuple[Path, Path]] = {}
    for path, root in roots.items():
        if root is None and _is_side_file(path, known_roots):
            continue
        root = root or path
        by_root.setdefault(root, (path if path.is_dir() else root, path))
    return dict(by_root.values())


def _is_side_file(path: Path, roots: set[Path]) -> bool:
    """Whether it lies in a run's folder, or is named like run.covmat beside the root "run"."""
    stems = {path.with_name(path.name[:i]) for i, letter in enumerate(path.name) if i and letter == "."}
    return path.is_file() and not roots.isdisjoint({*stems, path.parent})


def _settings(given: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """`given` with its keys checked. They may be written as the command line's flags are."""
    # YAML loaders other than ours read the key `null` as None.
    given = {"null" if key is None else key: value for key, value in given.items()}
    settings: dict[str, Any] = {}
    for written, value in as_mapping(given).items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if key == "allow_pickle":
            raise InputError(
                "a batch file cannot allow pickles, which run code: give "
                + option("allow_pickle", True)
                + " yourself"
            )
        if key in CALL_KEYWORDS:
            raise InputError(
                f"a batch file cannot have {written!r}: it never calls a likelihood, which is code to run"
            )
        if key not in known:
            raise InputError(f"there is no key {written!r}; {suggestion(key, known)}")
        if key in settings:
            raise InputError(f"{written!r} is given twice")
        settings[key] = value
    return settings


def _is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("", "~", "null", "none")
    return value is None or (isinstance(value, Mapping | list | tuple) and not value)


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str | int | float | os.PathLike):
        raise InputError(f"{key} takes text, not a {'mapping' if isinstance(value, Mapping) else 'list'}")
    return str(value).strip()


def _items(value: Any, key: str) -> list[Any]:
    """A list's items, a mapping's entries as mappings of one, or a lone value."""
    if isinstance(value, Mapping):
        value = [{name: item} for name, item in as_mapping(value).items()]
    items = list(value) if isinstance(value, list | tuple) else [value]
    _check_count(len(items), key)
    return items


def _check_count(count: int, key: str) -> None:
    if count > MAX_BATCH_ITEMS:
        raise InputError(f"{key} takes at most {MAX_BATCH_ITEMS:,} items")


def _texts(value: Any, key: str, relation: str = "") -> list[str]:
    """The items as texts. With a `relation`, {name: text} stands for "name relation text"."""
    texts = []
    for item in _items(value, key):
        if relation and isinstance(item, Mapping) and len(item) == 1:
            ((name, text),) = item.items()
            item = f"{name} {relation} {_text(text, key)}"
        texts.append(_text(item, key))
    _check_unsplit(texts, key)
    return texts


def _check_unsplit(texts: list[str], key: str) -> None:
    if len(texts) > 1 and any(text.count("(") != text.count(")") for text in texts):
        raise InputError(f"{key}: YAML splits text in [...] at each comma, so put each item in quotes")


def _reading_option(key: str, value: Any) -> Any:
    if key in ("prior", "define"):
        return _texts(value, key, "~" if key == "prior" else "=")
    if key in ("names", "sampled", "derived"):
        return _texts(value, key) if isinstance(value, list | tuple) else _text(value, key)
    if key == "extrapolate":
        return _truth(value, key)
    text = _text(value, key)
    if key in ("burn_in", "temperature", "n_injected"):
        if (number := as_number(text)) is None:
            raise InputError(f"{key} takes a number, not {text[:40]!r}")
        return number
    whole = text.isdecimal() and len(text) <= 10
    if key == "seed" and not whole:
        raise InputError(f"seed takes a whole number, not {text[:40]!r}")
    return int(text) if whole and key not in ("format", "device", *_SELECTION) else text


def _truth(value: Any, key: str) -> bool:
    if (word := str(value).lower()) not in ("true", "false"):
        raise InputError(f"{key} takes true or false, not {word[:40]!r}")
    return word == "true"


def _alternatives(value: Any, paths: _Paths) -> dict[str, str]:
    found: dict[str, str] = {}
    items = _items(value, "alternatives")
    _check_unsplit([item for item in items if isinstance(item, str)], "alternatives")
    for item in items:
        if isinstance(item, Mapping):
            by_name = item
        else:
            text = _text(item, "alternatives")
            by_name = read_models(paths.path(text)) if is_model_file(text) else named(text)
        for label, given in by_name.items():
            is_file = isinstance(given, str) and is_model_file(given)
            for name, spec in (read_models(paths.path(given)) if is_file else {label: given}).items():
                if name in found:
                    raise InputError(f"two alternatives are named {name!r}")
                found[str(name)] = "; ".join(_texts(spec, f"the alternative {name!r}", "~"))
        _check_count(len(found), "alternatives")
    return found


def _sweeps(value: Any, key: str, further: tuple[str, ...] = ()) -> dict[str, dict[str, Any]]:
    """The sweeps by name, from {name: {spec, grid}}, or a list of {spec, grid} that may have names."""
    found: dict[str, dict[str, Any]] = {}
    if isinstance(value, Mapping) and "spec" in value:
        value = [value]
    for item in _items(value, key):
        if isinstance(item, Mapping) and len(item) == 1:
            ((name, inner),) = item.items()
            if isinstance(inner, Mapping):
                item = {"name": name, **inner}
        asked = _settings(item, ("spec", "grid", "name", *further)) if isinstance(item, Mapping) else {}
        if _is_nothing(asked.get("spec")) or _is_nothing(asked.get("grid")):
            raise InputError(f"each of the {key} needs a 'spec' and a 'grid'")
        spec, grid = "; ".join(_texts(asked["spec"], "spec", "~")), asked["grid"]
        if isinstance(grid, Mapping):
            grid = [f"{name}={','.join(_texts(values, 'grid'))}" for name, values in as_mapping(grid).items()]
        grid = _texts(grid, "grid")
        Grid.of(grid)  # A bad grid stops the batch before any work.
        name = _text(asked.get("name", spec), "name")
        if name in found:
            raise InputError(f"two {key} are named {name!r}: give each a 'name'")
        found[name] = {"spec": spec, "grid": grid}
        found[name] |= {
            word: _reading_option(word, asked[word]) for word in further if not _is_nothing(asked.get(word))
        }
    return found
