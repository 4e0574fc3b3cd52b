import pickle

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj, to_dense_batch

from benchmarks import plain_surge
from pyg_seqrec import InputError
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.nn import MetricGraph
from pyg_seqrec.ops import similar_pairs


def batch_of(*sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def matrix(edge_index, size):
    return to_dense_adj(edge_index, max_num_nodes=size)[0]


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 1])
@pytest.mark.parametrize("block", [2**17, 200], ids=["padded", "row blocks"])
def test_edges_and_gradients_match_the_plain_form(epsilon, block, monkeypatch):
    monkeypatch.setattr(similar_pairs, "BLOCK", block)
    layer, batch = MetricGraph(6, 3, epsilon).double(), batch_of(5, 1, 9, 150, 2, 14)
    x = torch.randn(len(batch), 6, dtype=torch.float64, requires_grad=True)
    padded, mask = to_dense_batch(x, batch)
    edge_index, edge_weight = layer(x, batch)
    assert (edge_weight == 1).all()
    assert (batch[edge_index[0]] == batch[edge_index[1]]).all()

    expected = plain_surge.metric_graph(layer, padded, mask)
    probe = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, (x, layer.weight), probe, retain_graph=True)
    for adj in to_dense_adj(edge_index, batch, edge_weight), layer.dense(padded, mask):
        assert torch.equal(adj, expected)
        gradients = torch.autograd.grad(adj, (x, layer.weight), probe, retain_graph=True)
        torch.testing.assert_close(gradients, wanted)


@pytest.mark.parametrize(
    ("size", "epsilon", "count"), [(10, 0.3, 30), (10, 0.28, 28), (10, 0.31, 32), (5, 0.01, 5)]
)
def test_the_count_is_rounded_up_to_whole_pairs_and_keeps_self_loops(size, epsilon, count):
    edge_index, _ = MetricGraph(8, epsilon=epsilon)(torch.randn(size, 8))
    assert edge_index.size(1) == count
    assert matrix(edge_index, size).trace() == size


@pytest.mark.parametrize("size", [30, 700])
def test_a_graph_with_ties_is_symmetric_and_free_of_order_and_batch(size):
    layer, order = MetricGraph(8, 2, 0.2), torch.randperm(size)
    x = torch.randn(size // 3, 8)[torch.randint(size // 3, (size,))]
    edge_index, _ = layer(x)
    adj = matrix(edge_index, size)
    assert torch.equal(adj, adj.T)
    assert adj[(x[:, None] == x).all(2)].all()
    assert torch.equal(matrix(layer(x[order])[0], size), adj[order][:, order])
    beside, _ = layer(torch.cat([x, torch.randn(41, 8)]), batch_of(size, 41))
    assert torch.equal(beside[:, beside[1] < size], edge_index)


def test_equal_nodes_are_all_linked_and_zero_vectors_have_finite_gradients():
    layer = MetricGraph(4, epsilon=0.1)
    assert layer(torch.ones(6, 4) * torch.rand(6, 1))[0].size(1) == 36
    x = torch.cat([torch.zeros(2, 4), torch.randn(3, 4)]).requires_grad_()
    edge_index, edge_weight = layer(x)
    edge_weight.sum().backward()
    assert matrix(edge_index, 5).trace() == 5
    assert x.grad.abs().max() < 1e3


def test_the_weights_learn_to_ignore_noise():
    kind = torch.arange(40) % 2
    x = torch.cat([torch.eye(2)[kind], torch.randn(40, 6)], dim=1)
    layer = MetricGraph(8, epsilon=0.3)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    mistakes = []
    for _ in range(40):
        (source, target), weight = layer(x)
        wrong = (kind[source] != kind[target]).float()
        mistakes.append(wrong.mean())
        optimizer.zero_grad()
        (weight * (wrong - 0.5)).mean().backward()
        optimizer.step()
    assert mistakes[0] > 0.1
    assert mistakes[-1] == 0


def test_autocast_and_pickling_change_no_edge():
    layer, x = MetricGraph(8, 2), torch.randn(60, 8)
    with torch.autocast("cpu"):
        lowered = layer(x)
    torch.testing.assert_close(lowered, layer(x))
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x))


def test_session_graphs_become_a_batch_with_a_node_for_each_event():
    sessions = next(iter(SequenceLoader(SequenceDataset([[3, 1, 3, 7], [2, 5]]), 4)))
    layer, table = MetricGraph(4), torch.randn(8, 4)
    learned = layer.to_batch(sessions, table[sessions.x])
    assert isinstance(learned, Batch)
    assert learned.y.tolist() == [1, 3, 7, 5]
    assert learned.edge_weight.requires_grad
    for graph, events in zip(learned.to_data_list(), [[3], [3, 1], [3, 1, 3], [2]], strict=True):
        assert torch.equal(graph.x, table[events])
        assert torch.equal(graph.edge_index, layer(table[events])[0])
    assert layer.to_batch(Data(x=table)).num_nodes == 8


def test_empty_graphs_have_no_edges():
    layer = MetricGraph(4, epsilon=1)
    for batch in None, torch.zeros(0, dtype=torch.long):
        assert layer(torch.zeros(0, 4), batch)[0].shape == (2, 0)
    assert layer(torch.randn(2, 4), torch.tensor([1, 3]))[0].tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MetricGraph(4, epsilon=0), "epsilon"),
        (lambda: MetricGraph(4, epsilon=1.1), "epsilon"),
        (lambda: MetricGraph(4, heads=0), "heads"),
        (lambda: MetricGraph(4)(torch.ones(3, 5)), r"\[N, 4\]"),
        (lambda: MetricGraph(4)(torch.ones(3, 4), torch.tensor([0, 1])), r"batch .* \[3\]"),
        (lambda: MetricGraph(4)(torch.ones(3, 4), torch.tensor([0, 1, 0])), "sorted"),
        (lambda: MetricGraph(1).dense(torch.ones(1, 2, 1), torch.tensor([[False, True]])), "after"),
        (lambda: MetricGraph(1, epsilon=1e-6)(torch.ones(100_001, 1)), "100,000 nodes"),
        (lambda: MetricGraph(1)(torch.ones(30_000, 1)), "200,000,000 edges"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
