"""nautilus: a live sampler, or its checkpoint, which holds only points in the unit cube."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, log_sum, normalised_weights
from evidencesens.errors import ReadError, SpecError
from evidencesens.io import hdf5
from evidencesens.io.columns import checked_log_weights, flattened, floats, matrix_columns
from evidencesens.io.original_prior import UNIT_CUBE, UNIT_PREFIX, UNIT_WARNING
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.unit_cube import recover_prior, recovery_note
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Scipy, Uniform
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.prior import Prior
from evidencesens.samples import SamplerEvidence, Samples, Source


@dataclass(frozen=True, eq=False)
class _ShellPoints:
    """The points of all nautilus's shells. `explored` is whether its first phase, which finds them, had ended."""

    unit_points: Floats
    log_likelihood: Floats
    log_weights: Floats
    blobs: dict[str, Floats]
    explored: bool


def root_of(file: Path) -> Path | None:
    return file if hdf5.matches(file, _is_checkpoint) else None


def _is_checkpoint(root: hdf5.Node) -> bool:
    return "sampler" in root and root["sampler"].has("shell_log_v")


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:
        group = file["sampler"]
        n_shells = len(group.attribute("shell_n"))

        def arrays_by_shell(name: str) -> list[Any] | None:
            if f"{name}_0" not in group:
                return None
            return [group[f"{name}_{i}"].read() for i in range(n_shells)]

        points = _shell_points(group.attribute, arrays_by_shell, str(root))
        unit_columns = matrix_columns(points.unit_points, options.names, str(root))
    columns = {UNIT_PREFIX + name: values for name, values in unit_columns.items()}
    prior = Prior(tuple(Univariate(name, Uniform(0.0, 1.0)) for name in columns))
    source = Source("nautilus", str(root), (str(root),), warnings=(UNIT_WARNING,), details=UNIT_CUBE)
    return _samples(points, columns, prior, source)


def accepts(source: object) -> bool:
    return hasattr(source, "shell_log_v") and hasattr(source, "posterior")


def convert(source: Any, options: ReadOptions) -> Samples:
    attribute = partial(getattr, source)
    points = _shell_points(attribute, attribute, "nautilus")
    physical = source.posterior()[0]
    distributions = {}
    if callable(source.prior):
        names, physical = _named_matrix(physical)
    else:
        # Numbers and words among the distributions of a nautilus.Prior are fixed parameters and aliases.
        for key, distribution in zip(source.prior.keys, source.prior.dists, strict=True):
            if hasattr(distribution, "isf"):
                distributions[key] = distribution
        names = list(distributions)
    columns = matrix_columns(floats(physical, "nautilus's points"), options.names or names, "nautilus")
    notes = []
    if distributions:
        prior = _stated_prior(list(columns), list(distributions.values()))
    else:
        prior = recover_prior(points.unit_points, columns)
        notes.append(recovery_note(prior, list(columns)))
    samples = _samples(points, columns, prior, Source("nautilus", notes=tuple(notes)))
    return replace(samples, roles_known=len(columns) == points.unit_points.shape[1])


def _named_matrix(physical: Any) -> tuple[list[str], Any]:
    """What the user's prior transform returned, as names and a matrix. An array has no names."""
    if not isinstance(physical, Mapping) and isinstance(physical[0], Mapping):
        physical = {key: [point[key] for point in physical] for key in physical[0]}
    if not isinstance(physical, Mapping):
        return [], physical
    names, columns = [], []
    for key, values in physical.items():
        for name, column in flattened(str(key), values).items():
            if np.ptp(column):  # A constant is a fixed parameter.
                names.append(name)
                columns.append(column)
    return names, np.column_stack(columns)


def _stated_prior(names: Sequence[str], distributions: Sequence[Any]) -> Prior:
    """The priors that can be written as a spec. A store could not keep any other, so it is left unknown."""
    densities = []
    for name, distribution in zip(names, distributions, strict=True):
        try:
            family = scipy_object(distribution)
        except SpecError:
            continue
        has_spec = not isinstance(family, Scipy) or family.identity is None
        if has_spec:
            densities.append(Univariate(name, family))
    return Prior(tuple(densities))


def _shell_points(
    attribute: Callable[[str], Any], arrays_by_shell: Callable[[str], Sequence[Any] | None], where: str
) -> _ShellPoints:
    """The two functions look up nautilus's own names, in a sampler or in a checkpoint."""
    counts = np.asarray(attribute("shell_n"), dtype=np.int64)
    if not counts.sum():
        raise ReadError(f"{where}: the run has no points yet")
    explored = bool(attribute("explored"))
    starts = np.zeros_like(counts)
    if explored and attribute("_discard_exploration"):
        starts = attribute("shell_end_exp")

    def all_shells(name: str) -> Any:
        parts = [part[int(start) :] for part, start in zip(arrays_by_shell(name) or (), starts, strict=False)]
        if [len(part) for part in parts] != list(counts):
            raise ReadError(f"{where}: its shells do not hold the numbers of points that it records")
        return np.concatenate(parts)

    unit_points = floats(all_shells("points"), f"{where}: points")
    log_l = floats(all_shells("log_l"), f"{where}: log_l")
    # The points of a shell share its volume equally.
    log_volumes = np.repeat(attribute("shell_log_v") - np.log(np.maximum(counts, 1)), counts)
    log_weights = checked_log_weights(log_volumes + log_l, f"{where}: the weight")
    blobs = flattened("blob", all_shells("blobs")) if arrays_by_shell("blobs") else {}
    return _ShellPoints(unit_points, log_l, log_weights, blobs, explored)


def _samples(points: _ShellPoints, parameters: dict[str, Floats], prior: Prior, source: Source) -> Samples:
    warnings = source.warnings
    if not points.explored:
        warnings += ("the run was still exploring, so few points may carry its weight",)
    # The error of ln Z is 1 / sqrt(the effective number of points).
    error = float(np.linalg.norm(normalised_weights(points.log_weights)))
    return Samples(
        columns=parameters | {name: x for name, x in points.blobs.items() if name not in parameters},
        sampled=tuple(parameters),
        log_weights=points.log_weights,
        kind="independent",
        source=replace(source, warnings=warnings, details={**source.details, "sampler": "nautilus"}),
        log_likelihood=points.log_likelihood,
        prior=prior,
        sampler_evidence=SamplerEvidence(log_sum(points.log_weights), error, "zero likelihood"),
    )
