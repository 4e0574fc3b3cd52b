# mypy: allow-untyped-defs
"""The Triton kernels of the target score: one pass over the products, forward and backward."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_seqrec.ops.jit import refuse_second_derivative

_BLOCK = 512


def attend(products: Tensor, log_counts: Tensor, ptr: Tensor) -> Tensor:
    """Float32 scores `[B, C]` from `products [2 nodes, C]`: each `e_t·u_i`, then each `e_t·k_i`."""
    return _Attend.apply(products.contiguous(), log_counts.contiguous(), ptr.contiguous())


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, products: Tensor, log_counts: Tensor, ptr: Tensor) -> Tensor:
        scores = products.new_empty(len(ptr) - 1, products.size(1), dtype=torch.float32)
        tensors = products, log_counts, ptr, scores, torch.empty_like(scores)
        _launch(_forward, *tensors)
        ctx.save_for_backward(*tensors)
        return scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("use float64")
        tensors = ctx.saved_tensors
        to_products = torch.zeros_like(tensors[0])  # nodes past `ptr` are padding
        _launch(_backward, *tensors, grad.contiguous(), to_products)
        return to_products, None, None


def _launch(kernel: Any, products: Tensor, log_counts: Tensor, ptr: Tensor, *rest: Tensor) -> None:
    columns = products.size(1)
    grid = ((len(ptr) - 1) * triton.cdiv(columns, _BLOCK),)
    with torch.cuda.device_of(products):
        kernel[grid](products, log_counts, ptr, *rest, len(log_counts), columns, _BLOCK)


@triton.jit
def _place(columns, block: tl.constexpr):
    """This program's graph and columns."""
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(columns, block)
    return program // blocks, program % blocks * block + tl.arange(0, block)


@triton.jit
def _value_and_logit(products, log_counts, node, nodes, columns, at):
    value = tl.load(products + node * columns + at, at < columns, 0).to(tl.float32)
    logit = tl.load(products + (nodes + node) * columns + at, at < columns, 0).to(tl.float32)
    return value, logit + tl.load(log_counts + node).to(tl.float32)


@triton.jit(do_not_specialize=["nodes", "columns"])
def _forward(products, log_counts, ptr, scores, log_totals, nodes, columns, block: tl.constexpr):
    graph, at = _place(columns, block)
    shift = tl.full([block], -1e30, tl.float32)
    total, score = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
    for node in range(tl.load(ptr + graph), tl.load(ptr + graph + 1)):
        value, logit = _value_and_logit(products, log_counts, node, nodes, columns, at)
        largest = tl.maximum(shift, logit)
        kept, weight = tl.exp(shift - largest), tl.exp(logit - largest)
        shift, total, score = largest, total * kept + weight, score * kept + weight * value
    tl.store(scores + graph * columns + at, score / total, at < columns)
    tl.store(log_totals + graph * columns + at, shift + tl.log(total), at < columns)


@triton.jit(do_not_specialize=["nodes", "columns"])
def _backward(
    products, log_counts, ptr, scores, log_totals, grads, out, nodes, columns, block: tl.constexpr
):
    graph, at = _place(columns, block)
    score = tl.load(scores + graph * columns + at, at < columns, 0)
    log_total = tl.load(log_totals + graph * columns + at, at < columns, 0)
    grad = tl.load(grads + graph * columns + at, at < columns, 0)
    for node in range(tl.load(ptr + graph), tl.load(ptr + graph + 1)):
        value, logit = _value_and_logit(products, log_counts, node, nodes, columns, at)
        share = grad * tl.exp(logit - log_total)
        tl.store(out + node * columns + at, share, at < columns)
        tl.store(out + (nodes + node) * columns + at, share * (value - score), at < columns)
