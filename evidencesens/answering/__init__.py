"""What one run says under one prior. Every analysis asks through `answer`."""

from evidencesens.answering.answers import Answer, Effort, Verdict
from evidencesens.answering.model import Model
from evidencesens.answering.router import answer

__all__ = ["Answer", "Effort", "Model", "Verdict", "answer"]
