"""Scoring a model on held-out events."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import Cases, read_negatives
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.fitted import Fitted
from pyg_seqrec.sequences import Ints
from pyg_seqrec.training import Evaluation, Ranker, evaluate_full, evaluate_sampled
from pyg_seqrec.training.evaluation import draw_negatives
from pyg_seqrec.training.processes import require_same
from pyg_seqrec.vocabulary import UNKNOWN, Vocabulary


def evaluate_cases(
    fitted: Fitted, ranker: Ranker, cases: Cases, negatives: Any, seed: int
) -> Evaluation:
    """`negatives` is `None` for the whole catalogue, a number to draw, or a file of them."""
    require_same({"model": fitted.model, "exclude_seen": ranker.exclude_seen})
    fitted.learned.refuse_overlap(cases)
    sequences = fitted.catalogue.encode(cases.log)
    dataset = SequenceDataset(sequences, first_label=cases.first_label)
    if negatives is None:
        return replace(evaluate_full(ranker, dataset), test_part=cases.description)
    if isinstance(negatives, Integral):
        rows = draw_negatives(sequences, fitted.model.num_items, int(negatives), seed)
    else:
        rows = _listed_negatives(fitted.catalogue, cases, negatives)
    return replace(evaluate_sampled(ranker, dataset, rows), test_part=cases.description)


def _listed_negatives(catalogue: Catalogue, cases: Cases, path: Any) -> Ints:
    listed = read_negatives(path)
    lines = Vocabulary(listed.names).rows_of(Vocabulary(cases.log.names))
    if len(missing := np.flatnonzero(lines == UNKNOWN)):
        raise InputError(f"{path} has no negatives for {cases.log.names[missing[0]].as_py()!r}")
    negatives = catalogue.encode(listed).take(lines)
    if np.ptp(negatives.lengths):
        low, high = negatives.lengths.min(), negatives.lengths.max()
        raise InputError(f"each line of {path} needs as many negatives; they have {low} to {high}")
    return negatives.items.reshape(len(lines), -1)
