"""The file of saved calls: one JSON record on each line, appended as soon as it is known."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from evidencesens import inputs
from evidencesens.errors import InputError, ReadError
from evidencesens.io.atomic import check_target, one_line_errors
from evidencesens.io.files import as_path

Record = dict[str, Any]

HEADER = {"evidencesens_calls": 1}
MAX_BYTES = 2**30


class Journal:
    """The `records` of this and earlier jobs. With no `path` they are only kept in memory."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else as_path(path)
        self.records: list[Record] = []
        if self.path and self.path.exists():
            self.records = _read(self.path)
        elif self.path:
            check_target(self.path)
        inputs.note([self.path] if self.path else [])

    def add(self, *records: Record) -> None:
        self.records += records
        if self.path is None:
            return
        with one_line_errors(self.path), self.path.open("ab") as file:
            # Each record starts its own line, so one that a killed job left unfinished spoils no other.
            lines = [] if file.tell() else [json.dumps(HEADER)]
            file.write("".join([*lines, *("\n" + json.dumps(record) for record in records)]).encode())
            file.flush()
            os.fsync(file.fileno())


def _read(path: Path) -> list[Record]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is no file of saved likelihood calls: choose another name")
    with one_line_errors(path):
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    if lines and lines[0].strip() != json.dumps(HEADER):
        raise ReadError(
            f"{path} is no file of saved likelihood calls, and is left as it is: choose another name"
        )
    records = []
    for line in lines[1:]:
        try:
            records.append(json.loads(line))
        except (ValueError, RecursionError):
            continue
    return records
