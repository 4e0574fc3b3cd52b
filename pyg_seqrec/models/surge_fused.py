"""Lays SURGE's tensors out for its fused scoring kernel, and says when a kernel applies."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.models.surge_histories import Histories
from pyg_seqrec.models.surge_settings import SurgeSettings
from pyg_seqrec.nn._cluster_attention import NodeTerms
from pyg_seqrec.ops.fused_pooling import is_in_range
from pyg_seqrec.ops.interest_kernel import Nodes, Weights, match_candidates, scratch_rows
from pyg_seqrec.ops.jit import has_kernels, launch
from pyg_seqrec.ops.lanes import BLOCK, WIDTH
from pyg_seqrec.ops.layout import best_layout

if TYPE_CHECKING:
    from pyg_seqrec.models.surge_network import InterestNetwork

_MAX_DEGREE = 170


def can_fuse(settings: SurgeSettings, histories: Histories, num_candidates: int) -> bool:
    """The kernel has its own layout and no backward pass, and needs candidates for its lanes."""
    rows = scratch_rows(settings.hidden_channels, settings.heads, settings.clusters)
    events = int(histories.events.sizes.max())
    # It visits each edge for whole groups of lanes, which a dense product beats at high degrees.
    lanes = -(-num_candidates // WIDTH) * WIDTH
    is_sparse = best_layout(events, settings.epsilon, num_candidates) != "dense"
    return (
        settings.layout == "auto"
        and (is_sparse or settings.epsilon * events * lanes <= _MAX_DEGREE * num_candidates)
        and settings.query_aware
        and settings.aggr == "mean"
        and not torch.is_grad_enabled()
        and has_kernels(histories.table)
        and num_candidates >= WIDTH // 2
        and rows * events * WIDTH <= settings.tile_megabytes * 2**21
    )


def can_fuse_pooling(settings: SurgeSettings, x: Tensor, logits: Tensor) -> bool:
    """The kernel with a backward pass, for the usual settings."""
    return (
        (settings.layout, settings.heads, settings.aggr) == ("auto", 1, "mean")
        and settings.clusters > 0
        and torch.is_grad_enabled()
        and has_kernels(x)
        and not torch.compiler.is_compiling()
        and logits.numel() > 0
        and is_in_range(logits)
    )


def fused_states(
    network: "InterestNetwork",
    terms: NodeTerms,
    mask: Tensor,
    candidates: Tensor,
    bias: Tensor,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """`h_s [B, C, d]`, `h_g [B, C, d]` and `γ [B, n, C]`. `h_g` is NaN where logits are extreme."""
    settings, size, count = network.settings, mask.size(1), candidates.size(1)
    targets = _in_lanes(candidates.mT)
    gamma = _in_lanes((bias * mask.unsqueeze(2)).expand(-1, -1, count))
    states = targets.new_empty(*targets.shape[:2], 2, *targets.shape[2:])

    threads, d = torch.get_num_threads(), settings.hidden_channels
    rows = scratch_rows(d, settings.heads, settings.clusters)
    by_node = targets.new_empty(threads, rows, size | 1, WIDTH)  # odd strides suit the cache
    by_channel = targets.new_empty(
        threads, 3 + BLOCK, max(3 * d, settings.attention_channels, BLOCK), WIDTH
    )
    arguments = _weights(network), _nodes(network, terms, mask), targets, gamma, states
    launch(match_candidates, *arguments, by_node, by_channel)
    state, readout = states.permute(2, 0, 1, 4, 3).flatten(2, 3)[:, :, :count]
    return (
        state if settings.clusters else None,
        readout,
        gamma.transpose(1, 2).flatten(2)[..., :count],
    )


def _in_lanes(x: Tensor) -> Tensor:
    """`[B, k, C]` as `[B, groups, k, WIDTH]`."""
    groups = F.pad(x, (0, -x.size(2) % WIDTH)).unflatten(2, (-1, WIDTH)).transpose(1, 2)
    return groups.clone(memory_format=torch.contiguous_format)


def _weights(network: "InterestNetwork") -> Weights:
    score, settings = network.attention.query_score, network.settings
    absent = score.out.weight.new_empty(0, 0)
    _, of_candidate, of_product = score.hidden.weight.chunk(3, dim=1)
    merge: Any = network.merge.weight if settings.heads > 1 else absent
    pooling: list[Any] = [absent, absent, absent, absent.flatten(), absent.flatten()]
    if settings.clusters:
        pooling = [network.pooling.lin.weight, *network.evolution.parameters()]
    return Weights(*map(_array, [of_candidate, of_product, score.out.weight, merge, *pooling]))


def _nodes(network: "InterestNetwork", terms: NodeTerms, mask: Tensor) -> Nodes:
    layer = network.attention.query_score.hidden
    key_terms = F.linear(terms.keys, layer.weight[:, : terms.keys.size(2)], layer.bias)
    alpha = terms.cluster_score.squeeze(2).expand(-1, -1, network.settings.heads)
    source, target = terms.graphs.edges()[0].numpy()
    rowptr = np.searchsorted(target, np.arange(mask.numel() + 1))
    arrays = [*map(_array, [terms.x, terms.keys, key_terms, terms.values, alpha, mask.sum(1)])]
    # Unsigned indices spare numba its check for negative ones.
    return Nodes(*arrays, *(index.astype(np.uint32) for index in (rowptr, source % mask.size(1))))


def _array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()
