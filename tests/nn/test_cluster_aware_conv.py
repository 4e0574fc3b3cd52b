import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import Sequential
from torch_geometric.utils import to_dense_adj, to_dense_batch

from benchmarks import plain_surge
from pyg_seqrec import InputError
from pyg_seqrec.nn import ClusterAwareConv, DenseClusterAwareConv, MetricGraph
from pyg_seqrec.ops.adjacency import to_adj_t

SPARSE = ["coo", "csr", "torch_sparse"]


def inputs(dtype=torch.float64):
    """Directed, weighted graphs of 9, 1 and 4 nodes. No edge enters the first node."""
    batch = torch.tensor([0] * 9 + [1] + [2] * 4)
    linked = (torch.rand(14, 14) < 0.4) & (batch[:, None] == batch)
    linked[:, 0] = False
    edge_index = linked.nonzero().T.contiguous()
    floats = torch.randn(14, 5), torch.randn(3, 4, 5), torch.rand(edge_index.size(1)) + 0.1
    x, query, weight = (tensor.to(dtype).requires_grad_() for tensor in floats)
    return x, edge_index, query, batch, weight


def steepen(conv, factor):
    conv.attention.query_score.out.weight.data *= factor
    return conv


def padded(x, edge_index, batch, weight):
    h, mask = to_dense_batch(x, batch)
    return h, to_dense_adj(edge_index, batch, weight).mT, mask


def plain(conv, x, edge_index, query, batch, weight, printed=False):
    h, adj, mask = padded(x, edge_index, batch, weight)
    each = [
        plain_surge.fusion(conv.attention, h, adj, t, mask, 0, printed) for t in query.unbind(1)
    ]
    return tuple(torch.stack(parts, dim=2)[mask] for parts in zip(*each, strict=True))


def run(layout, conv, x, edge_index, query, batch, weight):
    if layout == "dense":
        h, adj, mask = padded(x, edge_index, batch, weight)
        return tuple(out[mask] for out in conv(h, adj, query, mask))
    if layout == "torch_sparse":
        pytest.importorskip("torch_sparse")
    if layout in SPARSE:
        return conv(x, to_adj_t(edge_index, weight, len(x), layout), query, batch)
    if layout == "EdgeIndex":
        edge_index = EdgeIndex(edge_index, sparse_size=(len(x), len(x)), sort_order="row")
    return conv(x, edge_index, query, batch, weight)


@pytest.mark.parametrize("layout", ["edges", "EdgeIndex", *SPARSE, "dense"])
@pytest.mark.parametrize("factor", [1, 1e5], ids=["one shift", "very large logits"])
def test_every_layout_matches_the_plain_form(layout, factor):
    kind = DenseClusterAwareConv if layout == "dense" else ClusterAwareConv
    conv, arguments = steepen(kind(5, heads=2).double(), factor), inputs()
    leaves = [*arguments[::2], *conv.parameters()]
    out, expected = run(layout, conv, *arguments), plain(conv, *arguments)
    torch.testing.assert_close(out, expected)
    probes = [torch.randn_like(part) for part in expected]
    gradients = torch.autograd.grad(out, leaves, probes)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, probes))
    assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("factor", [100, 300, 1000, 1e8])
def test_float32_stays_right_where_one_shift_would_underflow(factor):
    conv, arguments = steepen(ClusterAwareConv(5), factor), inputs(torch.float32)
    out = conv(*arguments)
    torch.testing.assert_close(out, plain(conv, *arguments), atol=1e-3, rtol=1e-3)
    assert torch.autograd.grad(out[0].sum(), arguments[0])[0].isfinite().all()


def test_the_printed_cluster_score_cancels_and_ours_does_not():
    ours, arguments = ClusterAwareConv(5).double(), inputs()
    unaware = ClusterAwareConv(5, cluster_aware=False).double()
    unaware.load_state_dict(ours.state_dict(), strict=False)
    printed = plain(ours, *arguments, printed=True)
    torch.testing.assert_close(unaware(*arguments), printed)
    assert not torch.allclose(ours(*arguments)[0], printed[0], atol=1e-3)


def test_without_the_query_score_features_ignore_the_query():
    conv, arguments = ClusterAwareConv(5, query_aware=False).double(), inputs()
    out = conv(*arguments)
    torch.testing.assert_close(out, plain(conv, *arguments))
    torch.testing.assert_close(out[0][:, 0], out[0][:, 1])


def test_the_dense_layer_takes_the_same_weights_and_ignores_padding():
    sparse, dense = ClusterAwareConv(5, 2).double(), DenseClusterAwareConv(5, 2).double()
    dense.load_state_dict(sparse.state_dict())
    x, edge_index, query, batch, weight = inputs()
    h, adj, mask = padded(x, edge_index, batch, weight)
    h = h.masked_fill(~mask[..., None], torch.nan)
    adj = adj.masked_fill(~(mask[:, None] & mask[..., None]), 7)
    expected = sparse(x, edge_index, query, batch, weight)
    for out, wanted in zip(dense(h, adj, query, mask), expected, strict=True):
        torch.testing.assert_close(out, to_dense_batch(wanted, batch)[0])


def test_node_order_batching_and_flow_change_nothing():
    conv = ClusterAwareConv(5).double()
    x, edge_index, query, batch, weight = inputs()
    out, importance = conv(x, edge_index, query, batch, weight)
    order = torch.randperm(len(x))
    shuffled = conv(x[order], order.argsort()[edge_index], query, batch[order], weight)
    torch.testing.assert_close(shuffled, (out[order], importance[order]))
    first = edge_index[0] < 9
    alone = conv(x[:9], edge_index[:, first], query[:1], edge_weight=weight[first])
    torch.testing.assert_close(alone, (out[:9], importance[:9]))

    backwards = ClusterAwareConv(5, flow="target_to_source").double()
    backwards.load_state_dict(conv.state_dict())
    for factor in 1, 1e5:
        flipped = steepen(backwards, factor)(x, edge_index.flip(0), query, batch, weight)
        expected = steepen(conv, factor)(x, edge_index, query, batch, weight)
        torch.testing.assert_close(flipped, expected)


@pytest.mark.parametrize("factor", [1, 1e5])
def test_a_masked_edge_is_as_good_as_absent(factor):
    conv = steepen(ClusterAwareConv(5).double(), factor)
    x, edge_index, query, batch, _ = inputs()
    kept = torch.arange(edge_index.size(1)) % 3 > 0
    set_masks(conv, kept.double(), edge_index, apply_sigmoid=False)
    masked = conv(x, edge_index, query, batch)
    clear_masks(conv)
    torch.testing.assert_close(masked, conv(x, edge_index[:, kept], query, batch))


def test_explainer_learns_an_edge_mask():
    layers = [
        (ClusterAwareConv(5), "x, edge_index, query, batch -> x, _"),
        (torch.nn.Flatten(), "x -> x"),
    ]
    model = Sequential("x, edge_index, query, batch", layers)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    x, edge_index, query, batch, _ = (tensor.detach() for tensor in inputs(torch.float32))
    mask = explainer(x, edge_index, query=query, batch=batch, index=12).edge_mask
    assert mask[batch[edge_index[0]] == 2].any()
    assert not mask[batch[edge_index[0]] == 0].any()


def test_sequential_chains_a_learned_graph_into_the_convolution():
    metric, conv = MetricGraph(5), ClusterAwareConv(5)
    layers = [(metric, "x, batch -> edges, w"), (conv, "x, edges, query, batch, w -> x, gamma")]
    x, _, query, batch, _ = inputs(torch.float32)
    out = Sequential("x, query, batch", layers)(x, query, batch)
    edge_index, weight = metric(x, batch)
    torch.testing.assert_close(out, conv(x, edge_index, query, batch, weight))
    out[0].sum().backward()
    assert metric.weight.grad.any()


def test_it_compiles_without_a_graph_break():
    conv, arguments = ClusterAwareConv(5, 2), inputs(torch.float32)
    compiled = torch.compile(conv, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), conv(*arguments))


@pytest.mark.parametrize("layout", ["edges", "csr", "dense"])
def test_autocast_pickling_and_reset(layout):
    conv = (DenseClusterAwareConv if layout == "dense" else ClusterAwareConv)(5)
    arguments = inputs(torch.float32)
    expected = run(layout, conv, *arguments)
    with torch.autocast("cpu"):
        lowered = run(layout, conv, *arguments)
    torch.testing.assert_close(lowered, expected, atol=0.05, rtol=0.05, check_dtype=False)
    assert torch.autograd.grad(lowered[0].sum(), arguments[-1])[0].any()
    copy = pickle.loads(pickle.dumps(conv))
    torch.testing.assert_close(run(layout, copy, *arguments), expected)
    copy.reset_parameters()
    assert not any(map(torch.equal, copy.parameters(), conv.parameters()))


@pytest.mark.parametrize("nodes", [0, 3])
def test_with_no_edges_each_node_keeps_its_own_features(nodes):
    x, no_edges = torch.rand(nodes, 5), torch.zeros(2, 0, dtype=torch.long)
    for batch in None, torch.zeros(nodes, dtype=torch.long):
        out, importance = ClusterAwareConv(5)(x, no_edges, torch.randn(1, 2, 5), batch)
        torch.testing.assert_close(out, x.unsqueeze(1).expand(-1, 2, -1))
        assert importance.shape == (nodes, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(14, 4)}, r"x .* \[N, 5\]"),
        ({"query": torch.ones(3, 5)}, r"query .* \[B, C, 5\]"),
        ({"batch": None}, r"query .* \[1, C, 5\]"),
        ({"query": torch.ones(2, 4, 5)}, "from 0 to 1"),
        ({"edge_weight": torch.ones(1)}, "edge_weight"),
        ({"edge_index": torch.tensor([[0], [14]]), "edge_weight": None}, "from 0 to 13"),
    ],
)
def test_mistakes_are_named(change, message):
    names = "x", "edge_index", "query", "batch", "edge_weight"
    with pytest.raises(InputError, match=message):
        ClusterAwareConv(5)(**dict(zip(names, inputs(torch.float32), strict=True)) | change)
