"""A model's evidence for one item, in the user's ids."""

import numpy as np
import torch

from pyg_seqrec.errors import InputError
from pyg_seqrec.models import NeuralModel
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.results import ExplainedEvent, Explanation
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Ranker
from pyg_seqrec.vocabulary import UNKNOWN, ItemId


def explain_item(
    ranker: Ranker, catalogue: Catalogue, history: list[ItemId], item: ItemId
) -> Explanation:
    model, vocabulary = ranker.model, catalogue.vocabulary
    if not isinstance(model, NeuralModel):
        raise InputError("only tagnn, srgnn and surge can explain an item")
    rows, target = vocabulary.encode(history), vocabulary.encode([item])
    if target[0] == UNKNOWN:
        raise InputError(f"the model does not know the item {item!r}")
    if not len(places := np.flatnonzero(rows != UNKNOWN)):
        raise InputError("the model knows no item of this history")
    known = Sequences(rows[places], np.array([0, len(places)]))

    batch = ranker.batch(known, np.zeros(1, np.int64))
    evidence = model.explain(batch, torch.from_numpy(target).to(batch.x.device))
    places = places[-len(evidence.weight) :]
    clusters = [None] * len(places) if evidence.cluster is None else evidence.cluster.tolist()
    columns = (
        (places + 1).tolist(),
        vocabulary.decode(rows[places]).to_pylist(),
        catalogue.titles.take(rows[places]).to_pylist(),
        evidence.weight.tolist(),
        clusters,
    )
    edges = (places + 1)[evidence.edge_index.cpu().numpy()].T.tolist()
    return Explanation(
        item=vocabulary.decode(target)[0].as_py(),
        title=catalogue.title(item),
        score=float(ranker.score(known, target[None])[0, 0]),
        events=[ExplainedEvent(*event) for event in zip(*columns, strict=True)],
        edges=[(source, to) for source, to in edges if source != to],
        unknown=unknown_ids(history, rows.tolist()),
    )


def unknown_ids(history: list[ItemId], rows: list[int]) -> list[ItemId]:
    """Each id that has no row, once."""
    return list(dict.fromkeys(i for i, row in zip(history, rows, strict=True) if row == UNKNOWN))
