"""The GRU with an attentional update gate."""

import torch
from torch import Tensor
from torch.nn import Parameter

from pyg_seqrec.nn._shapes import check_positive, check_shape


class AUGRU(torch.nn.Module):
    r"""A GRU whose update is scaled by attention (Zhou et al., AAAI 2019), as SURGE uses it.

    With the parameters, update gate `z` and proposal `n` of `torch.nn.GRUCell`, from `h = 0`:

        h ← h + a_t (1 − z) ⊙ (n − h)

    Attention 1 is a plain GRU step and attention 0 skips the step, which is how to pad.

    Args:
        in_channels: the size of an input.
        hidden_channels: the size of the state.

    Shapes:
        - input: `x [B, T, *, in_channels]`, `attention [B, T, *]`
        - output: the last state `[B, *, hidden_channels]`
    """

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, hidden_channels=hidden_channels)
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.weight_ih = Parameter(torch.empty(3 * hidden_channels, in_channels))
        self.weight_hh = Parameter(torch.empty(3 * hidden_channels, hidden_channels))
        self.bias_ih = Parameter(torch.empty(3 * hidden_channels))
        self.bias_hh = Parameter(torch.empty(3 * hidden_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.hidden_channels**-0.5
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor, attention: Tensor) -> Tensor:
        check_shape("x", x, "B", "T", *x.shape[2:-1], self.in_channels)
        check_shape("attention", attention, *x.shape[:-1])
        size, rows = self.hidden_channels, x.shape[:1] + x.shape[2:-1]
        steps = x.movedim(1, -2).flatten(0, -3).unbind(1)
        shares = attention.movedim(1, 0).flatten(1).contiguous()

        # With channels first, each gate is contiguous. The signs make the second gate `1 − z`.
        signs = torch.cat([x.new_ones(size, 1), -x.new_ones(size, 1)]).to(self.weight_ih.dtype)
        gate_x, new_x = self.weight_ih.split(2 * size)
        gate_h, new_h = self.weight_hh.split(2 * size)
        bias_gate_x, bias_x = self.bias_ih.unsqueeze(1).split(2 * size)
        bias_gate_h, bias_h = self.bias_hh.unsqueeze(1).split(2 * size)
        gate_x, gate_h, bias = signs * gate_x, signs * gate_h, signs * (bias_gate_x + bias_gate_h)

        h = self.weight_hh.new_zeros(size, rows.numel())
        for step, share in zip(steps, shares, strict=True):
            gates = torch.addmm(torch.addmm(bias, gate_x, step.T), gate_h, h).sigmoid_()
            reset, update = gates.chunk(2)
            new = torch.addmm(bias_x, new_x, step.T).addcmul_(reset, torch.addmm(bias_h, new_h, h))
            h = h.lerp(new.tanh_().to(h.dtype), (update * share).to(h.dtype))
        return h.T.reshape(*rows, size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.hidden_channels})"
