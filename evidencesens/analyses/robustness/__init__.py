"""The study behind the report: many priors, ranked by what they move."""

from evidencesens.analyses.robustness.analysis import robustness
from evidencesens.analyses.robustness.results import NOTABLE_MOVE, Constraint, Move, Robustness, Trial

__all__ = ["NOTABLE_MOVE", "Constraint", "Move", "Robustness", "Trial", "robustness"]
