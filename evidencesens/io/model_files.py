"""A file of named models: YAML with a line "name: spec" for each, or a list of statements under each name."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

from evidencesens.errors import InputError
from evidencesens.io.files import as_path, read_text
from evidencesens.io.yaml_data import read_yaml

MAX_MODELS = MAX_STATEMENTS = 1000


def is_model_file(text: str) -> bool:
    """No statement ends as a YAML file's name does."""
    return text.strip().lower().endswith((".yaml", ".yml"))


def read_models(path: str) -> dict[str, str]:
    """Each model's spec by its name. The files that a spec names are looked for beside this one first."""
    file = as_path(path.strip())
    if not file.is_file():
        raise InputError(f"there is no file {path!r}")
    document, found = unrepeated_yaml(file), {}
    if not 0 < len(document) <= MAX_MODELS:
        raise InputError(f'{path}: give from 1 to {MAX_MODELS:,} models, each as a line "name: spec"')

    def located(match: re.Match[str]) -> str:
        beside = file.parent / match[2]
        is_there = beside.parent.is_dir() and any(
            each.name.startswith(beside.name) for each in beside.parent.iterdir()
        )
        return f"{match[1]}{beside}{match[1]}" if is_there else match[0]

    for name, given in document.items():
        statements = given if isinstance(given, list) else [given]
        if len(statements) > MAX_STATEMENTS or not all(isinstance(text, str) for text in statements):
            raise InputError(f"{path}: the model {name!r} must be a spec, or a list of statements")
        found[name] = re.sub(r"""(?<=\()(["'])([^"']+)\1""", located, "; ".join(statements))
    return found


def unrepeated_yaml(path: Path) -> dict[str, Any]:
    """The file's contents. Unlike a sampler's YAML, it may not repeat a key, since one would be lost unseen."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import DuplicateKeyError

    document = read_yaml(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            YAML(typ="base", pure=True).load(read_text(path))
    except DuplicateKeyError as error:
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: repeats a key") from None
    return document
