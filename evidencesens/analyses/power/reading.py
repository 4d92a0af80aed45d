"""From one quantity's numbers to a reading, and a sentence that says what to do."""

from __future__ import annotations

from collections.abc import Sequence

from evidencesens.analyses.power.conflict import CONFLICT_SIGMA
from evidencesens.analyses.power.results import Reading, Sensitivity
from evidencesens.messages import MAX_LISTED_NAMES, listed


def read_row(
    row: Sensitivity,
    threshold: float,
    noise: tuple[float, float],
    block: str | None,
    sigma: float | None,
    doubt: str | None,
) -> tuple[Reading | None, str]:
    """`noise` is the prior's and the likelihood's CJS that chance alone could give. `block` is the prior that
    matters most, and `sigma` its distance from the data. `doubt` is why the prior may matter in a way that was not
    measured, which clears no quantity."""
    name, prior, likelihood = row.name, row.prior_cjs or 0.0, row.likelihood_cjs
    moved = prior >= max(threshold, noise[0])
    deaf = likelihood is not None and likelihood < threshold
    informed = likelihood is not None and likelihood >= max(threshold, noise[1])
    cutting = [edge.edge for edge in row.edges if edge.cuts]
    source = f"the prior on {block}" if moved else "its prior"
    if moved and informed and sigma is not None and sigma >= CONFLICT_SIGMA:
        return "prior-data conflict", (
            f"{name} moves with both the data and {source}, which lie about {sigma:.1f} sigma apart: "
            "check that prior, and quote the result under a wider one too."
        )
    # Data that press a quantity against one edge are not weak, however little narrower than the prior they leave it.
    pushes = [max((sign * edge.response for edge in row.edges if edge.cuts), default=0.0) for sign in (1, -1)]
    pressed = informed and max(pushes) > 2 * max(min(pushes), 0)
    if (row.grade == "weak" and not pressed) or (deaf and (moved or cutting)):
        held = f"the prior's limits ({listed(cutting)})" if cutting and not moved else source
        return (
            "prior-dominated",
            f"{name} is set mostly by {held}: do not quote it as a measurement from these data.",
        )
    if moved and informed and sigma is not None:
        edge = f", and rests on the cut at {listed(cutting)}" if cutting else ""
        return "prior-informed", (
            f"{name} moves with both the data and {source}, which agree within {CONFLICT_SIGMA:g} sigma{edge}: "
            "quote it with that prior."
        )
    if moved:
        return "prior-sensitive", (
            f"{name} moves with {source}, which this chain cannot check against the data: "
            "quote the result under a wider prior too."
        )
    if cutting:
        return "cut by the prior", (
            f"{name} rests on the prior's cut at {listed(cutting)}: if that edge is physical the result stands, "
            "quoted with its prior; if it is a choice, widen it and run again."
        )
    if prior >= threshold:
        return (
            None,
            f"{name} has no reading: its response to the prior is within the noise, so run a longer chain.",
        )
    if doubt:
        return None, f"{name} has no reading: {doubt}."
    return (
        "data-driven",
        f"{name} is set by the data: no power or edge of the prior is seen to move it past the threshold.",
    )


def conclusion(rows: Sequence[Sensitivity]) -> str:
    """The whole table in one sentence, the gravest reading first."""
    if len(rows) == 1:
        return rows[0].sentence
    advice: dict[Reading | None, str] = {
        "prior-data conflict": "check the prior behind {}, which lies 2 sigma or more from the data",
        "prior-dominated": "do not quote {} as measured by these data",
        "prior-sensitive": "try a wider prior behind {}",
        "prior-informed": "quote {} with the prior that informs the result",
        "cut by the prior": "quote {} with the prior's edge, or widen it if it is not physical",
        None: "this chain gives no reading for {}",
    }
    names = {reading: [row.name for row in rows if row.reading == reading] for reading in advice}
    parts = [text.format(listed(names[reading])) for reading, text in advice.items() if names[reading]]
    if not parts:
        return "The data set every quantity: no power or edge of the prior is seen to move one past the threshold."
    if clear := [row.name for row in rows if row.reading == "data-driven"]:
        rest = listed(clear) if len(clear) <= MAX_LISTED_NAMES else f"the other {len(clear)}"
        parts.append(f"{rest} {'is' if len(clear) == 1 else 'are'} set by the data")
    text = "; ".join(parts)
    return f"{text[0].upper()}{text[1:]}."
