"""Runs in harmonic's own environment: one JSON request a line on standard input, one reply a line out."""

import json
import sys
import time
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from evidencesens.errors import InputError
from evidencesens.estimator.cross_check import run_harmonic


def answer(path: str, rows: int, flow: Any, seed: int) -> dict[str, Any]:
    """The first half of the chains in `path` train the flow, and the rest are scored.

    The chains repeat each of their `rows` distinct rows. Training on every repeat would make harmonic several
    times slower and show it nothing new, so it trains on `rows` / 2 evenly spaced steps. All steps are scored.
    """
    with np.load(path) as stored:
        x, log_posterior = stored["x"], stored["log_posterior"]
    half = len(x) // 2
    train = np.concatenate(x[:half])
    train = train[np.linspace(0, len(train) - 1, min(len(train), rows // 2), dtype=int)]
    start = time.perf_counter()
    try:
        log_z, error = run_harmonic(train, [*zip(x[half:], log_posterior[half:], strict=True)], flow, seed)
    except InputError as failure:
        return {"log_z": None, "reason": str(failure), "seconds": time.perf_counter() - start}
    return {"log_z": log_z, "log_z_err": error, "seconds": time.perf_counter() - start}


def main() -> None:
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            reply = answer(**json.loads(line))
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
