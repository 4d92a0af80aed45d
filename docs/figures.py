"""A MkDocs hook that draws the manual's figures as it is built.

A page that shows `figures/NAME` also shows the command that draws it, which ends in NAME: an `evidencesens` command
with `--plot`, or `python -m` and an example's module.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
COMMAND = re.compile(r"^(?:\$ (?=evidencesens .* --plot )|python -m )(.*) (\S+)$", re.MULTILINE)


def commands(page: str) -> dict[str, list[str]]:
    """For each figure that `page` shows, the module and arguments that draw it."""
    lines = COMMAND.findall(page.replace("\\\n", " "))
    return {name: [*shlex.split(start), name] for start, name in lines if f"(figures/{name})" in page}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [page.content_string for page in files.documentation_pages()]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    for name, arguments in (item for page in pages for item in commands(page).items()):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "chains").symlink_to(ROOT / "chains")
            command = [sys.executable, "-m", *arguments]
            subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
            files.append(File.generated(config, f"figures/{name}", content=Path(folder, name).read_bytes()))
    return files
