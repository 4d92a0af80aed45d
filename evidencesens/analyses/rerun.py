"""The files for running the sampler again under another prior."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evidencesens.answering import Answer, Effort, Model, answer
from evidencesens.answering.nearest_prior import nearest
from evidencesens.errors import InputError
from evidencesens.io import sampler_inputs
from evidencesens.io.atomic import Content, Place, write_files
from evidencesens.io.atomic import check_folder as check_folder
from evidencesens.priors.grammar import split_label
from evidencesens.priors.spec import Spec
from evidencesens.reading import Chain, read
from evidencesens.run import Run
from evidencesens.stats.weighted import resample
from evidencesens.weights.change import Change

DRAWS = 4000
Folder = str | os.PathLike[str]


class Rerun(NamedTuple):
    """The `model` to sample, and an answer `near` it whose posterior gives the sampler its start."""

    model: Model
    near: Answer


def write_rerun(
    source: Chain, spec: Spec, folder: Folder, *, overwrite: bool = False, **options: Any
) -> tuple[str, ...]:
    """Write what the sampler needs to run a chain again under another prior, whether or not it can be answered.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    spec
        The new prior. The files are named after its "label:", if it has one.
    folder
        Where the files go. It is made if it does not exist.
    overwrite
        Replace files that exist, unless they are inputs.
    **options
        As for `read`.

    Returns
    -------
    tuple of str
        The paths of the files.

    Examples
    --------
    >>> files = es.write_rerun(es.example_chain(), "wide: r ~ uniform(0, 3)", "reruns")
    >>> "reruns/wide.yaml" in files
    True
    """
    run = read(source, **options)
    check_folder(folder)
    name, spec = split_label(spec) if isinstance(spec, str) else ("rerun", spec)
    found = answer(run, Model.stated(run, spec), Effort.NO_RETRAINING)
    near = None if found.log_ratio.known else nearest(found)
    return write_reruns({name: Rerun(found.model, near.answer if near else found)}, folder, overwrite)[name]


def write_reruns(wanted: Mapping[str, Rerun], folder: Folder, overwrite: bool) -> dict[str, tuple[str, ...]]:
    """The paths of each rerun's files, by name. Nothing is written unless all of them may be."""
    place, texts, stems = check_folder(folder), dict[str, dict[Path, str]](), set[str]()
    for name, (model, near) in wanted.items():
        stem = re.sub(r"[^A-Za-z0-9.+-]+", "_", name).strip("_.-+")[:60] or "rerun"
        while stem.lower() in stems:
            stem += "_"
        stems.add(stem.lower())
        texts[name] = {
            place / f"{stem}{ending}": text
            for ending, text in sampler_inputs.files(_request(model, near, place / stem)).items()
        }
        _keep_off_the_chain(near.run, place / stem)
    contents: dict[Place, Content] = {path: text for files in texts.values() for path, text in files.items()}
    if contents:
        write_files(contents, overwrite, place)
    return {name: tuple(map(str, files)) for name, files in texts.items()}


def _request(model: Model, near: Answer, root: Path) -> sampler_inputs.RerunRequest:
    run = near.run
    if near.make_posterior:
        draws = near.make_posterior().draws(DRAWS, run.seed)
    else:
        rows = resample(run.posterior.weights, DRAWS, run.seed)
        draws = {name: run.posterior.columns[name][rows] for name in run.samples.sampled}
    first = run.pool.runs[0] if run.pool else run
    return sampler_inputs.RerunRequest(
        first.samples, model.prior, Change(run.prior, model.prior).added, model.data, draws, str(root)
    )


def _keep_off_the_chain(run: Run, root: Path) -> None:
    """The sampler will write its new chain under `root`, which must not be where the old one is."""
    own = {Path(file).resolve() for file in run.samples.source.files}
    if any(file.parent == root.resolve() and file.name.startswith("chain") for file in own):
        raise InputError(
            f"the rerun would be written over the chain in {root}: choose another folder or label"
        )
