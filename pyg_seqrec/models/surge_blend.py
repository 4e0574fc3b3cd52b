"""How SURGE reranks: a weighted sum of its logit and of what was counted about each candidate."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from pyg_seqrec.models.base import resize_on_load
from pyg_seqrec.models.surge_histories import Histories
from pyg_seqrec.ops.item_pairs import COUNTS, ItemPairs
from pyg_seqrec.sequences import Sequences, offsets_of

TERMS = {
    "surge": 0.15,
    "popularity": 0.0,
    "next": 0.3,
    "previous": -0.15,
    "later": 0.3,
    "earlier": -0.4,
    "near": 1.0,
    "repeat": 0.5,
}
"""Each term, with the weight that it has until held-out cases set it."""
_VOTE_SCALES = 1, 1, 3, 3, 100


class Blend(torch.nn.Module):
    """The terms that are added to the retrieval head's logit, and their weights.

    Both networks partly memorise their labels, so training cannot tell how far to trust them.
    Held-out cases can.
    """

    weight: Tensor
    degrees: Tensor
    partners: Tensor
    counts: Tensor

    def __init__(self, num_items: int, pair_prior: float) -> None:
        super().__init__()
        self.pair_prior = pair_prior
        self.register_buffer("weight", torch.empty(len(TERMS)))
        self.reset_parameters()
        self._keep(ItemPairs.none(num_items))
        resize_on_load(self, ["partners", "counts"], "pairs")

    def reset_parameters(self) -> None:
        self.weight.copy_(torch.tensor([*TERMS.values()]))
        self.weight[2 : 2 + COUNTS] *= self.pair_prior

    @cached_property
    def pairs(self) -> ItemPairs:
        degrees, *edges = (
            each.cpu().numpy() for each in (self.degrees, self.partners, self.counts)
        )
        return ItemPairs(offsets_of(degrees), *edges)

    def observe(self, sequences: Sequences) -> None:
        self._keep(self.pairs.plus(sequences))

    @contextmanager
    def counting_only(self, sequences: Sequences) -> Iterator[None]:
        self.pairs = ItemPairs.none(len(self.degrees)).plus(sequences)
        try:
            yield
        finally:
            del self.pairs

    def terms(self, histories: Histories, items: Tensor, logits: Tensor, counts: Tensor) -> Tensor:
        """`[B, C, terms]` for `items [B, C]`, SURGE's `logits` of them, and all items' `counts`."""
        votes = logits.new_zeros(*items.shape, COUNTS + 1)
        if histories.items is not None:
            events = histories.items[histories.rows].long().cpu().numpy()
            known = Sequences(events, offsets_of(histories.events.sizes.cpu().numpy()))
            votes = torch.from_numpy(
                self.pairs.votes(known, items.long().cpu().contiguous().numpy())
            )
            votes = votes.to(logits)
        votes[..., :COUNTS].mul_(votes.new_tensor(_VOTE_SCALES)).log1p_()
        return torch.cat([logits[..., None], counts[items, None].to(logits).log1p(), votes], dim=2)

    def _keep(self, pairs: ItemPairs) -> None:
        arrays = {"degrees": pairs.ptr[1:] - pairs.ptr[:-1], "partners": pairs.partners}
        for name, array in (arrays | {"counts": pairs.counts}).items():
            self.register_buffer(name, torch.from_numpy(array).to(self.weight.device))
        vars(self).pop("pairs", None)
