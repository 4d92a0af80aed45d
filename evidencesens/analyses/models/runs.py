"""Several named runs, and the share of one statement of priors that each of them takes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.answering import Model
from evidencesens.answering.model import named
from evidencesens.answering.other_sources import targets_of
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.priors.grammar import Statement, parse
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.run import Run
from evidencesens.stating import shared_among

MOST_RUNS = 64
ORIGINAL = "original"
Sources = Mapping[str, Any] | Sequence[Any]
# Each run's model under one choice of priors, or why it cannot take them.
Choice = dict[str, Model | str]


def named_sources(sources: Sources) -> dict[str, Any]:
    """{name: source}. In a list, "label: path" names a run, and so does the part of a path that tells it apart."""
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items()}
    pairs = [labelled(source) for source in (sources if isinstance(sources, list | tuple) else [sources])]
    paths = [_path(source) for _, source in pairs]
    for shorten in (lambda path: path.stem, lambda path: path.parent.name, str):
        names = [
            label or (shorten(path) if path else f"run {i}")
            for i, ((label, _), path) in enumerate(zip(pairs, paths, strict=True), 1)
        ]
        if all(names) and len(set(names)) == len(names):
            return {name: source for name, (_, source) in zip(names, pairs, strict=True)}
    twice = max(names, key=names.count)
    raise InputError(f"two runs are both called {twice!r}: name each, as in 'label: CHAIN'")


def labelled(source: Any) -> tuple[str, Any]:
    """The label, if any, and the source. A colon in the name of a real file or folder is no label's."""
    if not isinstance(source, str) or ":" not in source:
        return "", source
    label, _, path = source.partition(":")
    whole = Path(source)
    if os.path.exists(whole) or (":" in str(whole.parent) and os.path.isdir(whole.parent)):  # noqa: PTH110, PTH112
        return "", source
    return label.strip(), path.strip()


def _path(source: Any) -> Path | None:
    path = source.samples.source.path if isinstance(source, Run) else source
    return Path(path) if isinstance(path, str | os.PathLike) and path else None


def read_runs(
    sources: Mapping[str, Any], *, prior: Spec = None, define: Any = None, **options: Any
) -> dict[str, Run]:
    """`prior` and `define` fill in what each run's files lack, and "NAME: SPEC" is for that run alone."""
    if len(sources) > MOST_RUNS:
        raise InputError(f"at most {MOST_RUNS} runs can be compared at once, not {len(sources)}")
    return shared_among({name: read(source, **options) for name, source in sources.items()}, prior, define)


def which(word: str, names: Sequence[str]) -> str:
    """The run of that name, or of that number, counted from 1."""
    if word in names:
        return word
    if word.isdecimal() and 1 <= int(word) <= len(names):
        return names[int(word) - 1]
    raise InputError(f"no run is named {word!r}; {suggestion(word, names)}")


def choices(
    runs: Mapping[str, Run], alternatives: Mapping[str, Spec] | Sequence[Spec] | str
) -> dict[str, Choice]:
    """The original priors, and then each alternative. A statement goes to every run that has its parameters."""
    found: dict[str, Choice] = {ORIGINAL: {name: Model(run.prior) for name, run in runs.items()}}
    known = [name for run in runs.values() for name in run.scope.names]
    for label, spec in named(alternatives).items():
        pieces = list(_pieces(spec, known))
        for piece in pieces:
            if not any(all(_has(run, piece)) for run in runs.values()):
                Model.stated(max(runs.values(), key=lambda run: len(run.scope.sampled)), piece)
                raise SpecError(f"{label}: no run varies all the parameters of one of its statements")
        choice = {name: _taken(run, pieces) for name, run in runs.items()}
        faults = [model for model in choice.values() if isinstance(model, str)]
        if faults and all(isinstance(m, str) or m == found[ORIGINAL][name] for name, m in choice.items()):
            raise SpecError(faults[0])
        found[f"{label} (alternative)" if label in found else label] = choice
    return found


def _pieces(spec: Spec, known: list[str]) -> Iterator[Spec]:
    if isinstance(spec, str):
        yield from parse(spec, known)
    elif isinstance(spec, Mapping):
        yield from ({key: value} for key, value in spec.items())
    elif isinstance(spec, list | tuple):
        yield from (piece for part in spec for piece in _pieces(part, known))
    else:
        yield spec


def _has(run: Run, piece: Spec) -> list[bool]:
    """For each name in a statement, whether it is one that varies in this run."""
    if isinstance(piece, Statement):
        exprs = (piece.right,) if piece.relation == "cut" else piece.targets
        exprs = (piece.right,) if exprs[0].text == "_" else exprs
    elif isinstance(piece, Mapping):
        exprs = targets_of(run, next(iter(piece)))
    else:
        try:
            return [bool(Model.stated(run, piece))]
        except SpecError:
            return [False]
    return [_varies(run, word) for expr in exprs for word in expr.names]


def _varies(run: Run, word: str) -> bool:
    try:
        name = run.scope.full_name(word)
    except SpecError:
        return False
    return name not in run.scope.columns or bool(np.ptp(run.scope.columns[name]) != 0)


def _taken(run: Run, pieces: list[Spec]) -> Model | str:
    mine = []
    for piece in pieces:
        has = _has(run, piece)
        is_density = not isinstance(piece, Statement) or piece.relation in ("~", "=")
        if all(has):
            mine.append(piece)
        elif any(has) and is_density:
            return "it has only some of the parameters that share a new prior"
    try:
        return Model.stated(run, mine) if mine else Model(run.prior)
    except SpecError as error:
        return str(error)
