"""TAGNN."""

from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from pyg_seqrec.models.session_model import SessionModel
from pyg_seqrec.nn import TargetAttention
from pyg_seqrec.ops.events import Events
from pyg_seqrec.ops.target_scores import Queries


class TAGNN(SessionModel):
    r"""TAGNN (Yu et al., 2020): `score(t) = e_tᵀ W3 [s_target(t) ‖ s_local ‖ s_global]`.

    Args:
        num_items: the size of the catalogue.
        hidden_channels: the size of an item vector.
        preset: `"tuned"` or `"paper"`.
        attributes, features: see `ItemEmbedding`.
        **settings: changes to the preset's `SessionSettings`.
    """

    head: TargetAttention

    def _make_head(self) -> TargetAttention:
        settings = self.settings
        return TargetAttention(
            settings.hidden_channels,
            value_length=settings.logit_scale,
            key_scale=settings.key_scale,
        )

    def _queries(self, nodes: Tensor, context: Tensor, events: Events, shift: OptTensor) -> Queries:
        return self.head.of_events(nodes, context, events, shift)

    def _attention(self, nodes: Tensor, events: Events, items: Tensor) -> Tensor:
        keys = self.head.lin_key(nodes[events.node]) * self.head.key_scale
        return softmax((keys * self.embedding(items)[events.graph]).sum(1), events.graph)
