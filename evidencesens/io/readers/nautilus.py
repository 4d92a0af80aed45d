"""nautilus: a live sampler, or its checkpoint, which holds only points in the unit cube."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from evidencesens.priors.families import Uniform
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.prior import Prior
from evidencesens.samples import SamplerEvidence, Samples, Source


@dataclass(frozen=True, eq=False)
class _Shells:
    unit: Floats
    log_likelihood: Floats
    log_weights: Floats
    blobs: dict[str, Floats]
    explored: bool

    def samples(
        self, columns: dict[str, Floats], sampled: Sequence[str], prior: Prior, source: Source
    ) -> Samples:
        unfinished = (
            () if self.explored else ("the run was still exploring, so few points may carry its weight",)
        )
        error = float(np.linalg.norm(normalised_weights(self.log_weights)))  # 1 / sqrt(effective points)
        return Samples(
            columns | {name: values for name, values in self.blobs.items() if name not in columns},
            tuple(sampled),
            self.log_weights,
            "independent",
            replace(
                source,
                warnings=source.warnings + unfinished,
                details={**source.details, "sampler": "nautilus"},
            ),
            log_likelihood=self.log_likelihood,
            prior=prior,
            sampler_evidence=SamplerEvidence(log_sum(self.log_weights), error, "zero likelihood"),
        )


def _shells(
    setting: Callable[[str], Any], shells: Callable[[str], Sequence[Any] | None], where: str
) -> _Shells:
    counts = np.asarray(setting("shell_n"), dtype=np.int64)
    if not counts.sum():
        raise ReadError(f"{where}: the run has no points yet")
    explored = bool(setting("explored"))
    starts = (
        setting("shell_end_exp") if explored and setting("_discard_exploration") else np.zeros_like(counts)
    )

    def joined(name: str) -> Any:
        parts = [part[int(start) :] for part, start in zip(shells(name) or (), starts, strict=False)]
        if [len(part) for part in parts] != list(counts):
            raise ReadError(f"{where}: its shells do not hold the numbers of points that it records")
        return np.concatenate(parts)

    unit, log_l = floats(joined("points"), f"{where}: points"), floats(joined("log_l"), f"{where}: log_l")
    log_volumes = np.repeat(setting("shell_log_v") - np.log(np.maximum(counts, 1)), counts)
    log_weights = checked_log_weights(log_volumes + log_l, f"{where}: the weight")
    return _Shells(
        unit, log_l, log_weights, flattened("blob", joined("blobs")) if shells("blobs") else {}, explored
    )


def root_of(file: Path) -> Path | None:
    if not hdf5.is_hdf5(file):
        return None
    with hdf5.opened(file) as root:
        return file if "sampler" in root and root["sampler"].has("shell_log_v") else None


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:
        group = file["sampler"]
        numbers = range(len(group.attribute("shell_n")))

        def shells(name: str) -> list[Any] | None:
            return [group[f"{name}_{i}"].read() for i in numbers] if f"{name}_0" in group else None

        run = _shells(group.attribute, shells, str(root))
        columns = {
            UNIT_PREFIX + name: u for name, u in matrix_columns(run.unit, options.names, str(root)).items()
        }
    prior = Prior(tuple(Univariate(name, Uniform(0.0, 1.0)) for name in columns))
    source = Source("nautilus", str(root), (str(root),), warnings=(UNIT_WARNING,), details=UNIT_CUBE)
    return run.samples(columns, list(columns), prior, source)


def accepts(source: object) -> bool:
    return hasattr(source, "shell_log_v") and hasattr(source, "posterior")


def convert(source: Any, options: ReadOptions) -> Samples:
    run = _shells(lambda name: getattr(source, name), lambda name: getattr(source, name), "nautilus")
    points, stated = source.posterior()[0], {}
    if callable(source.prior):
        names: Sequence[str] = ()
        if not isinstance(points, Mapping) and isinstance(points[0], Mapping):
            points = {key: [point[key] for point in points] for key in points[0]}
        if isinstance(points, Mapping):
            parts = [item for key, values in points.items() for item in flattened(str(key), values).items()]
            names, values = zip(*(part for part in parts if np.ptp(part[1])), strict=True)
            points = np.column_stack(values)
    else:
        # Numbers and words among a Prior's distributions are fixed parameters and aliases.
        stated = {
            k: d for k, d in zip(source.prior.keys, source.prior.dists, strict=True) if hasattr(d, "isf")
        }
        names = list(stated)
    columns = matrix_columns(floats(points, "nautilus's points"), options.names or names, "nautilus")
    prior = recover_prior(run.unit, columns) if not stated else _prior(list(columns), list(stated.values()))
    notes = () if stated else (recovery_note(prior, list(columns)),)
    samples = run.samples(columns, list(columns), prior, Source("nautilus", notes=notes))
    return replace(samples, roles_known=len(columns) == run.unit.shape[1])


def _prior(names: Sequence[str], distributions: Sequence[Any]) -> Prior:
    densities = []
    for name, distribution in zip(names, distributions, strict=True):
        try:
            family = scipy_object(distribution)
        except SpecError:
            continue
        if not family.text.startswith("<"):  # one that has no spec could not be stored
            densities.append(Univariate(name, family))
    return Prior(tuple(densities))
