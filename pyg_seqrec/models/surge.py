"""SURGE (Chang et al., SIGIR 2021), with a retrieval head for whole catalogues."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.nn.inits import reset

from pyg_seqrec.errors import InputError
from pyg_seqrec.models.base import Evidence, NeuralModel, Recipe, Settings
from pyg_seqrec.models.surge_histories import embed
from pyg_seqrec.models.surge_network import InterestNetwork
from pyg_seqrec.models.surge_retrieval import RetrievalHead
from pyg_seqrec.models.surge_settings import PRESETS, SurgeSettings, recipe_for
from pyg_seqrec.nn import ItemEmbedding
from pyg_seqrec.nn._shapes import check_shape
from pyg_seqrec.ops.ranking import ItemFilter, TopK, best_of, top_k_of_tiles
from pyg_seqrec.ops.target_loss import sample_candidates
from pyg_seqrec.sequences import Profile, Sequences

_CATALOGUE_TILE = 8192


class SURGE(NeuralModel):
    """Learns a graph over a history's events, and pools it into interests for each candidate.

    `paper` scores every item with SURGE. `tuned` adds a cheap retrieval head: a score is the sum
    of the two logits, and `top_k` ranks the head's shortlist by it.

    Args:
        num_items: the size of the catalogue.
        hidden_channels: the size of an item vector; the preset's by default.
        preset: `"tuned"` or `"paper"`.
        attributes, features: see `ItemEmbedding`.
        **settings: changes to the preset; see `SurgeSettings`.
    """

    PRESETS: ClassVar[Mapping[str, Settings]] = PRESETS
    settings: SurgeSettings

    def __init__(
        self,
        num_items: int,
        hidden_channels: int | None = None,
        preset: str = "tuned",
        *,
        attributes: Sequences | None = None,
        features: Tensor | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(num_items, preset, hidden_channels=hidden_channels, **settings)
        channels, has_head = self.settings.hidden_channels, self.settings.shortlist > 0
        self.embedding = ItemEmbedding(num_items, channels, attributes, features, has_head)
        self.head = RetrievalHead(self.settings) if has_head else None
        self.network = InterestNetwork(self.settings) if self.settings.rerank else None

    def reset_parameters(self) -> None:
        for layer in self.children():
            reset(layer)

    def recipe(self, profile: Profile) -> Recipe:
        return recipe_for(self.preset, profile)

    def _loss(self, batch: Batch) -> Tensor:
        if self.head is None:
            return self._log_loss(batch)
        items, labels, bias = sample_candidates(batch.y, self.item_counts, self.settings.samples)
        histories, candidates = embed(self.embedding, batch, items)
        logits = self.head.shared_logits(histories, candidates, items).to(candidates.dtype)
        label_logits = logits.gather(1, labels.unsqueeze(1))
        others = (logits + bias).scatter_(1, labels.unsqueeze(1), torch.finfo(logits.dtype).min)
        loss = F.softplus(others.logsumexp(1, keepdim=True) - label_logits).mean()
        if self.network is None or len(items) < 2:
            return loss

        # With negatives drawn from the head's softmax, its logits cancel from a sampled softmax
        # of the summed score. What is left teaches SURGE the head's errors.
        share = self.settings.rerank_share if self.training else 1.0
        rows = torch.randperm(len(labels), device=labels.device)[: math.ceil(share * len(labels))]
        odds = others.detach()[rows].softmax(1)
        negatives = odds.multinomial(self.settings.negatives, replacement=True)
        places = torch.cat([labels[rows].unsqueeze(1), negatives], dim=1)
        scores, penalty = self.network.score(
            histories.take(rows), places, lambda chosen: F.embedding(chosen, candidates), True
        )
        return loss - scores.log_softmax(1)[:, 0].mean() + penalty

    def _log_loss(self, batch: Batch) -> Tensor:
        """The paper's objective, with uniform negatives that are never the label."""
        assert self.network is not None
        labels, others = batch.y.unsqueeze(1), self.num_items - 1
        shape = len(labels), self.settings.negatives if others else 0
        draws = torch.randint(max(others, 1), shape, device=labels.device)
        items = torch.cat([labels, draws + (draws >= labels)], dim=1)
        histories, candidates = embed(self.embedding, batch, items.flatten())
        places = torch.arange(items.numel(), device=items.device).view_as(items)
        scores, penalty = self.network.score(
            histories, places, lambda chosen: F.embedding(chosen, candidates), True
        )
        return F.binary_cross_entropy_with_logits(scores, (items == labels).to(scores)) + penalty

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        histories, _ = embed(self.embedding, batch)
        items = items.expand(batch.num_graphs, -1)
        parts = []
        if self.head is not None:
            parts.append(self.head.own_logits(histories, items, self._vectors))
        if self.network is not None:
            parts.append(self.network.score(histories, items, self._vectors)[0])
        return torch.stack(parts).sum(0)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        if self.head is None:
            catalogue = torch.arange(self.num_items, device=batch.x.device)
            tiles = (self._score(batch, items) for items in catalogue.split(_CATALOGUE_TILE))
            return top_k_of_tiles(tiles, k, item_filter)
        histories, _ = embed(self.embedding, batch)
        wanted = k if self.network is None else max(k, self.settings.shortlist)
        tiles = self.head.catalogue_logits(histories, self.item_table())
        logits, items = top_k_of_tiles(tiles, wanted, item_filter)
        if self.network is not None:
            logits += self.network.score(histories, items.clamp(min=0), self._vectors)[0]
        return best_of(logits, items, k)

    @torch.no_grad()
    def explain(self, batch: Batch, items: Tensor) -> Evidence:
        """The importance `γ`, the learned graph, and each event's most likely cluster."""
        self.check(batch)
        check_shape("items", items, batch.num_graphs)
        self._check_ids(items)
        if self.network is None:
            raise InputError("this model has no graph to explain: it was made with rerank=False")
        return self.network.explain(embed(self.embedding, batch)[0], self._vectors(items))

    def _vectors(self, items: Tensor) -> Tensor:
        table = self._frozen_table
        return self.embedding(items) if table is None else F.embedding(items, table)
