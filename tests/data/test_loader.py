import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import AddSelfLoops

from pyg_seqrec import InputError
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from tests.strategies import SESSIONS, sessions


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict())


def assert_same_batches(dataset, size):
    loader = SequenceLoader(dataset, size)
    assert len(loader) == len(DataLoader(dataset, size))
    for ours, theirs in zip(loader, DataLoader(dataset, size), strict=True):
        assert isinstance(ours, Batch)
        assert type(ours) is type(theirs)
        assert ours.num_graphs == theirs.num_graphs
        assert_same(ours, theirs)
        for our_graph, their_graph in zip(ours.to_data_list(), theirs.to_data_list(), strict=True):
            assert_same(our_graph, their_graph)


def examples(loader):
    graphs = [graph for batch in loader for graph in batch.to_data_list()]
    return [(graph.x[graph.event_index].tolist(), graph.y.item()) for graph in graphs]


@given(sessions, st.integers(1, 9), st.none() | st.integers(1, 4))
def test_batches_equal_pygs(lists, size, max_events):
    assert_same_batches(SequenceDataset(lists, max_events=max_events), size)


def test_slices_shuffles_and_transforms_of_a_dataset_are_honoured():
    dataset = SequenceDataset(SESSIONS)
    for view in (dataset[3:20:2], dataset.shuffle(), dataset[torch.tensor([5, 0])]):
        assert_same_batches(view, 4)
    assert_same_batches(SequenceDataset(SESSIONS, transform=AddSelfLoops())[2:], 4)


def test_each_proper_prefix_is_an_example():
    dataset = SequenceDataset([[3, 1, 3, 7], [], [9], [2, 5]], max_events=2)
    assert examples(SequenceLoader(dataset, 3)) == [([3], 1), ([3, 1], 3), ([1, 3], 7), ([2], 5)]
    assert dataset.owners.tolist() == [0, 0, 0, 3]


def test_shuffling_is_seeded_and_keeps_every_example():
    def run(seed):
        generator = torch.Generator().manual_seed(seed)
        return examples(SequenceLoader(SequenceDataset(SESSIONS), 5, True, generator=generator))

    assert run(0) == run(0) != run(1)
    assert sorted(run(0)) == sorted(examples(SequenceLoader(SequenceDataset(SESSIONS), 5)))


def test_drop_last():
    loader = SequenceLoader(SequenceDataset([range(8)]), 3, drop_last=True)
    assert [batch.num_graphs for batch in loader] == [3, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: SequenceDataset([["a", "b"]]),
        lambda: SequenceDataset([[1.5, 2.0]]),
        lambda: SequenceDataset([[1, 2]], max_events=0),
        lambda: SequenceLoader(SequenceDataset([[1, 2]]), 0),
        lambda: list(SequenceLoader(SequenceDataset([[-1, 2]]))),
    ],
)
def test_bad_input(make):
    with pytest.raises(InputError):
        make()
