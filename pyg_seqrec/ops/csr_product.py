"""The product of a CSR matrix, given as three arrays, with a dense one."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.ops.jit import Floats, kernel, launch
from pyg_seqrec.sequences import Ints


def csr_product(rowptr: Tensor, col: Tensor, value: Tensor | None, x: Tensor) -> Tensor:
    """`A @ x` for `x [n, width]`, summed in float32 at least and returned in the type of `x`."""
    exact = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    value = exact.new_ones(len(col)) if value is None else value.to(exact.dtype).contiguous()
    product = _Product.apply if x.is_cpu else _bag
    return product(rowptr, col, value, exact).to(x.dtype)


def _bag(rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor) -> Tensor:
    # On the CPU this is up to four times as fast as torch's sparse product, for wide `x`.
    if not x.numel():
        return x.new_zeros(len(rowptr) - 1, x.size(1))
    return F.embedding_bag(col, x, rowptr[:-1], mode="sum", per_sample_weights=value)


class _Product(torch.autograd.Function):
    """Torch's backward passes sort the entries each time, which takes most of their time."""

    @staticmethod
    def forward(ctx: Any, rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(rowptr, col, value, x)
        return _bag(rowptr, col, value.detach(), x.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rowptr, col, value, x = ctx.saved_tensors
        if torch.is_grad_enabled():  # second derivatives
            rows = grad[torch.repeat_interleave(rowptr.diff())]
            to_x = torch.zeros_like(x).index_add(0, col, value.unsqueeze(1) * rows)
            return None, None, (rows * x[col]).sum(1), to_x
        for_value, for_x = ctx.needs_input_grad[2:]
        to_value = value.new_empty(len(value) if for_value else 0)
        to_x = x.new_zeros(len(x) if for_x else 0, x.size(1))
        matrix = rowptr.contiguous(), col.contiguous(), value
        launch(_gradients, *matrix, x, grad.contiguous(), to_value, to_x)
        return None, None, to_value if for_value else None, to_x if for_x else None


@kernel(parallel=True)
def _gradients(
    threads: int,
    rowptr: Ints,
    col: Ints,
    value: Floats,
    x: Floats,
    grad: Floats,
    to_value: Floats,
    to_x: Floats,
) -> None:
    """Fill whichever of `to_value` and `to_x` is not empty. Each thread owns some columns."""
    for thread in numba.prange(threads):
        low, high = len(x) * thread // threads, len(x) * (thread + 1) // threads
        _gradients_of_columns(low, high, rowptr, col, value, x, grad, to_value, to_x)


@kernel
def _gradients_of_columns(
    low: int,
    high: int,
    rowptr: Ints,
    col: Ints,
    value: Floats,
    x: Floats,
    grad: Floats,
    to_value: Floats,
    to_x: Floats,
) -> None:
    zero = np.zeros(1, x.dtype)[0]
    for i in range(len(grad)):
        for entry in range(rowptr[i], rowptr[i + 1]):
            j = col[entry]
            if not low <= j < high:
                continue
            if len(to_value):
                total = zero
                for c in range(x.shape[1]):
                    total += grad[i, c] * x[j, c]
                to_value[entry] = total
            if len(to_x):
                weight = value[entry]
                for c in range(x.shape[1]):
                    to_x[j, c] += weight * grad[i, c]
