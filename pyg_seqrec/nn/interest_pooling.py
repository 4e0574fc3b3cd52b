"""SURGE's interest-extraction pooling."""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.nn._shapes import (
    check_positive,
    check_shape,
    node_mask,
    real_adjacency,
    without_padding,
)
from pyg_seqrec.ops.assignment_terms import assignment_terms
from pyg_seqrec.ops.graph_products import DenseGraphs, Graphs, PoolableGraphs

PositionForm = Literal["printed", "scale_free"]


class PooledInterests(NamedTuple):
    x: Tensor
    importance: Tensor
    assignment: Tensor
    link_loss: Tensor
    entropy_loss: Tensor
    position_loss: Tensor


class InterestPooling(torch.nn.Module):
    r"""Pools nodes into ordered clusters, as in SURGE (Chang et al., SIGIR 2021).

    `S_i = softmax(W_p Agg_j(A_ij x_j))` gives the features `Sᵀ x` and the importance `Sᵀ γ`.
    The regularisers are computed for each graph and candidate on real nodes, then averaged:

        link_loss      L_M = ‖A − S Sᵀ‖_F, with `A` a constant
        entropy_loss   L_A = mean_i H(S_i)
        position_loss  L_P = ‖[1 … n] S − [1 … m]‖₂

    Args:
        channels: the size of a node's features.
        num_clusters: `m`.
        aggr: `"mean"` or `"sum"`.
        position_form: `"printed"` is the `L_P` above, which sums positions and so grows with `n`.
            `"scale_free"` compares each cluster's mean of `(i − ½) / n` with its own `(k − ½) / m`.

    Shapes:
        The candidate dimension `C` is optional. `adj[b, i, j]` weighs the edge `j → i`.

        - input: `x [B, n, C, channels]`, `adj [B, n, n]`, `importance [B, n, C]`, `mask [B, n]`
        - output: `x [B, m, C, channels]`, `importance [B, m, C]`, `assignment [B, n, C, m]`, and
          three scalars
    """

    def __init__(
        self,
        channels: int,
        num_clusters: int,
        aggr: Literal["mean", "sum"] = "mean",
        position_form: PositionForm = "printed",
    ) -> None:
        super().__init__()
        check_positive(channels=channels, num_clusters=num_clusters)
        if aggr not in ("mean", "sum"):
            raise InputError(f"aggr must be 'mean' or 'sum', got {aggr!r}")
        if position_form not in get_args(PositionForm):
            raise InputError(f"position_form must be 'printed' or 'scale_free': {position_form!r}")
        self.channels, self.num_clusters = channels, num_clusters
        self.aggr, self.position_form = aggr, position_form
        self.lin = torch.nn.Linear(channels, num_clusters, bias=False)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()

    def forward(
        self, x: Tensor, adj: Tensor, importance: Tensor, mask: Tensor | None = None
    ) -> PooledInterests:
        check_shape("x", x, "B", "n", *(["C"] if x.dim() > 3 else []), self.channels)
        check_shape("importance", importance, *x.shape[:-1])
        mask = node_mask(mask, x)
        graphs = DenseGraphs(real_adjacency(adj, mask))
        x, importance = without_padding(x, mask), without_padding(importance, mask)
        one_candidate = x.dim() == 3
        if one_candidate:
            x, importance = x.unsqueeze(2), importance.unsqueeze(2)

        assignment = self.assign(x, graphs, mask)
        pooled = self.pool(assignment, x, importance)[:2]
        is_real = mask.any(1)  # a row of nothing but padding is no graph
        losses = self.losses(assignment, graphs, mask).mean(2) * is_real
        losses = losses.sum(1) / is_real.sum().clamp(min=1)
        outputs = [*pooled, assignment.permute(0, 3, 1, 2)]
        return PooledInterests(*(o.squeeze(2) if one_candidate else o for o in outputs), *losses)

    def assign(self, x: Tensor, graphs: Graphs, mask: Tensor) -> Tensor:
        """`Sᵀ [B, C, m, n]`, zero for padding. In this order the softmax vectorises."""
        logits = self.lin(x)  # before aggregating, since `m` is the smaller width
        logits = graphs.mean(logits) if self.aggr == "mean" else graphs.product(logits)
        return logits.permute(0, 2, 3, 1).softmax(2) * mask[:, None, None]

    def pool(self, assignment: Tensor, x: Tensor, importance: Tensor) -> tuple[Tensor, ...]:
        """`Sᵀ x`, `Sᵀ γ` and the readout `γᵀ x`, for inputs that are zero at padding."""
        gamma = importance.mT.unsqueeze(2).to(x.dtype)
        left = torch.cat([assignment.to(x.dtype), gamma], dim=2)
        features, readout = (left @ x.transpose(1, 2)).transpose(1, 2).split(self.num_clusters, 1)
        return features, (assignment * gamma).sum(3).mT.to(features.dtype), readout[:, 0]

    def losses(self, assignment: Tensor, graphs: PoolableGraphs, mask: Tensor) -> Tensor:
        """`L_M`, `L_A` and `L_P` for each graph and candidate, `[3, B, C]`."""
        with torch.autocast(mask.device.type, enabled=False):
            real = mask.to(torch.promote_types(assignment.dtype, torch.float32))
            sizes = real.sum(1, keepdim=True).clamp(min=1)
            s = assignment.to(real.dtype)
            norms, linked = graphs.link_terms(s.detach())
            positions = torch.stack([real.cumsum(1), real], dim=2)
            overlap, logs, moments = assignment_terms(s, linked, positions)
            # ‖A − SSᵀ‖² = ‖A‖² − 2 tr(SᵀAS) + ‖SᵀS‖², with no n × n matrix.
            link = _root(norms.unsqueeze(1) + overlap)
            position = _root(self._position_errors(moments, sizes).square().sum(2))
            return torch.stack([link, -logs / sizes, position])

    def _position_errors(self, moments: Tensor, sizes: Tensor) -> Tensor:
        """From each cluster's sum of positions and its mass, `[B, C, m, 2]`."""
        sums, masses = moments.unbind(3)
        ranks = torch.arange(1, self.num_clusters + 1, dtype=sums.dtype, device=sums.device)
        if self.position_form == "printed":
            return sums - ranks
        means = (sums / masses.clamp(min=1e-6) - 0.5) / sizes.unsqueeze(2)
        return means - (ranks - 0.5) / self.num_clusters

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, num_clusters={self.num_clusters})"


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).sqrt()  # the gradient of a root is infinite at 0
