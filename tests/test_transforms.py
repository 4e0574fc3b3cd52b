from itertools import pairwise

import pytest
import torch
from hypothesis import given
from torch_geometric.data import Batch, Data

from pyg_seqrec import InputError
from pyg_seqrec.transforms import SessionGraph
from tests.strategies import sessions


@given(sessions)
def test_a_node_for_each_item_and_an_edge_for_each_transition(lists):
    events = lists[0]
    graph = SessionGraph()(Data(x=torch.tensor(events), y=torch.tensor([3])))
    assert graph.x.tolist() == sorted(set(events))
    assert graph.x[graph.event_index].tolist() == events
    assert list(map(tuple, graph.x[graph.edge_index].T.tolist())) == sorted(set(pairwise(events)))
    assert graph.y.tolist() == [3]
    assert graph.validate()


def test_a_column_of_ids_stays_a_column_and_the_input_is_untouched():
    data = Data(x=torch.tensor([[7], [2], [7]]))
    assert SessionGraph()(data).x.tolist() == [[2], [7]]
    assert data.x.tolist() == [[7], [2], [7]]


def test_applying_it_twice_changes_nothing():
    once = SessionGraph()(Data(x=torch.tensor([7, 2, 7])))
    assert SessionGraph()(once).event_index.tolist() == [1, 0, 1]


def test_a_batch_is_refused_as_its_sessions_would_join():
    with pytest.raises(InputError, match="before batching"):
        SessionGraph()(Batch.from_data_list([Data(x=torch.tensor([1, 2]))] * 2))


def test_no_events_make_an_empty_graph():
    graph = SessionGraph()(Data(x=torch.empty(0, dtype=torch.long)))
    assert (graph.num_nodes, graph.num_edges) == (0, 0)


@pytest.mark.parametrize("x", [None, torch.ones(3), torch.ones(3, 2).long(), torch.tensor([1, -1])])
def test_refuses_what_is_not_item_ids(x):
    with pytest.raises(InputError, match="item id"):
        SessionGraph()(Data(x=x))
