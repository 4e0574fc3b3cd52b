"""TAGNN's target attention, in a form with no graphs × candidates × channels tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.nn._shapes import check_shape
from pyg_seqrec.ops.events import Events, events_of, pointers
from pyg_seqrec.ops.ranking import ItemFilter, TopK
from pyg_seqrec.ops.target_loss import target_cross_entropy
from pyg_seqrec.ops.target_scores import Queries, score_tiles
from pyg_seqrec.ops.target_top_k import SearchTable, target_top_k


class TargetAttention(torch.nn.Module):
    r"""Scores candidates `e_t` by the target attention of TAGNN (Yu et al., 2020).

    The paper's `e_tᵀ W3 [Σ_i β_it v_i ‖ context]` with `β_·t = softmax_i(e_tᵀ W v_i)` is computed
    exactly as `Σ_i softmax_i(e_t·k_i) (e_t·u_i)`, where `k_i = W v_i` and
    `u_i = W3t v_i + W3c context`. Sums run over events.

    For a whole catalogue, pass `queries(...)` to `loss` or `top_k`, which never hold all scores.

    Args:
        channels: the size of a node vector and of a candidate.
        context_channels: the size of `context`; `2 * channels`, for `[s_local ‖ s_global]`, by
            default. With 0 there is none.
        value_length: if given, each `u_i` is scaled to this length.
        key_scale: multiplies each `k_i`.

    Shapes:
        - input: `x [nodes, channels]`, `candidates [C, channels]` or `[B, C, channels]`,
          `context [B, context_channels]`, `event_index [events]` (by default each node is one
          event), `batch [nodes]`
        - output: scores `[B, C]`
    """

    def __init__(
        self,
        channels: int,
        context_channels: int | None = None,
        value_length: float | None = None,
        key_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.channels, self.value_length, self.key_scale = channels, value_length, key_scale
        width = self.context_channels = (
            2 * channels if context_channels is None else context_channels
        )
        self.lin_key = Linear(channels, channels, bias=False)
        self.lin_value = Linear(channels, channels, bias=False)
        self.lin_context = Linear(width, channels, bias=False) if width else None

    def reset_parameters(self) -> None:
        for linear in self.children():
            reset(linear)

    def forward(
        self,
        x: Tensor,
        candidates: Tensor,
        context: OptTensor = None,
        event_index: OptTensor = None,
        batch: OptTensor = None,
    ) -> Tensor:
        queries = self.queries(x, context, event_index, batch)
        graphs, shape = queries.num_graphs, list(candidates.shape)
        if len(shape) < 2 or shape[:-2] not in ([], [graphs]) or shape[-1] != self.channels:
            raise InputError(
                f"candidates must have shape [C, {self.channels}] or "
                f"[{graphs}, C, {self.channels}], got {shape}"
            )
        return torch.cat(list(score_tiles(queries, candidates)), dim=1)

    def queries(
        self,
        x: Tensor,
        context: OptTensor = None,
        event_index: OptTensor = None,
        batch: OptTensor = None,
    ) -> Queries:
        """The `u_i` and `k_i`, which do not depend on the candidate."""
        events = events_of(x, self.channels, event_index, batch)
        graphs = len(events.last)
        expected = (graphs, self.context_channels) if self.context_channels else None
        if (None if context is None else context.shape) != expected:
            raise InputError(
                f"context must be {f'of shape {list(expected)}' if expected else None}"
            )
        return self.of_events(x, context, events)

    def of_events(
        self, x: Tensor, context: OptTensor, events: Events, shift: OptTensor = None
    ) -> Queries:
        """`shift [B, channels]` is added to each `u_i` of its graph, before the scaling."""
        batch, counts = events.batch, events.counts
        if events.used is not None:  # a node with no event takes no part
            x, batch, counts = x[events.used], batch[events.used], counts[events.used]

        values = self.lin_value(x)
        if self.lin_context is not None:
            shift = self.lin_context(context) + (0 if shift is None else shift)
        if shift is not None:
            values = values + shift.index_select(0, batch)
        if self.value_length is not None:
            values = F.normalize(values.to(x.dtype), dim=1) * self.value_length
        keys = F.linear(x, self.lin_key.weight * self.key_scale)
        ptr = pointers(batch, len(events.last))
        return Queries(values, keys, counts.to(x.dtype).log(), batch, ptr)

    @staticmethod
    def loss(queries: Queries, candidates: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of `labels [B]`, which are rows of `candidates [C, channels]`."""
        check_shape("candidates", candidates, "C", queries.values.size(1))
        if (
            labels.shape != (queries.num_graphs,)
            or ((labels < 0) | (labels >= len(candidates))).any()
        ):
            raise InputError(f"each graph needs one label from 0 to {len(candidates) - 1}")
        return target_cross_entropy(queries, candidates, labels)

    @staticmethod
    def top_k(queries: Queries, candidates: Tensor, k: int) -> TopK:
        """The scores and rows `[B, k]` of the best of `candidates [C, channels]`, exactly."""
        check_shape("candidates", candidates, "C", queries.values.size(1))
        if k < 1 or not len(candidates):
            raise InputError(f"k and the candidates must be at least 1: {k}, {len(candidates)}")
        return target_top_k(queries, SearchTable(candidates), min(k, len(candidates)), ItemFilter())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels})"
