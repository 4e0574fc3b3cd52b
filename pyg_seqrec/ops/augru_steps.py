"""AUGRU's recurrence for float32 on a CPU: torch's products, and the gates in one pass each way."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.ops.jit import Floats, kernel, refuse_second_derivative
from pyg_seqrec.ops.lanes import WIDTH, as_vectors, exp, routine


def augru_steps(x: Tensor, attention: Tensor, *parameters: Tensor) -> Tensor:
    """The last state `[R, d]` for `x [T, R, F]`, `attention [T, R]` and `GRUCell`'s parameters."""
    rows, spare = x.size(1), -x.size(1) % WIDTH
    with torch.autocast("cpu", enabled=False):
        x, attention = F.pad(x.float(), (0, 0, 0, spare)), F.pad(attention.float(), (0, spare))
        attention = attention.clone(memory_format=torch.contiguous_format)  # aligned, as well
        return _Steps.apply(x, attention, *parameters)[:rows]


@routine(forceinline=True)
def gru_gates(reset: Any, keep: Any, new_x: Any, new_h: Any) -> tuple[Any, Any, Any]:
    """`r`, `1 − z` and `n`, from their inputs."""
    r = 1 / (1 + exp(0 - reset))
    return r, 1 / (1 + exp(keep)), 1 - 2 / (1 + exp(2 * (new_x + r * new_h)))


class _Steps(torch.autograd.Function):
    """Channels come first throughout, so that rows fill the lanes of a vector."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, attention: Tensor, *parameters: Tensor) -> Tensor:
        weight_ih, weight_hh, *biases = (parameter.detach() for parameter in parameters)
        (steps, rows), size = attention.shape, weight_hh.size(1)
        states, gates = x.new_empty(steps + 1, size, rows), x.new_empty(steps, 4 * size, rows)
        of_h, states[0] = x.new_zeros(3 * size, rows), 0
        shares, saved, hidden, of_h_lanes = map(_lanes, (attention, gates, states, of_h))
        bias = torch.stack(biases).numpy()
        for t in range(steps):
            torch.mm(weight_ih, x[t].T, out=gates[t, : 3 * size])
            if t:  # the first state is zero
                torch.mm(weight_hh, states[t], out=of_h)
            _step(bias, shares[t], of_h_lanes, saved[t], hidden[t : t + 2])
        ctx.save_for_backward(x, attention, states, gates, *parameters[:2])
        return states[-1].T.contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        refuse_second_derivative("use float64")
        x, attention, states, gates, weight_ih, weight_hh = ctx.saved_tensors
        grad_h = grad.T.clone(memory_format=torch.contiguous_format)
        grad_x, grad_attention = x.new_empty(x.shape), torch.zeros_like(attention)
        grad_ih, grad_hh = torch.zeros_like(weight_ih), torch.zeros_like(weight_hh)
        of_x, of_h = both = x.new_empty(2, len(weight_ih), x.size(1))
        grad_biases = x.new_zeros(2, len(weight_ih), 1, WIDTH)
        by_step = [_lanes(part) for part in (attention, gates, states, grad_attention)]
        running = [_lanes(grad_h), _lanes(both), grad_biases.numpy()]
        for t in reversed(range(len(x))):
            _step_back(*(part[t] for part in by_step), *running)
            torch.mm(of_x.T, weight_ih, out=grad_x[t])
            grad_ih.addmm_(of_x, x[t])
            if t:
                grad_hh.addmm_(of_h, states[t].T)
                grad_h.addmm_(weight_hh.T, of_h)
        return grad_x, grad_attention, grad_ih, grad_hh, *grad_biases.sum((2, 3))


def _lanes(tensor: Tensor) -> Floats:
    return tensor.detach().unflatten(-1, (tensor.size(-1) // WIDTH, WIDTH)).numpy()


@kernel
def _step(bias: Floats, shares: Floats, from_h: Floats, saved: Floats, states: Floats) -> None:
    """Write the next state, and turn `saved` from the input's terms into `r, 1 − z, n, new_h`."""
    share, of_h, gates, h = (
        as_vectors(shares),
        as_vectors(from_h),
        as_vectors(saved),
        as_vectors(states),
    )
    d = h.shape[1]
    for k in range(d):
        z, n = d + k, 2 * d + k
        for i in range(len(share)):
            new_h = of_h[n, i] + bias[1, n]
            reset, update, new = gru_gates(
                gates[k, i] + of_h[k, i] + (bias[0, k] + bias[1, k]),
                gates[z, i] + of_h[z, i] + (bias[0, z] + bias[1, z]),
                gates[n, i] + bias[0, n],
                new_h,
            )
            gates[k, i], gates[z, i], gates[n, i], gates[n + d, i] = reset, update, new, new_h
            h[1, k, i] = h[0, k, i] + share[i] * update * (new - h[0, k, i])


@kernel
def _step_back(
    shares: Floats,
    saved: Floats,
    state: Floats,
    grad_shares: Floats,
    grad_state: Floats,
    grad_terms: Floats,
    grad_biases: Floats,
) -> None:
    """Write the gradients of the input's and the state's terms, `[2, 3d, R]`."""
    share, gates, h = as_vectors(shares), as_vectors(saved), as_vectors(state)
    grad_share, grad_h = as_vectors(grad_shares), as_vectors(grad_state)
    out, totals, d = as_vectors(grad_terms), as_vectors(grad_biases), len(h)
    for k in range(d):
        z, n = d + k, 2 * d + k
        for i in range(len(share)):
            reset, update, new, grad = gates[k, i], gates[z, i], gates[n, i], grad_h[k, i]
            of_share = grad * (new - h[k, i]) * update
            of_new = grad * share[i] * update * (1 - new * new)
            grad_share[i] += of_share
            grad_h[k, i] = grad * (1 - share[i] * update)
            out[0, k, i] = out[1, k, i] = of_new * gates[n + d, i] * reset * (1 - reset)
            out[0, z, i] = out[1, z, i] = of_share * share[i] * (update - 1)
            out[0, n, i], out[1, n, i] = of_new, of_new * reset
            for side in range(2):
                for gate in (k, z, n):
                    totals[side, gate, 0] += out[side, gate, i]
