"""Several runs side by side: model comparison and tension."""

from evidencesens.analyses.models.analysis import models
from evidencesens.analyses.models.results import ModelRow, Models, Ranking, RunFit

__all__ = ["ModelRow", "Models", "Ranking", "RunFit", "models"]
