"""Write the manual's table of limits from `evidencesens/limits.py`: `python docs/make_limits.py`."""

from __future__ import annotations

from pathlib import Path
from typing import get_type_hints

from evidencesens import limits

PAGE = Path(__file__).with_name("limits.md")
INTRODUCTION = """# Limits that withhold an answer

These are all the limits at which evidencesens withholds a number, stage by stage. They are not options. This page is
made from `evidencesens/limits.py` by `python docs/make_limits.py`. Limits on the size of the input are on the page of
the command that has them.
"""


def page() -> str:
    stages: dict[str, list[str]] = {}
    for name, annotation in get_type_hints(limits, include_extras=True).items():
        stage, meaning = annotation.__metadata__
        stages.setdefault(stage, []).append(f"| `{name}` | {getattr(limits, name)} | {meaning} |\n")
    head = "| Limit | Value | What it decides |\n|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {stage}\n\n{head}{''.join(rows)}" for stage, rows in stages.items())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
