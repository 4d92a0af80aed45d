"""The papers behind the methods that one report used."""

from __future__ import annotations

from evidencesens.analyses.robustness import Robustness
from evidencesens.results import Alternative


def citations(result: Robustness) -> list[tuple[str, str]]:
    """What each paper is cited for, and its reference."""
    rows: list[Alternative] = [*result.alternatives, *(cell for sweep in result.sweeps for cell in sweep)]
    point_null = isinstance(result.null, Alternative) and result.null.verdict == "marginal"
    papers = (
        (
            any(row.verdict != "refit" for row in rows),
            "Evidences under other priors, from one chain",
            "Hu & McEwen, arXiv:2601.15132",
        ),
        (
            any(row.log_z is not None for row in (result.original, *rows)),
            "The learned harmonic mean",
            "McEwen et al., arXiv:2111.12720",
        ),
        (
            any(row.k_hat is not None for row in rows),
            "Pareto smoothing and k-hat",
            "Vehtari, Simpson, Gelman, Yao & Gabry (2024), JMLR 25(72), 1",
        ),
        (
            point_null and any(" = " in change for change in getattr(result.null, "changes", ())),
            "The Savage-Dickey density ratio",
            "Dickey (1971), Ann. Math. Statist. 42, 204",
        ),
        (
            any(row.reading for row in result.constraints),
            "Power scaling",
            "Kallioinen, Paananen, Bürkner & Vehtari (2024), Stat. Comput. 34, 57, arXiv:2107.14054",
        ),
        (
            any(row.log_bf_vs_null is not None for row in (result.original, *rows)),
            "The Jeffreys scale",
            "Trotta (2008), Contemp. Phys. 49, 71, arXiv:0803.4089",
        ),
        (
            result.info.r_hat is not None,
            "R-hat",
            "Vehtari et al. (2021), Bayesian Analysis 16, 667",
        ),
    )
    return [(use, reference) for applies, use, reference in papers if applies]
