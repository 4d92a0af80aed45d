"""Our own HDF5 store as one of the formats, so that it is found in a folder and under any file name."""

from pathlib import Path

from evidencesens.io import store
from evidencesens.io.read_options import ReadOptions
from evidencesens.samples import Samples


def root_of(file: Path) -> Path | None:
    return file if store.is_store(file) else None


def read(root: Path, options: ReadOptions) -> Samples:
    return store.read(root)[0]
