"""A MkDocs hook that draws the manual's figures as it is built.

A page that shows `figures/NAME` also shows the command that ends in `--plot NAME`, and that command draws it.
"""

from __future__ import annotations

import contextlib
import io
import re
import shlex
import tempfile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from evidencesens.cli import main

ROOT = Path(__file__).resolve().parents[1]


def commands(page: str) -> dict[str, list[str]]:
    """For each figure that `page` shows, the arguments that draw it, less the name of its file."""
    lines = re.findall(r"^ *\$ evidencesens (.* --plot) (\S+)$", page.replace("\\\n", " "), re.MULTILINE)
    return {name: shlex.split(arguments) for arguments, name in lines if f"(figures/{name})" in page}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [page.content_string for page in files.documentation_pages()]
    for name, arguments in (item for page in pages for item in commands(page).items()):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("chains").symlink_to(ROOT / "chains")
            with contextlib.redirect_stdout(io.StringIO()):
                main([*arguments, name])
            files.append(File.generated(config, f"figures/{name}", content=Path(name).read_bytes()))
    return files
