"""Unusual but valid inputs of SURGE's layers."""

import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_seqrec import InputError
from pyg_seqrec.nn import (
    AUGRU,
    ClusterAwareConv,
    DenseClusterAwareConv,
    InterestPooling,
    MetricGraph,
)

EDGES = torch.tensor([[0, 1, 2], [1, 0, 0]])


def test_without_concat_both_layers_average_the_heads():
    joined, sparse = ClusterAwareConv(4, 3), ClusterAwareConv(4, 3, concat=False)
    dense = DenseClusterAwareConv(4, 3, concat=False)
    for layer in (sparse, dense):
        layer.load_state_dict(joined.state_dict())
    x, query, adj = torch.randn(3, 4), torch.randn(1, 2, 4), torch.zeros(1, 3, 3)
    adj[0, EDGES[1], EDGES[0]] = 1
    expected = joined(x, EDGES, query)[0].view(3, 2, 3, 4).mean(2)
    torch.testing.assert_close(sparse(x, EDGES, query)[0], expected)
    torch.testing.assert_close(dense(x[None], adj, query)[0][0], expected)


def test_a_tiny_weight_gives_the_gradients_of_a_large_one_and_a_negative_one_is_refused():
    conv, x, query = (
        ClusterAwareConv(4),
        torch.randn(3, 4, requires_grad=True),
        torch.randn(1, 2, 4),
    )
    outputs = [conv(x, EDGES, query, None, torch.tensor([w, 1, 1]))[0] for w in (1e-21, 1.0)]
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in outputs))
    with pytest.raises(InputError, match="negative"):
        conv(x, EDGES, query, None, torch.tensor([-1.0, 1, 1]))


def test_an_int32_batch_gives_the_right_gradients():
    conv, query = ClusterAwareConv(4).double(), torch.randn(2, 2, 4).double()
    x, batch = torch.randn(5, 4).double().requires_grad_(), torch.tensor([0, 0, 0, 1, 1]).int()
    assert torch.autograd.gradcheck(lambda x: conv(x, EDGES, query, batch), x)


def test_large_logits_in_one_dense_graph_leave_anothers_gradient_alone():
    conv, x, query = DenseClusterAwareConv(4), torch.randn(2, 5, 4), torch.randn(2, 2, 4)
    adj = (torch.eye(5) + torch.eye(5).roll(1, 0)).repeat(2, 1, 1).requires_grad_()
    scaled = x * torch.tensor([1, 300])[:, None, None]
    gradients = [torch.autograd.grad(conv(v, adj, query)[0][0].sum(), adj)[0] for v in (x, scaled)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_the_dense_layer_compiles_to_one_graph():
    conv = DenseClusterAwareConv(4)
    inputs = torch.randn(2, 5, 4), torch.rand(2, 5, 5).round(), torch.randn(2, 3, 4)
    compiled = torch.compile(conv, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), conv(*inputs))


def test_a_row_of_padding_does_not_dilute_the_regularisers():
    pool, mask = InterestPooling(4, 2), torch.tensor([[True] * 3, [False] * 3])
    inputs = torch.randn(2, 3, 4), torch.ones(2, 3, 3), torch.rand(2, 3), mask
    torch.testing.assert_close(pool(*inputs)[3:], pool(*(part[:1] for part in inputs))[3:])


def test_a_second_derivative_is_refused_not_wrong():
    x = torch.randn(2, 3, 4, requires_grad=True)
    link_loss = InterestPooling(4, 2)(x, torch.ones(2, 3, 3), torch.rand(2, 3))[3]
    for out in (AUGRU(4, 4)(x, torch.rand(2, 3)).sum(), link_loss):
        with pytest.raises(InputError, match="second derivative"):
            torch.autograd.grad(out, x, create_graph=True)


@pytest.mark.parametrize("layout", ["coo", "csr", *["torch_sparse"] * WITH_TORCH_SPARSE])
def test_a_learned_graph_goes_into_the_convolution_as_a_sparse_adjacency(layout):
    metric, conv = MetricGraph(4, 2, 0.4), ClusterAwareConv(4)
    x, query = torch.randn(7, 4), torch.randn(1, 2, 4)
    edge_index, weight = metric(x)
    outputs = (
        conv(x, metric.adj_t(x, None, layout), query)[0],
        conv(x, edge_index, query, None, weight)[0],
    )
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), metric.weight) for out in outputs))
