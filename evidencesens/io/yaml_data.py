"""YAML as inert data: mappings, lists and strings. Tags are ignored, and nothing is constructed or included."""

import warnings
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from evidencesens.errors import ReadError
from evidencesens.io.files import read_text
from evidencesens.io.text import to_number

# The pure-Python parser is slow, and a sampler's input is far smaller than this.
MAX_YAML_BYTES = 2**20


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's top-level mapping, in which every scalar is a string."""
    from ruamel.yaml import YAML, YAMLError

    text = read_text(path, MAX_YAML_BYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            yaml = YAML(typ="base", pure=True)
            yaml.allow_duplicate_keys = True
            return as_mapping(yaml.load(text))
    except RecursionError:
        raise ReadError(f"{path}: is nested too deeply") from None
    except (YAMLError, TypeError, ValueError, AssertionError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        line = f", line {mark.line + 1}" if mark else ""
        raise ReadError(f"{path}{line}: is not valid YAML: {' '.join(str(problem).split())[:120]}") from None


def as_mapping(value: object) -> dict[str, Any]:
    """The entries of a mapping, with those that `<<` merges into it. Anything else has no entries."""
    entries: dict[str, Any] = {}
    waiting = [value]
    seen = set()  # YAML's anchors let a mapping merge itself.
    while waiting:
        item = waiting.pop(0)
        if id(item) not in seen and isinstance(item, Mapping):
            seen.add(id(item))
            for key in item:
                if key != "<<":
                    entries.setdefault(str(key), item[key])
            merged = item.get("<<")
            waiting[:0] = merged if isinstance(merged, list) else [merged]
    return entries


def as_number(value: object) -> float | None:
    """A scalar's value, or None if it is not a number."""
    if isinstance(value, str):
        return to_number(value.lower().replace(".inf", "inf"))
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def as_text(value: object) -> str:
    """A scalar's text. It is empty for null, and for anything that is not a scalar."""
    text = str(value) if isinstance(value, str | Real) else ""
    return "" if text.lower() in ("null", "~") else text


def is_true(value: object) -> bool:
    return as_text(value).lower() in ("true", "yes", "on")
