"""SR-GNN."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear
from torch_geometric.typing import OptTensor

from pyg_seqrec.models.session_model import SessionModel
from pyg_seqrec.ops.events import Events
from pyg_seqrec.ops.target_scores import Queries


class SRGNN(SessionModel):
    r"""SR-GNN (Wu et al., 2019): `score(t) = e_tᵀ W3 [s_local ‖ s_global]`.

    Args:
        num_items: the size of the catalogue.
        hidden_channels: the size of an item vector.
        preset: `"tuned"` or `"paper"`.
        attributes, features: see `ItemEmbedding`.
        **settings: changes to the preset's `SessionSettings`.
    """

    def _make_head(self) -> Linear:
        channels = self.settings.hidden_channels
        return Linear(2 * channels, channels, bias=False)

    def _queries(self, nodes: Tensor, context: Tensor, events: Events, shift: OptTensor) -> Queries:
        session = self.head(context).to(nodes.dtype) + (0 if shift is None else shift)
        if self.settings.logit_scale is not None:
            session = F.normalize(session, dim=1) * self.settings.logit_scale
        return Queries.of_vectors(session)

    def _attention(self, nodes: Tensor, events: Events, items: Tensor) -> Tensor:
        _, _, alpha = self.readout.attend(nodes, events)
        return alpha.squeeze(1).abs().clamp(min=torch.finfo(alpha.dtype).tiny)
