"""The sums over nodes that SURGE's regularisers need, with a backward pass written out.

Autograd would make about three times as many passes over the assignment.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_seqrec.ops.jit import refuse_second_derivative


def assignment_terms(s: Tensor, linked: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
    """`‖SᵀS‖² − 2 tr(SᵀAS) [B, C]`, `Σ S log S [B, C]` and `positions · S [B, C, m, k]`.

    Args:
        s: `Sᵀ [B, C, m, n]`, zero for padding.
        linked: `SᵀA`, as a constant, for a symmetric `A`.
        positions: `[B, n, k]`.
    """
    return _Terms.apply(s, linked, positions)


class _Terms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, s: Tensor, linked: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        gram, logs = s @ s.mT, (s + 1e-30).log_()
        ctx.save_for_backward(s, linked, positions, gram, logs)
        moments = (s.flatten(1, 2) @ positions).unflatten(1, s.shape[1:3])
        return _inner(gram, gram) - 2 * _inner(s, linked), _inner(s, logs), moments

    @staticmethod
    def backward(ctx: Any, of_link: Tensor, of_logs: Tensor, of_moments: Tensor) -> Any:
        refuse_second_derivative("set the regularisers' weights to 0")
        s, linked, positions, gram, logs = ctx.saved_tensors
        of_link, of_logs = 4 * of_link[..., None, None], of_logs[..., None, None]
        grad = torch.matmul(of_link * gram, s, out=s.new_empty(s.shape))  # `out` evades autocast
        grad.addcmul_(linked, -of_link).addcmul_(logs, of_logs)
        grad.add_(of_logs).flatten(1, 2).baddbmm_(of_moments.flatten(1, 2), positions.mT)
        return grad, None, None


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return (a.flatten(2).unsqueeze(2) @ b.flatten(2).unsqueeze(2).mT)[..., 0, 0]
