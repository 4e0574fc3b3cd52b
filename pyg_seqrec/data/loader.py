"""PyG batches of session graphs, built without a `Data` for each graph."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.data.dataset import SequenceDataset
from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.batches import Shard
from pyg_seqrec.ops.session_graphs import SessionGraphs, session_graphs
from pyg_seqrec.sequences import Ints, Sequences, offsets_of

_EXAMPLES_PER_TRANSFER = 1 << 16
_BatchOfData = type(Batch())  # PyG derives this class again, slowly, in each call of `Batch`


def session_batch(sessions: Sequences, labels: Ints | None = None) -> Batch:
    """The `Batch` that PyG would collate from the `SessionGraph` of each session."""
    return _batch(session_graphs(sessions), None if labels is None else torch.from_numpy(labels))


def _batch(graphs: SessionGraphs, labels: Tensor | None) -> Batch:
    values = {"x": graphs.x, "edge_index": graphs.edge_index, "event_index": graphs.event_index}
    slices = {"x": graphs.node_ptr, "edge_index": graphs.edge_ptr, "event_index": graphs.event_ptr}
    if labels is not None:
        values["y"], slices["y"] = labels, torch.arange(len(labels) + 1)
    batch = type.__call__(_BatchOfData, **values, batch=graphs.batch, ptr=graphs.node_ptr.clone())
    # `to_data_list()` and indexing read these tables.
    shift = graphs.node_ptr[:-1]
    no_shift = torch.zeros_like(shift)
    batch._num_graphs, batch._slice_dict = len(shift), slices
    batch._inc_dict = {key: shift if "index" in key else no_shift for key in slices}
    return batch


class SequenceLoader:
    """Yields the batches of PyG's `DataLoader`, each built in one vectorised pass.

    Args:
        dataset: a `SequenceDataset`, or a slice of one. If it has a `transform`, its graphs are
            transformed and collated one by one, at PyG's own speed.
        batch_size: graphs in a batch.
        shuffle: draw a new order for each pass.
        drop_last: leave out a last batch that is not full.
        generator: the source of the order; torch's global one by default.
        device: where the graphs are built. An accelerator builds many batches in one pass.
        shard: `(rank, count)`: yield one of `count` processes' part of each batch. They must
            draw the same order.
    """

    def __init__(
        self,
        dataset: SequenceDataset,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        device: torch.device | str = "cpu",
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        if not 0 <= shard[0] < shard[1]:
            raise InputError(f"shard must be a rank and a larger count, got {shard}")
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.generator = generator
        self.device = torch.device(device)
        self.shard = shard

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def batches(self, skip: int = 0) -> Iterator[Batch]:
        """One pass, less its first `skip` batches."""
        indices, size = self.dataset.indices(), self.batch_size
        if isinstance(indices, range):
            rows = np.arange(indices.start, indices.stop, indices.step)
        else:
            rows = np.asarray(indices)
        if self.shuffle:
            rows = rows[torch.randperm(len(rows), generator=self.generator).numpy()]
        on_device = self.device.type != "cpu"
        group = max(_EXAMPLES_PER_TRANSFER // size, 1) if on_device else 1
        for first in range(skip, len(self), group):
            steps = rows[first * size : min(first + group, len(self)) * size]
            yield from self._build(steps, self.device if on_device else None)

    def _build(self, rows: Ints, device: torch.device | None) -> Iterator[Batch]:
        """This process's part of each step in `rows`, all built in one pass."""
        dataset, (rank, count), size = self.dataset, self.shard, self.batch_size
        labels = torch.from_numpy(dataset.labels(rows)).to(self.device).split(size)
        shards = [Shard.of_step(step, rank, count) for step in labels]
        parts = [rows[n * size + shard.first :][: shard.size] for n, shard in enumerate(shards)]
        batches: Iterator[Batch]
        if dataset.transform is None:
            graphs = session_graphs(dataset.examples(np.concatenate(parts))[0], device)
            pieces = graphs.split(offsets_of(np.array([shard.size for shard in shards])))
            batches = map(_batch, pieces, (shard.own(shard.labels) for shard in shards))
        else:
            lists = ([dataset.transform(dataset.get(row)) for row in part] for part in parts)
            batches = (Batch.from_data_list(each).to(self.device) for each in lists)
        for batch, shard in zip(batches, shards, strict=True):
            yield batch if count == 1 else shard.attached_to(batch)
