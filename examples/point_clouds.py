"""SURGE's layers on point clouds: learn a graph, fuse over it, pool it, and count the blobs."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj, to_dense_batch

from pyg_seqrec.nn import ClusterAwareConv, InterestPooling, MetricGraph


def cloud():
    """20 to 30 points in one, two or three blobs on a circle."""
    blobs, points = int(torch.randint(1, 4, ())), int(torch.randint(20, 31, ()))
    angle = 2 * torch.pi * (torch.rand(()) + torch.arange(points) % blobs / blobs)
    x = torch.stack([angle.cos(), angle.sin()], dim=1) + 0.1 * torch.randn(points, 2)
    return Data(x=x, y=torch.tensor([blobs - 1]))


class BlobCounter(torch.nn.Module):
    def __init__(self, channels=16, clusters=4):
        super().__init__()
        self.embed = torch.nn.Linear(2, channels)
        self.graph = MetricGraph(channels, epsilon=0.4)
        self.query = torch.nn.Parameter(torch.randn(1, 1, channels))  # in place of a candidate
        self.conv = ClusterAwareConv(channels)
        self.pool = InterestPooling(channels, clusters)
        self.classify = torch.nn.Linear(channels, 3)

    def forward(self, data):
        x, query = self.embed(data.x), self.query.expand(data.num_graphs, -1, -1)
        edge_index, edge_weight = self.graph(x, data.batch)
        x, importance = self.conv(x, edge_index, query, data.batch, edge_weight)
        x, mask = to_dense_batch(x.squeeze(1), data.batch)
        importance, _ = to_dense_batch(importance.squeeze(1), data.batch)
        adj = to_dense_adj(edge_index, data.batch, edge_weight)
        pooled = self.pool(x, adj, importance, mask)
        summary = pooled.x.amax(1) / mask.sum(1, keepdim=True)
        return self.classify(summary), pooled.link_loss + pooled.entropy_loss


torch.manual_seed(0)
model = BlobCounter()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(100):
    batch = Batch.from_data_list([cloud() for _ in range(16)])
    logits, regulariser = model(batch)
    optimizer.zero_grad()
    (F.cross_entropy(logits, batch.y) + 1e-3 * regulariser).backward()
    optimizer.step()

test = Batch.from_data_list([cloud() for _ in range(200)])
accuracy = (model(test)[0].argmax(1) == test.y).float().mean().item()
print(f"accuracy {accuracy:.2f}; guessing gives 0.33")
