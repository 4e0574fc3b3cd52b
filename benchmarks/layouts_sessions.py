"""`SessionGGNNConv` on each adjacency type, against the same layer on padded dense adjacency."""

from itertools import islice

import torch
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import to_dense_adj, to_dense_batch

from benchmarks.layouts_timing import Work
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.nn import SessionGGNNConv
from pyg_seqrec.ops.adjacency import to_adj_t

CHANNELS, MAX_EVENTS = 100, 20
LAYOUTS = ("dense", "edges", "csr", "torch_sparse", "scatter")
"""`scatter` is `edges` with `fuse = False`: PyG's `propagate` and torch's `GRUCell`."""


class DenseGGNN(torch.nn.Module):
    """The authors' form. Padding and normalising the adjacency are done for it, and not timed."""

    def __init__(self, conv):
        super().__init__()
        self.lin_in, self.lin_out, self.bias, self.gru = (
            conv.lin_in,
            conv.lin_out,
            conv.bias,
            conv.gru,
        )

    def forward(self, x, incoming, outgoing):
        a = torch.cat([incoming @ self.lin_in(x), outgoing @ self.lin_out(x)], dim=2) + self.bias
        return self.gru(a.flatten(0, 1), x.flatten(0, 1))


def session_work(layout, batch, x):
    torch.manual_seed(0)
    layer, graph, real = SessionGGNNConv(CHANNELS).to(x.device), [batch.edge_index], slice(None)
    layer.fuse = layout != "scatter"
    if layout == "dense":
        x, mask = to_dense_batch(x, batch.batch)
        adj = to_dense_adj(batch.edge_index, batch.batch)
        graph = [(a / a.sum(2, keepdim=True).clamp(min=1)).contiguous() for a in (adj.mT, adj)]
        layer, real = DenseGGNN(layer), mask.flatten()
    elif layout in ("csr", "torch_sparse"):
        graph = [to_adj_t(batch.edge_index, None, len(x), layout)]
    x = x.clone().requires_grad_()

    def run():
        return layer(x, *graph)

    def comparable(out):
        return [out[real], x.grad.view(-1, CHANNELS)[real]]

    return Work(run, run, [x, *layer.parameters()], comparable)


def measure(batch_sizes, sessions, timer):
    """A row for each batch size and layout; for small sizes, the mean over several batches."""
    dataset = SequenceDataset(sessions, MAX_EVENTS)
    layouts = [name for name in LAYOUTS if name != "torch_sparse" or WITH_TORCH_SPARSE]
    for size in batch_sizes:
        if size > len(dataset):
            raise SystemExit(f"the sessions give {len(dataset):,} examples, not {size:,}")
        order = torch.Generator().manual_seed(0)
        loader = SequenceLoader(dataset, size, shuffle=True, drop_last=True, generator=order)
        batches, results = list(islice(loader, max(8 // size, 1))), []
        for batch in batches:
            batch = batch.to(timer.device)
            x = torch.randn(batch.num_nodes, CHANNELS, device=timer.device)
            results.append(timer.compare({name: session_work(name, batch, x) for name in layouts}))
        for name in layouts:
            columns = {key: [rows[name][key] for rows in results] for key in results[0][name]}
            means = {key: sum(values) / len(values) for key, values in columns.items()}
            yield {"stage": "sessions", "histories": size, "layout": name, **means}
