"""The one training loop and the one evaluator."""

from pyg_seqrec.training.evaluation import Evaluation, evaluate_full, evaluate_sampled
from pyg_seqrec.training.loop import Trainer, TrainingReport
from pyg_seqrec.training.ranker import Ranker

__all__ = [
    "Evaluation",
    "Ranker",
    "Trainer",
    "TrainingReport",
    "evaluate_full",
    "evaluate_sampled",
]
