"""PyG transforms."""

import numpy as np
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.session_graphs import session_graphs
from pyg_seqrec.sequences import Sequences


class SessionGraph(BaseTransform):
    """Turns `Data(x=item ids in order)` into the session graph of SR-GNN and TAGNN.

    A node stands for each distinct item and an edge for each distinct pair of consecutive
    events; `a → a` is a self-loop. Other attributes, such as `y`, are kept as they are.

    Shapes:
        - input: `x [events]` or `[events, 1]`, integers
        - output: `x [nodes]` (or `[nodes, 1]`), `edge_index [2, edges]`, and
          `event_index [events]`, the node of each event
    """

    def forward(self, data: Data) -> Data:
        if "event_index" in data:
            return data
        if isinstance(data, Batch):
            raise InputError("SessionGraph takes one session: apply it before batching")
        x = data.x
        if x is None or x.is_floating_point() or x.dim() == 0 or x.numel() != len(x):
            raise InputError("SessionGraph needs `x` to hold one integer item id for each event")
        items = x.reshape(-1).long().cpu().numpy()
        graph = session_graphs(Sequences(items, np.array([0, len(items)])))
        data.x = graph.x.to(x.device).view(-1, *x.shape[1:])
        data.edge_index = graph.edge_index.to(x.device)
        data.event_index = graph.event_index.to(x.device)
        if "num_nodes" in data:
            data.num_nodes = len(graph.x)
        return data
