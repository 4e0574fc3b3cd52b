"""`SessionGGNNConv` among PyG's layers, on directed graphs that are not sessions.

The task needs both directions: find the nodes with more marked predecessors than successors.
"""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, LayerNorm, Linear, Sequential
from torch_geometric.utils import erdos_renyi_graph, scatter

from pyg_seqrec.nn import SessionGGNNConv


def random_graph(nodes=30):
    source, target = edge_index = erdos_renyi_graph(nodes, 0.06, directed=True)
    marked = (torch.rand(nodes) < 0.5).float()
    before = scatter(marked[source], target, dim_size=nodes)
    after = scatter(marked[target], source, dim_size=nodes)
    return Data(x=marked.unsqueeze(1), edge_index=edge_index, y=(before > after).long())


torch.manual_seed(0)
model = Sequential(
    "x, edge_index",
    [
        (GraphConv(1, 32), "x, edge_index -> x"),
        (SessionGGNNConv(32, num_steps=2), "x, edge_index -> x"),
        LayerNorm(32, mode="node"),
        Linear(32, 2),
    ],
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for batch in DataLoader([random_graph() for _ in range(800)], batch_size=10):
    optimizer.zero_grad()
    F.cross_entropy(model(batch.x, batch.edge_index), batch.y).backward()
    optimizer.step()

(test,) = DataLoader([random_graph() for _ in range(50)], batch_size=50)
accuracy = (model(test.x, test.edge_index).argmax(1) == test.y).float().mean().item()
print(f"accuracy {accuracy:.2f}; always answering no gives {1 - test.y.float().mean():.2f}")
