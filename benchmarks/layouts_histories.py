"""SURGE's learned graphs in each layout: building them, one product, and the whole model."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

from benchmarks.layouts_timing import Work
from pyg_seqrec.data import session_batch
from pyg_seqrec.models import SURGE
from pyg_seqrec.ops.graph_products import DenseGraphs, EdgeGraphs, SparseGraphs
from pyg_seqrec.ops.layout import best_layout
from pyg_seqrec.sequences import Sequences

LAYOUTS = ("dense", "edges", "csr", "torch_sparse")
STAGES = ("graph", "propagation", "model")
_FAR_BEHIND = 4


class Case(NamedTuple):
    events: int
    histories: int
    candidates: int
    epsilon: float


class Inputs:
    """One case's histories, cut from a stream of events, and weights that all layouts share."""

    def __init__(self, case, stream, device):
        self.case, self.num_items, self.device = case, int(stream.max()) + 1, device
        runs = np.resize(stream, (case.histories, case.events + 1))
        offsets = np.arange(case.histories + 1) * case.events
        histories = Sequences(runs[:, :-1].flatten(), offsets)
        self.batch = session_batch(histories, runs[:, -1].copy()).to(device)
        model = self._surge("dense")
        self.metric = model.network.metric
        self.x = model.embedding(self.batch.x[self.batch.event_index]).detach().requires_grad_()
        self.owners = self.batch.batch[self.batch.event_index]
        self.items = torch.randint(self.num_items, (case.histories, case.candidates), device=device)

    def graph(self, layout):
        def build():
            graphs = self._graphs(layout, *self._learn(layout))
            return graphs.adj if layout == "dense" else graphs.edge_weight

        leaves = [self.x, self.metric.weight]
        return Work(build, build, leaves, lambda weights: [weights.sum(), self.x.grad])

    def propagation(self, layout):
        with torch.no_grad():
            edge_index, weights = self._learn(layout)
        graphs = self._graphs(layout, edge_index, weights.requires_grad_())
        x = self.x.detach().view(self.case.histories, self.case.events, -1)
        x = x.repeat(1, 1, self.case.candidates).requires_grad_()

        def product():
            if layout == "torch_sparse":  # its own kernel, which the model does not use
                return (graphs.adj_t @ x.flatten(0, 1)).view(x.shape)
            return graphs.product(x)

        return Work(product, product, [x, weights], lambda out: [out, x.grad])

    def model(self, layout):
        model = self._surge(layout)
        return Work(
            partial(model.score, self.batch, self.items),
            partial(model.loss, self.batch),
            list(model.parameters()),
            lambda scores: [scores, model.embedding.weight.grad],
        )

    def _surge(self, layout):
        torch.manual_seed(0)
        settings = {"epsilon": self.case.epsilon, "negatives": self.case.candidates - 1}
        return SURGE(self.num_items, preset="paper", layout=layout, **settings).to(self.device)

    def _learn(self, layout):
        if layout == "dense":
            return None, self.metric.dense(self.x.view(self.case.histories, self.case.events, -1))
        return self.metric(self.x, self.owners)

    def _graphs(self, layout, edge_index, weights):
        if layout == "dense":
            return DenseGraphs(weights)
        if layout == "edges":
            return EdgeGraphs(edge_index, weights)
        return SparseGraphs(edge_index, weights, len(self.x), layout)


def estimated_bytes(case, stage, layout):
    """Roughly what a forward and backward pass holds at its peak."""
    settings = SURGE.PRESETS["paper"]
    d, nodes = settings.hidden_channels, case.events * case.histories
    width = {
        "graph": 0,
        "propagation": case.candidates * d,
        "model": case.candidates * (d + settings.clusters) + 2 * d,
    }[stage]
    pairs = nodes * case.events
    edges = case.epsilon * pairs + nodes
    adjacency = {
        "dense": 20 * pairs,
        "edges": (60 + 5 * width) * edges,  # autograd keeps each edge's message
        "csr": 80 * edges,
        "torch_sparse": 120 * edges,
    }
    if layout == "auto":
        layout = best_layout(case.events, case.epsilon, case.candidates)
    return adjacency[layout] + 40 * width * nodes


def measure(cases, stages, layouts, stream, timer, memory_gb, max_seconds):
    """A row for each case, stage and layout. Cases that differ only in ε must come in its order."""
    hopeless = set()
    for case in cases:
        inputs = Inputs(case, stream, timer.device)
        for stage in stages:
            skipped = {}
            for layout in layouts:
                if layout == "torch_sparse" and not WITH_TORCH_SPARSE:
                    skipped[layout] = "not installed"
                elif estimated_bytes(case, stage, layout) > memory_gb * 1e9:
                    skipped[layout] = "would not fit"
                elif (case[:3], stage, layout) in hopeless:
                    skipped[layout] = "too slow"
            make = getattr(inputs, stage)
            rows = timer.compare({name: make(name) for name in layouts if name not in skipped})
            times = {name: row["forward_backward_ms"] for name, row in rows.items()}
            for layout, time in times.items():
                # More edges speed up no layout, but may leave the dense one the best.
                behind = layout != "dense" and time > _FAR_BEHIND * min(times.values())
                if behind or time > 1e3 * max_seconds:
                    hopeless.add((case[:3], stage, layout))
            for layout in layouts:
                result = rows.get(layout) or {"skipped": skipped[layout]}
                yield {"stage": stage, **case._asdict(), "layout": layout, **result}
