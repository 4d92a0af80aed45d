"""A batch file, checked and turned into one job for each chain."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from evidencesens.analyses.compare import named
from evidencesens.analyses.grid import Grid
from evidencesens.batching.files import belonging, runs_matching
from evidencesens.batching.jobs import Job
from evidencesens.errors import InputError, suggestion
from evidencesens.io import ReadOptions
from evidencesens.io.files import read_text
from evidencesens.io.yaml_data import as_mapping, as_number, read_yaml
from evidencesens.reading import names_a_file

MOST_CHAINS, MOST_ITEMS = 10_000, 1000
# A file that someone else wrote must not be able to ask for a pickle to be opened.
_READING = (
    *("prior", "define", "burn_in", "seed", "device"),
    *(option.name for option in fields(ReadOptions) if option.name != "allow_pickle"),
)
_SETTINGS = ("alternatives", "null", "sweeps", "quantities", *_READING)


def plan(
    source: str | os.PathLike[str] | Mapping[str, Any], own: Iterable[Path], allow_pickle: bool
) -> list[Job]:
    """`source` is a YAML file, whose paths start at its folder, or the same as a mapping."""
    if isinstance(source, Mapping):
        return _Planner(Path.cwd(), tuple(own), allow_pickle).jobs(source)
    path = Path(source).expanduser().absolute()
    document = _document(path)
    try:
        return _Planner(path.parent, (*own, path), allow_pickle).jobs(document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _document(path: Path) -> dict[str, Any]:
    """Unlike a sampler's YAML, it may not repeat a key: one of the two would be lost unseen."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import DuplicateKeyError

    document = read_yaml(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            YAML(typ="base", pure=True).load(read_text(path))
    except DuplicateKeyError as error:
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: repeats a key") from None
    return document


@dataclass(frozen=True)
class _Planner:
    folder: Path
    own: tuple[Path, ...]
    allow_pickle: bool

    def jobs(self, document: Mapping[str, Any]) -> list[Job]:
        shared = _settings(document, ("chains", *_SETTINGS))
        entries = shared.pop("chains", None)
        if _is_nothing(entries):
            raise InputError("it names no chains: list their paths or patterns under 'chains:'")
        entries = entries if isinstance(entries, list | tuple) else [entries]
        self._template(shared)
        jobs: dict[str, Job] = {}
        for number, entry in enumerate(entries, 1):
            try:
                for job in self._jobs_of(entry if isinstance(entry, Mapping) else {"path": entry}, shared):
                    if jobs.setdefault(job.name, job) != job:
                        raise InputError(
                            f"{job.name} is listed before with other settings: give this one a 'name'"
                        )
            except InputError as error:
                raise InputError(f"entry {number} of chains: {error}") from None
            if max(len(jobs), number) > MOST_CHAINS:
                raise InputError(f"a batch holds at most {MOST_CHAINS:,} chains: split it")
        return list(jobs.values())

    def _jobs_of(self, entry: Mapping[str, Any], shared: Mapping[str, Any]) -> list[Job]:
        settings = _settings(entry, ("path", "name", *_SETTINGS))
        if _is_nothing(settings.get("path")):
            raise InputError("it has no 'path'")
        pattern, name = _text(settings.pop("path"), "path"), _text(settings.pop("name", ""), "name")
        template = self._template({**shared, **settings})
        try:
            runs = runs_matching(pattern, self.folder, template.options.get("format"), self.own)
        except InputError as error:
            return [replace(template, name=name or pattern, fault=str(error))]
        jobs = []
        for shown, path in runs.items():
            label = str(shown.relative_to(self.folder) if shown.is_relative_to(self.folder) else shown)
            label = label if not name else name if len(runs) == 1 else f"{name}: {label}"
            jobs.append(replace(template, name=label, path=str(path)))
        return jobs

    def _template(self, given: Mapping[str, Any]) -> Job:
        """A job that lacks only its chain."""
        settings = {key: value for key, value in given.items() if not _is_nothing(value)}
        inputs: list[str] = []

        def located(text: str) -> str:
            inputs.append(str(self.folder / Path(text).expanduser()))
            return inputs[-1]

        def spec(text: str) -> str:
            """With the files that it names in quotes found from the batch's folder."""

            def quoted(match: re.Match[str]) -> str:
                there = belonging(self.folder / os.path.expanduser(match[2]))  # noqa: PTH111
                return f"{match[1]}{located(match[2])}{match[1]}" if there else match[0]

            return re.sub(r"""(["'])([^"']+)\1""", quoted, text)

        def spec_or_path(text: str) -> str:
            is_path = names_a_file(text) or os.path.exists(self.folder / text)  # noqa: PTH110
            return located(text) if is_path else spec(text)

        options = {key: _option(key, settings[key]) for key in _READING if key in settings}
        if "prior" in options:
            options["prior"] = [spec_or_path(text) for text in options["prior"]]
        alternatives = {
            name: spec(text) for name, text in _alternatives(settings.get("alternatives", [])).items()
        }
        sweeps = {
            name: s | {"spec": spec(s["spec"])} for name, s in _sweeps(settings.get("sweeps", [])).items()
        }
        null = spec_or_path("; ".join(_texts(settings["null"], "null"))) if "null" in settings else None
        return Job(
            name="",
            path="",
            options=options | ({"allow_pickle": True} if self.allow_pickle else {}),
            alternatives=alternatives,
            null=null,
            sweeps=sweeps,
            quantities=tuple(_texts(settings.get("quantities", []), "quantities")),
            inputs=tuple(dict.fromkeys(inputs)),
            own=tuple(str(path.resolve()) for path in self.own),
        )


def _settings(given: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """Keys may be written as the command line's flags are. YAML loaders other than ours read `null:` as None."""
    settings: dict[str, Any] = {}
    for written, value in as_mapping({"null" if key is None else key: v for key, v in given.items()}).items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if key == "allow_pickle":
            raise InputError(
                "a batch file cannot allow pickles, which run code: give --allow-pickle yourself"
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
    if len(items) > MOST_ITEMS:
        raise InputError(f"{key} takes at most {MOST_ITEMS:,} items")
    return items


def _texts(value: Any, key: str, relation: str = "") -> list[str]:
    """With a `relation`, {name: text} stands for "name relation text"."""
    texts = []
    for item in _items(value, key):
        if relation and isinstance(item, Mapping) and len(item) == 1:
            ((name, text),) = item.items()
            item = f"{name} {relation} {_text(text, key)}"
        texts.append(_text(item, key))
    if any(text.count("(") != text.count(")") for text in texts) and len(texts) > 1:
        raise InputError(f"{key}: YAML splits text in [...] at each comma, so put each item in quotes")
    return texts


def _option(key: str, value: Any) -> Any:
    if key in ("prior", "define"):
        return _texts(value, key, "~" if key == "prior" else "=")
    if key in ("names", "sampled", "derived"):
        return _texts(value, key) if isinstance(value, list | tuple) else _text(value, key)
    text = _text(value, key)
    if key in ("burn_in", "temperature"):
        if (number := as_number(text)) is None:
            raise InputError(f"{key} takes a number, not {text[:40]!r}")
        return number
    whole = text.isdecimal() and len(text) <= 10
    if key == "seed" and not whole:
        raise InputError(f"seed takes a whole number, not {text[:40]!r}")
    return int(text) if whole and key not in ("format", "device") else text


def _alternatives(value: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    _texts([item for item in _items(value, "alternatives") if isinstance(item, str)], "alternatives")
    for item in _items(value, "alternatives"):
        for name, spec in (item if isinstance(item, Mapping) else named(_text(item, "alternatives"))).items():
            if name in found:
                raise InputError(f"two alternatives are named {name!r}")
            found[str(name)] = "; ".join(_texts(spec, f"the alternative {name!r}", "~"))
        _items(list(found), "alternatives")
    return found


def _sweeps(value: Any) -> dict[str, dict[str, Any]]:
    """From {name: {spec, grid}}, or a list of {spec, grid} that may have names."""
    found: dict[str, dict[str, Any]] = {}
    for item in _items([value] if isinstance(value, Mapping) and "spec" in value else value, "sweeps"):
        if (
            isinstance(item, Mapping)
            and len(item) == 1
            and isinstance(inner := next(iter(item.values())), Mapping)
        ):
            item = {"name": next(iter(item)), **inner}
        asked = _settings(item, ("spec", "grid", "name")) if isinstance(item, Mapping) else {}
        if _is_nothing(asked.get("spec")) or _is_nothing(asked.get("grid")):
            raise InputError("each of the sweeps needs a 'spec' and a 'grid'")
        spec, grid = "; ".join(_texts(asked["spec"], "spec", "~")), asked["grid"]
        if isinstance(grid, Mapping):
            grid = [f"{name}={','.join(_texts(values, 'grid'))}" for name, values in as_mapping(grid).items()]
        Grid.of(grid := _texts(grid, "grid"))
        name = _text(asked.get("name", spec), "name")
        if name in found:
            raise InputError(f"two sweeps are named {name!r}: give each a 'name'")
        found[name] = {"spec": spec, "grid": grid}
    return found
