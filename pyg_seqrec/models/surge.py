"""SURGE (Chang et al., SIGIR 2021), with a retrieval head for whole catalogues."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.errors import InputError
from pyg_seqrec.models.base import Settings
from pyg_seqrec.models.neural import Evidence, NeuralModel, Recipe
from pyg_seqrec.models.surge_blend import Blend
from pyg_seqrec.models.surge_histories import Histories, embed
from pyg_seqrec.models.surge_network import InterestNetwork
from pyg_seqrec.models.surge_retrieval import ITEM_STD, RetrievalHead
from pyg_seqrec.models.surge_settings import PRESETS, SurgeSettings, recipe_for, tuned_for
from pyg_seqrec.models.surge_tiles import tiled_logits, tiled_training_logits
from pyg_seqrec.nn import ItemEmbedding
from pyg_seqrec.ops.batches import Shard, keyed_dropout, shard_of
from pyg_seqrec.ops.ranking import ItemFilter, TopK, best_of, top_k_of_tiles
from pyg_seqrec.ops.sampling import sample_candidates
from pyg_seqrec.sequences import Profile, Sequences

_CATALOGUE_TILE = 8192
_DROPOUT_MASKS = 2039


class SURGE(NeuralModel):
    """Learns a graph over a history's events, and pools it into interests for each candidate.

    `paper` scores every item with SURGE. `tuned` adds a cheap retrieval head: a score is the
    head's logit plus a `Blend` of SURGE's and of counts, and `top_k` reranks the head's shortlist.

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
        std = ITEM_STD if has_head else None
        self.embedding = ItemEmbedding(num_items, channels, attributes, features, has_head, std)
        self.head = RetrievalHead(num_items, self.settings) if has_head else None
        self.network = InterestNetwork(self.settings) if self.settings.rerank else None
        reranks = has_head and self.settings.rerank
        self.blend = Blend(num_items, self.settings.pair_prior) if reranks else None

    @classmethod
    def settings_for(cls, preset: str, profile: Profile) -> dict[str, Any]:
        changes = tuned_for(profile) if preset == "tuned" else {}
        return super().settings_for(preset, profile) | changes

    def recipe(self, profile: Profile) -> Recipe:
        return recipe_for(self.preset, profile, self.num_items)

    def observe(self, sequences: Sequences) -> None:
        super().observe(sequences)
        if self.blend is not None:
            self.blend.observe(sequences)

    @contextmanager
    def validating(self, sequences: Sequences) -> Iterator[Self]:
        counting = nullcontext() if self.blend is None else self.blend.counting_only(sequences)
        with super().validating(sequences), counting:
            yield self

    def calibrated_weights(self) -> Tensor | None:
        return None if self.blend is None else self.blend.weight

    def _calibration_terms(self, batch: Batch, item_filter: ItemFilter) -> tuple[TopK, Tensor]:
        histories, _ = embed(batch, self.embedding)
        listed = self._shortlist(histories, 1, item_filter)
        return listed, self._terms(histories, listed.items.clamp(min=0))

    def _loss(self, batch: Batch) -> Tensor:
        if self.head is None:
            return self._log_loss(batch)
        shard = shard_of(batch)
        items, labels, bias = sample_candidates(shard, self.item_counts, self.settings.samples)
        histories, candidates = embed(batch, self.embedding, items)
        logits = self.head.shared_logits(histories, candidates, items, self.embedding.sparse)
        graphs = torch.arange(len(labels), device=labels.device)
        logits.add_(bias).index_put_((graphs, labels), -bias[labels].to(logits), accumulate=True)
        loss = F.cross_entropy(logits, labels)
        if self.network is None or len(items) < 2:
            return loss

        # SURGE learns a sampled softmax on negatives that the head finds likely. With the whole
        # correction for that it would copy the head. With none it would learn the head's errors on
        # labels that the head has partly memorised, which mislead. So it gets half.
        share = self.settings.rerank_share if self.training else 1.0
        chosen = (shard.rand(device=labels.device) < share).nonzero().squeeze(1)
        draws = shard.rand(self.settings.negatives, device=labels.device)[chosen]
        if not len(chosen):
            return loss
        logits, labels = logits.detach()[chosen], labels[chosen].unsqueeze(1)
        odds = logits.scatter(1, labels, -torch.inf).softmax(1).nan_to_num_(1.0).cumsum(1)
        negatives = torch.searchsorted(odds, (1 - draws) * odds[:, -1:])
        places = torch.cat([labels, negatives], dim=1)
        proposal = logits.gather(1, places) - F.pad(bias[negatives], (1, 0))
        vectors = F.embedding(places, candidates)
        scores, penalty = tiled_training_logits(self.network, histories, chosen, vectors)
        own = penalty - (scores - proposal / 2).log_softmax(1)[:, 0].mean()
        return loss + own * (len(chosen) / shard.size)

    def _log_loss(self, batch: Batch) -> Tensor:
        """The paper's objective."""
        assert self.network is not None
        items = _with_negatives(shard_of(batch), self.num_items, self.settings.negatives)
        histories, candidates = embed(batch, self.embedding, items.flatten())
        if self.training and (rate := self.settings.dropout):
            table, keys = histories.table, histories.items
            keys = torch.arange(len(table), device=table.device) if keys is None else keys
            histories = histories._replace(table=keyed_dropout(table, keys, rate, _DROPOUT_MASKS))
        everyone = torch.arange(len(items), device=items.device)
        vectors = candidates.unflatten(0, items.shape)
        scores, penalty = tiled_training_logits(self.network, histories, everyone, vectors)
        is_label = items == batch.y.unsqueeze(1)
        return F.binary_cross_entropy_with_logits(scores, is_label.to(scores)) + penalty

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        histories, _ = embed(batch, self.embedding)
        items = items.expand(batch.num_graphs, -1)
        if self.head is None:
            assert self.network is not None
            logits = tiled_logits(self.network, histories, items, self._vectors)
        else:
            logits = self.head.own_logits(histories, items, self._vectors)
        logits = logits if self.trend is None else logits + self.trend[items]
        return self._reranked(histories, logits, items)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        if self.head is None:
            catalogue = torch.arange(self.num_items, device=batch.x.device)
            scores = (self._score(batch, items) for items in catalogue.split(_CATALOGUE_TILE))
            return top_k_of_tiles(scores, k, item_filter)
        histories, _ = embed(batch, self.embedding)
        logits, items = self._shortlist(histories, k, item_filter)
        return best_of(self._reranked(histories, logits, items.clamp(min=0)), items, k)

    def _shortlist(self, histories: Histories, k: int, item_filter: ItemFilter) -> TopK:
        assert self.head is not None
        wanted = k if self.blend is None else max(2 * k, self.settings.shortlist)
        wanted = min(wanted, self.num_items)
        return self.head.top_k(histories, self.search_table(), wanted, item_filter)

    def _reranked(self, histories: Histories, logits: Tensor, items: Tensor) -> Tensor:
        if self.blend is None:
            return logits
        return logits + self._terms(histories, items) @ self.blend.weight

    def _terms(self, histories: Histories, items: Tensor) -> Tensor:
        assert self.network is not None and self.blend is not None
        logits = tiled_logits(self.network, histories, items, self._vectors)
        return self.blend.terms(histories, items, logits, self.item_counts)

    def _explain(self, batch: Batch, items: Tensor) -> Evidence:
        """The importance `γ`, the learned graph, and each event's most likely cluster."""
        if self.network is None:
            raise InputError("this model has no graph to explain: it was made with rerank=False")
        histories, _ = embed(batch, self.embedding)
        x, mask = histories.padded(torch.arange(len(items), device=items.device))
        encoded = self.network.encode(x, mask, 1)
        _, found = self.network(encoded, self._vectors(items).unsqueeze(1))
        edge_index = (mask.flatten().cumsum(0) - 1)[encoded.graphs.edges()[0]]
        cluster = None if found.assignment is None else found.assignment[:, 0].argmax(1)[mask]
        return Evidence(found.importance[..., 0][mask], edge_index, cluster)

    def _vectors(self, items: Tensor) -> Tensor:
        table = self._frozen_table
        return self.embedding(items) if table is None else F.embedding(items, table)


def _with_negatives(shard: Shard, size: int, count: int) -> Tensor:
    """Each label, then `count` uniform draws from the other numbers below `size`."""
    shape, labels = (shard.total, count if size > 1 else 0), shard.labels[:, None]
    draws = torch.randint(max(size - 1, 1), shape, device=labels.device)
    return shard.own(torch.cat([labels, draws + (draws >= labels)], dim=1))
