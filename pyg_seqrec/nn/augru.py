"""The GRU with an attentional update gate."""

import torch
from torch import Tensor
from torch.nn import Parameter

from pyg_seqrec.nn._shapes import check_positive, check_shape
from pyg_seqrec.ops.augru_steps import augru_steps
from pyg_seqrec.ops.jit import has_kernels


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
        shape = *x.shape[:1], *x.shape[2:-1], self.hidden_channels
        x, attention = x.transpose(0, 1).flatten(1, -2), attention.transpose(0, 1).flatten(1)
        parameters = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if has_kernels(self.weight_ih) and x.numel() and not torch.compiler.is_compiling():
            return augru_steps(x, attention, *parameters).view(shape)
        h = self.weight_hh.new_zeros(x.size(1), self.hidden_channels)
        for step, share in zip(x, attention, strict=True):
            h = h + share.unsqueeze(1) * (torch.gru_cell(step, h, *parameters) - h)
        return h.view(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.hidden_channels})"
