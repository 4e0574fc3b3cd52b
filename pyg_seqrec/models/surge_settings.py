"""The settings, presets and training recipes of SURGE."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from pyg_seqrec.errors import InputError
from pyg_seqrec.models.neural import NeuralSettings, Recipe
from pyg_seqrec.nn.interest_pooling import PositionForm
from pyg_seqrec.sequences import Profile


@dataclass(frozen=True, kw_only=True)
class SurgeSettings(NeuralSettings):
    """The defaults are the paper's."""

    max_events: int | None = 50
    hidden_channels: int = 40
    dropout: float = 0.0
    similarity: float = 0.0
    """`h_j · h_t` times this is added to the query score, and its `γ`-mean to the logit."""
    num_positions: int = 0
    """Learned distances from the end, as embeddings and as a bias on the query score."""

    epsilon: float = 0.5
    """The share of pairs of events that the learned graph links."""
    heads: int = 1
    hops: int = 2
    attention_channels: int = 40
    cluster_aware: bool = True
    query_aware: bool = True
    clusters: int = 30
    """0 leaves out the pooling, its regularisers and the AUGRU."""
    aggr: Literal["mean", "sum"] = "mean"
    """How the cluster assignment gathers a node's neighbours."""
    link_weight: float = 1e-5
    entropy_weight: float = 1e-5
    position_weight: float = 1e-5
    position_form: PositionForm = "printed"
    negatives: int = 4

    shortlist: int = 0
    """How many items a retrieval head passes to SURGE, or `2k` if more. With 0 there is no head."""
    rerank: bool = True
    """`False` leaves only the retrieval head."""
    pair_prior: float = 1.0
    """Multiplies the weights that the reranker's pair counts have before validation sets them."""
    rerank_share: float = 1.0
    """The share of each batch that SURGE trains on. The retrieval head trains on all of it."""
    samples: int = 1024
    """Uniform negatives for each batch's sampled softmax in the retrieval head."""
    logit_scale: float = 10.0
    """The retrieval head's logit is a cosine times this."""
    event_shift: float = 0.0
    """The weight of a second vector that the head adds to an item where it is an event."""
    event_dropout: float = 0.0
    """The share of events, the last apart, that the retrieval head drops in training."""

    layout: Literal["auto", "edges", "csr", "torch_sparse", "dense"] = "auto"
    tile_megabytes: float = 2.0
    """The largest tensor over events and candidates in a tile. Training and kernels take four
    times this, and an accelerator 64 times what the CPU does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        layouts = ("auto", "edges", "csr", "torch_sparse", "dense")
        rules = [
            ("layout", self.layout in layouts, f"one of {', '.join(layouts)}"),
            ("epsilon", 0 < self.epsilon <= 1, "in (0, 1]"),
            ("rerank_share", 0 < self.rerank_share <= 1, "in (0, 1]"),
            ("rerank", self.rerank or self.shortlist > 0, "true where shortlist is 0"),
        ]
        for name in ("dropout", "event_dropout"):
            rules.append((name, 0 <= getattr(self, name) < 1, "in [0, 1)"))
        for name in ("hidden_channels", "negatives", "samples", "logit_scale", "tile_megabytes"):
            rules.append((name, getattr(self, name) > 0, "above 0"))
        weights = ("link_weight", "entropy_weight", "position_weight")
        self.require(0, math.inf, "num_positions", "clusters", "shortlist", "pair_prior", *weights)
        for name, holds, wanted in rules:
            if not holds:
                raise InputError(f"{name} must be {wanted}, got {getattr(self, name)!r}")


PRESETS = {
    "paper": SurgeSettings(),
    "tuned": SurgeSettings(
        hidden_channels=128,
        dropout=0.15,
        event_dropout=0.1,
        event_shift=0.5,
        similarity=15.0,
        num_positions=50,
        attention_channels=16,
        clusters=4,
        position_form="scale_free",
        position_weight=1e-3,
        shortlist=48,
        rerank_share=0.125,
    ),
}


def tuned_for(profile: Profile) -> dict[str, Any]:
    # Long histories say enough without the shifts, which then only overfit.
    changes = {"event_shift": 0.0} if profile.mean_length >= 20 else {}
    # No item is its own partner, so unfitted pair counts would push repeats down.
    return changes | ({"pair_prior": 0.0} if profile.repeat_rate >= 0.05 else {})


def recipe_for(preset: str, profile: Profile, num_items: int) -> Recipe:
    if preset == "paper":
        return Recipe(epochs=10, batch_size=100, learning_rate=1e-3, schedule="constant")
    # About 100 steps an epoch and 400 in all, as far as the limits allow.
    examples = max(profile.examples, 1)
    batch_size = 2 ** min(max(round(math.log2(examples / 100)), 5), 10)
    epochs = min(max(round(400 * batch_size / examples), 4), 20)
    return Recipe(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=2e-3,
        validates_last_events=not profile.is_chronological,
        sparse=num_items > 50_000,
    )
