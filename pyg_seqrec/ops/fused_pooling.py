"""Lays tensors out for `pooling_kernel`, and joins it to autograd."""

from typing import Any

import torch
from torch import Tensor

from pyg_seqrec.ops.jit import launch, refuse_second_derivative
from pyg_seqrec.ops.lanes import MAX_SPREAD, WIDTH
from pyg_seqrec.ops.pooling_kernel import Inputs, pool_backward, pool_forward, scratch_rows


def is_in_range(logits: Tensor) -> bool:
    low, high = map(float, logits.detach().aminmax())
    return high - low < MAX_SPREAD


def fused_pooling(
    adj: Tensor,
    values: Tensor,
    roots: Tensor,
    logits: Tensor,
    importance: Tensor,
    projection: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`Sᵀh' [B, m, C, d]`, `Sᵀγ [B, m, C]`, `γᵀh' [B, C, d]` and `Sᵀ [B, C, m, n]`.

    Args:
        adj: `[B, n, n]`, as `MetricGraph.dense` gives it.
        values, roots: `[B, n, d]`, zero for padding.
        logits: `α + β [B, n, C]`, which `is_in_range`.
        importance: `γ [B, n, C]`.
        projection: `W_p [m, d]`.
    """
    tensors = adj, values, roots, logits, importance, projection
    with torch.autocast("cpu", enabled=False):
        pooled, assignment = _Pooling.apply(*(tensor.float() for tensor in tensors))
    (readout, clusters), channels = pooled.split([1, len(projection)], dim=2), values.size(2)
    clusters, shares = clusters.transpose(1, 2).split([channels, 1], dim=3)
    return clusters, shares[..., 0], readout[:, :, 0, :channels], assignment


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adj: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        values, roots, logits, importance, projection = tensors
        (graphs, n, count), (m, d) = logits.shape, projection.shape
        by_node = adj.mT, values, roots, (logits - logits.max()).exp(), importance
        given = [*(_padded(tensor.mT) for tensor in by_node), projection.contiguous()]
        sizes = adj.diagonal(dim1=1, dim2=2).sum(1).long()
        saved = adj.new_empty(graphs, count, d + 1 + 3 * m, given[0].size(2))
        assignment = saved[:, :, d + 1 : d + 1 + m, :n].zero_()
        pooled = adj.new_empty(graphs, count, 1 + m, d + 1)
        launch(pool_forward, _arrays(given), sizes, saved, pooled, _scratch(given))
        ctx.save_for_backward(sizes, saved, *given)
        return pooled, assignment.contiguous()

    @staticmethod
    def backward(ctx: Any, of_pooled: Tensor, of_assignment: Tensor) -> tuple[Tensor, ...]:
        refuse_second_derivative("use float64")
        sizes, saved, *given = ctx.saved_tensors
        of_projection = saved.new_zeros(torch.get_num_threads(), *given[-1].shape, WIDTH)
        grads, n = [*map(torch.zeros_like, given[:-1]), of_projection], given[0].size(1)
        upstream = of_pooled.contiguous(), _padded(of_assignment)
        launch(
            pool_backward, _arrays(given), sizes, saved, *upstream, _arrays(grads), _scratch(given)
        )
        return *(grad[..., :n].mT for grad in grads[:-1]), of_projection.sum((0, 3))


def _padded(tensor: Tensor) -> Tensor:
    """To whole vectors; if many, to an odd number, since long even strides crowd the cache."""
    size = tensor.size(-1)
    groups = -(-size // WIDTH)
    out = tensor.new_empty(*tensor.shape[:-1], (groups | (groups > 4)) * WIDTH)
    out[..., :size], out[..., size:] = tensor, 0
    return out


def _arrays(tensors: list[Tensor]) -> Inputs:
    return Inputs._make(tensor.detach().numpy() for tensor in tensors)


def _scratch(given: list[Tensor]) -> Tensor:
    (_, n, width), (m, d) = given[0].shape, given[-1].shape
    return given[0].new_empty(torch.get_num_threads(), scratch_rows(n, d, m), width)
