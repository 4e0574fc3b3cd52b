"""Cross-entropy of the target score, a catalogue tile at a time."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import scatter

from pyg_seqrec.ops.jit import has_kernels, launch, refuse_second_derivative, scratch
from pyg_seqrec.ops.ranking import ItemFilter
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.softmax_kernel import cross_entropy_tile
from pyg_seqrec.ops.target_scores import Queries, shared_scores, tiles


def target_cross_entropy(
    queries: Queries,
    candidates: Tensor,
    labels: Tensor,
    negative_bias: Tensor | None = None,
    repeats: Repeats | None = None,
    tile_size: int | None = None,
) -> Tensor:
    """The mean cross-entropy over `candidates [C, channels]`, of which `labels [B]` are rows.

    The backward pass recomputes tiles, so working memory does not grow with `C`. Under autocast
    only the matrix products are in the lower precision. Graphs past the labels are padding.

    Args:
        negative_bias: `[C]`, added to a candidate's logit except where it is the label.
        repeats: logits that stand in for those rows of `candidates`. Row -1 is a further item.
        tile_size: candidates in a tile; by default what suits the cache.
    """
    bias = candidates.new_zeros(len(candidates)) if negative_bias is None else negative_bias
    rows = 2 * len(queries.values) - queries.num_graphs
    slices = tiles(len(candidates), rows, candidates.is_cpu, tile_size)
    if repeats is None:
        repeats = Repeats.none(len(labels), bias)
        own_totals = bias.new_full(labels.shape, -torch.inf)
    else:
        own_totals = repeats.log_totals()[: len(labels)]
        repeats = repeats.of_first(len(labels)) if len(labels) < queries.num_graphs else repeats
    # A label among a graph's own items takes its logit from there, and from no tile.
    is_label = repeats.items == labels[repeats.batch]
    is_own = scatter(is_label.long(), repeats.batch, dim_size=len(labels))
    labels = labels.long().masked_fill(is_own > 0, -1)
    targets = _Targets(labels, bias.contiguous(), repeats)
    is_whole = len(labels) == queries.num_graphs
    cross_entropy = _fused if has_kernels(candidates) and is_whole else _checkpointed
    loss = cross_entropy(queries, candidates, own_totals, targets, slices)
    return loss - (repeats.scores * is_label).sum() / len(labels)


class _Targets(NamedTuple):
    labels: Tensor
    bias: Tensor
    skipped: Repeats


def _fused(
    queries: Queries, candidates: Tensor, own_totals: Tensor, targets: _Targets, slices: list[slice]
) -> Tensor:
    # A softmax ignores a common shift, so each graph's first key is subtracted out.
    first = queries.ptr[queries.batch]
    others = (first != torch.arange(len(first))).nonzero().squeeze(1)
    first = first[others]
    keys = queries.keys.index_select(0, others) - queries.keys.index_select(0, first)
    key_bias = (queries.log_counts[others] - queries.log_counts[first]).float()
    rows = torch.cat([queries.values, keys]).float()
    training = torch.is_grad_enabled() and (rows.requires_grad or candidates.requires_grad)
    walk = _TileWalk(rows, candidates, key_bias, queries.ptr, own_totals, targets)
    return _FusedCrossEntropy.apply(rows, candidates, own_totals, walk, slices, training)


def _checkpointed(
    queries: Queries, candidates: Tensor, own_totals: Tensor, targets: _Targets, slices: list[slice]
) -> Tensor:
    """For devices and types that the fused kernel does not cover."""
    labels, bias, skipped = targets

    def visit(tile: slice) -> tuple[Tensor, Tensor]:
        scores = shared_scores(queries, candidates[tile], len(labels)).to(candidates.dtype)
        is_label = torch.arange(tile.start, tile.stop, device=labels.device) == labels[:, None]
        logits = torch.where(is_label, scores, scores + bias[tile])
        ItemFilter(torch.stack([skipped.batch, skipped.items])).mask_(logits, tile.start)
        return logits.clamp(min=-1e30).logsumexp(1), (scores * is_label).sum(1)

    recomputed = partial(checkpoint, visit, use_reentrant=False, preserve_rng_state=False)
    parts = [recomputed(tile) for tile in slices[:-1]]
    log_totals, label_scores = map(torch.stack, zip(*parts, visit(slices[-1]), strict=True))
    return (torch.cat([log_totals, own_totals[None]]).logsumexp(0) - label_scores.sum(0)).mean()


class _TileWalk:
    """The running log-sum-exp of one batch, and the work on each of its tiles."""

    def __init__(
        self,
        rows: Tensor,
        candidates: Tensor,
        key_bias: Tensor,
        ptr: Tensor,
        own_totals: Tensor,
        targets: _Targets,
    ) -> None:
        autocast = torch.is_autocast_enabled("cpu")
        self.dtype = torch.get_autocast_dtype("cpu") if autocast else torch.float32
        self.rows, self.candidates = rows.detach().to(self.dtype), candidates.detach()
        self.key_bias, self.ptr, self.targets = key_bias, ptr, targets
        self.log_totals = own_totals.detach().clone()
        self.label_scores = torch.zeros_like(self.log_totals)

    def visit(self, tile: slice, accumulate: bool, grads: tuple[Tensor, Tensor] | None) -> None:
        """Add the tile to the running sums, to the gradients of rows and candidates, or both."""
        candidates = self.candidates[tile].to(self.dtype)
        products = scratch(len(self.rows), len(candidates))
        self._multiply(self.rows, candidates.T, products)
        labels, bias, skipped = self.targets
        launch(
            cross_entropy_tile,
            *(products, self.key_bias, self.ptr, bias[tile], labels - tile.start),
            *(skipped.items - tile.start, skipped.ptr),
            *(self.log_totals, self.label_scores, accumulate, grads is not None),
        )
        if grads is not None:
            products = products.to(self.dtype)
            grads[0].add_(products @ candidates)
            self._multiply(products.T, self.rows, grads[1][tile])

    def _multiply(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        if self.dtype == out.dtype:
            torch.mm(left, right, out=out)
        else:
            out.copy_(left @ right)


class _FusedCrossEntropy(torch.autograd.Function):
    """The last tile completes the sums, so it is differentiated at once and never recomputed."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        candidates: Tensor,
        own_totals: Tensor,
        walk: _TileWalk,
        slices: list[slice],
        training: bool,
    ) -> Tensor:
        grads = (torch.zeros_like(rows), candidates.new_empty(candidates.shape))
        for tile in slices:
            walk.visit(tile, True, grads if training and tile is slices[-1] else None)
        ctx.walk, ctx.pending, ctx.grads = walk, slices[:-1], grads
        ctx.save_for_backward(own_totals, candidates)  # autograd then notices a change in place
        return (walk.log_totals - walk.label_scores).mean()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("use float64, or a cross-entropy of `score`")
        own_totals, _ = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            while ctx.pending:
                ctx.walk.visit(ctx.pending.pop(), False, ctx.grads)
        scale, own_share = grad / len(own_totals), (own_totals - ctx.walk.log_totals).exp()
        return ctx.grads[0] * scale, ctx.grads[1] * scale, own_share * scale, None, None, None
