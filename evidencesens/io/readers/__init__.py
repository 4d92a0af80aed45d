"""One module for each format, listed in `evidencesens.io.registry.FORMATS` and imported only when tried.

A module that reads files defines:

- `root_of(file: Path) -> Path | None`: the run that this file is part of (the file itself, where a run is one
  file), or None if it is not of this format. It is called on every file of a folder, so it must be cheap.
- `read(root: Path, options: ReadOptions) -> Samples`.
- `is_stray(root: Path) -> bool`, if its format `has_strays`: whether the files are no chain after all.

A module that takes live objects defines:

- `accepts(source: object) -> bool`.
- `convert(source, options: ReadOptions) -> Samples`.

Readers keep every row, and leave `options.sampled`, `options.derived` and `options.temperature` to the registry.
"""
