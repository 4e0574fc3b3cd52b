"""Replays a training step as a CUDA graph, since its kernels are slower to launch than to run."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.ops.batches import Shard, trust

_SIZES_PER_DOUBLING = 8


class Padded:
    """Batches of one number of graphs, at fixed addresses. An unlabelled last graph fills them."""

    def __init__(self, like: Batch, capacity: int) -> None:
        new, graphs = like.event_index.new_zeros, like.num_graphs
        tensors = {name: new(capacity) for name in ("x", "event_index", "batch")}
        self.batch = Batch(**tensors, edge_index=new(2, capacity), y=new(graphs))
        self.batch.ptr, self.batch._num_graphs = new(graphs + 2) + capacity, graphs + 1
        trust(Shard(0, graphs, graphs, self.batch.y).attached_to(self.batch))

    @staticmethod
    def capacity_for(batch: Batch) -> int:
        """Room for its events and one more. A graph has no more nodes or edges than events."""
        events = len(batch.event_index)
        step = max(2 ** events.bit_length() // (2 * _SIZES_PER_DOUBLING), 32)
        return (events // step + 1) * step

    def load(self, batch: Batch) -> Batch:
        padded, spare = self.batch, len(self.batch.x) - 1
        padded.x.copy_(batch.x[:1])  # an item in use, so that no further row is updated
        padded.batch.fill_(batch.num_graphs)
        padded.event_index.fill_(spare)
        padded.edge_index.fill_(spare)
        for name in ("x", "batch", "event_index", "edge_index", "y", "ptr"):
            padded[name][..., : batch[name].size(-1)].copy_(batch[name])
        return padded


@dataclass
class _Recording:
    inputs: Padded
    graph: torch.cuda.CUDAGraph | None = None
    loss: Tensor | None = None


class Replay:
    """Calls `update(batch, learning_rate)`, which must read nothing back from the device."""

    def __init__(self, update: Callable[[Batch, Tensor], Tensor], device: torch.device) -> None:
        self.update, self.rate = update, torch.zeros((), device=device)
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.recordings: dict[tuple[int, int], _Recording] = {}

    def __call__(self, batch: Batch, learning_rate: float) -> Tensor:
        self.rate.fill_(learning_rate)
        size = batch.num_graphs, Padded.capacity_for(batch)
        if (recording := self.recordings.get(size)) is None:
            # A first, plain run loads the kernels, which a recording cannot.
            self.recordings[size] = recording = _Recording(Padded(batch, size[1]))
            return self.update(recording.inputs.load(batch), self.rate)
        padded = recording.inputs.load(batch)
        with torch.cuda.device(self.rate.device):
            if recording.graph is None or recording.loss is None:
                recording.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(recording.graph, self.pool, self.stream, "thread_local"):
                    recording.loss = self.update(padded, self.rate)
            recording.graph.replay()
        return recording.loss.clone()
