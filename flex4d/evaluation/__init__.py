"""Scoring views against the truth."""

from flex4d.evaluation.metrics import score_picture
from flex4d.evaluation.stage import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate", "score_picture"]
