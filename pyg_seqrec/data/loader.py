"""PyG batches of session graphs, built without a `Data` for each graph."""

from collections.abc import Iterator

import numpy as np
import torch
from torch_geometric.data import Batch

from pyg_seqrec.data.dataset import SequenceDataset
from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.session_graphs import session_graphs
from pyg_seqrec.sequences import Ints, Sequences


def session_batch(sessions: Sequences, labels: Ints | None = None) -> Batch:
    """The `Batch` that PyG would collate from the `SessionGraph` of each session."""
    graphs = session_graphs(sessions)
    values = {"x": graphs.x, "edge_index": graphs.edge_index, "event_index": graphs.event_index}
    slices = {"x": graphs.node_ptr, "edge_index": graphs.edge_ptr, "event_index": sessions.offsets}
    if labels is not None:
        values["y"], slices["y"] = labels, np.arange(len(sessions) + 1)
    values |= {"batch": graphs.batch, "ptr": graphs.node_ptr.copy()}

    batch = Batch(**{key: torch.from_numpy(value) for key, value in values.items()})
    # `to_data_list()` and indexing read these tables.
    shift = torch.from_numpy(graphs.node_ptr[:-1])
    no_shift = torch.zeros_like(shift)
    batch._num_graphs = len(sessions)
    batch._slice_dict = {key: torch.from_numpy(value) for key, value in slices.items()}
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
    """

    def __init__(
        self,
        dataset: SequenceDataset,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.generator = generator

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def batches(self, skip: int = 0) -> Iterator[Batch]:
        """One pass, less its first `skip` batches."""
        dataset, size = self.dataset, self.batch_size
        indices = dataset.indices()
        if isinstance(indices, range):
            rows = np.arange(indices.start, indices.stop, indices.step)
        else:
            rows = np.asarray(indices)
        if self.shuffle:
            rows = rows[torch.randperm(len(rows), generator=self.generator).numpy()]
        for start in range(skip * size, len(self) * size, size):
            chosen = rows[start : start + size]
            if dataset.transform is None:
                yield session_batch(*dataset.examples(chosen))
            else:
                yield Batch.from_data_list([dataset.transform(dataset.get(i)) for i in chosen])
