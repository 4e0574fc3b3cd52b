import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn import GCNConv, Sequential
from torch_geometric.transforms import AddRemainingSelfLoops, Compose
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from pyg_seqrec import InputError
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.nn import SessionGGNNConv
from pyg_seqrec.ops.adjacency import to_adj_t
from pyg_seqrec.transforms import SessionGraph

needs_sparse = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the extra `sparse`")
KINDS = [
    "edges",
    "int32",
    "EdgeIndex",
    "coo",
    "csr",
    pytest.param("torch_sparse", marks=needs_sparse),
]


def naive(conv, x, edge_index, weight=None):
    """The equations, on a dense matrix with `a[j, i]` the weight of `j → i`."""
    weight = x.new_ones(edge_index.size(1)) if weight is None else weight
    a = x.new_zeros(len(x), len(x)).index_put(tuple(edge_index), weight, accumulate=True)

    def mean(matrix, values):
        total = matrix.sum(1, keepdim=True)
        return matrix @ values / torch.where(total == 0, 1, total)

    gru = conv.gru
    for _ in range(conv.num_steps):
        halves = mean(a.T, x @ conv.lin_in.weight.T), mean(a, x @ conv.lin_out.weight.T)
        given = ((torch.cat(halves, 1) + conv.bias) @ gru.weight_ih.T + gru.bias_ih).chunk(3, 1)
        hidden = (x @ gru.weight_hh.T + gru.bias_hh).chunk(3, 1)
        reset, update = (given[0] + hidden[0]).sigmoid(), (given[1] + hidden[1]).sigmoid()
        x = (1 - update) * (given[2] + reset * hidden[2]).tanh() + update * x
    return x


def random_graph(nodes=12, channels=6):
    """Directed and weighted, with a self-loop, a repeated edge and an isolated last node."""
    edge_index = torch.randint(nodes - 1, (2, nodes))
    edge_index = torch.cat([edge_index, edge_index[:, :1], torch.zeros(2, 1).long()], dim=1)
    return torch.randn(nodes, channels), edge_index, torch.rand(nodes + 2) + 0.1


def given_as(kind, edge_index, weight, nodes):
    if kind == "EdgeIndex":
        edge_index, order = EdgeIndex(edge_index, sparse_size=(nodes, nodes)).sort_by("col")
        return edge_index, None if weight is None else weight[order]
    if kind in ("edges", "int32"):
        return edge_index.int() if kind == "int32" else edge_index, weight
    return to_adj_t(edge_index, weight, nodes, kind), None


def assert_same_with_gradients(out, expected, inputs, tolerance=2e-5):
    direction = torch.randn_like(expected)
    found = out, *torch.autograd.grad(out, inputs, direction)
    wanted = expected, *torch.autograd.grad(expected, inputs, direction)
    for a, b in zip(found, wanted, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * max(b.abs().max().item(), 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", ["none", "fixed", "learned"])
@pytest.mark.parametrize("fuse", [True, False])
def test_every_adjacency_type_gives_the_equations(kind, weights, fuse):
    x, edge_index, weight = random_graph()
    conv = SessionGGNNConv(6, num_steps=2)
    conv.fuse = fuse
    inputs = [x.requires_grad_(), *conv.parameters()]
    if weights == "learned":
        inputs.append(weight.requires_grad_())
    weight = None if weights == "none" else weight
    out = conv(x, *given_as(kind, edge_index, weight, len(x)))
    assert ("GatedStep" in out.grad_fn.name()) == (fuse and weights != "learned")
    assert_same_with_gradients(out, naive(conv, x, edge_index, weight), inputs)


@pytest.mark.parametrize(("nodes", "channels"), [(2, 1), (90, 5), (60, 70), (700, 99)])
def test_both_orders_and_sizes_of_the_fused_products(nodes, channels):
    x, edge_index, weight = random_graph(nodes, channels)
    conv = SessionGGNNConv(channels)
    x = x.T.contiguous().T.requires_grad_()
    out, expected = conv(x, edge_index, weight), naive(conv, x, edge_index, weight)
    assert_same_with_gradients(out, expected, [x, *conv.parameters()])


@pytest.mark.parametrize("kind", KINDS)
def test_float64(kind):
    x, edge_index, weight = random_graph()
    x, weight = x.double().requires_grad_(), weight.double().requires_grad_()
    conv = SessionGGNNConv(6).double()
    out = conv(x, *given_as(kind, edge_index, weight, len(x)))
    assert_same_with_gradients(out, naive(conv, x, edge_index, weight), [x, weight], 1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learned", [False, True])
def test_autocast(kind, learned):
    x, edge_index, weight = random_graph(400, 32)
    conv = SessionGGNNConv(32)
    with torch.autocast("cpu", torch.bfloat16):
        graph = given_as(kind, edge_index, weight.requires_grad_(learned), len(x))
        out = conv(x.requires_grad_(), *graph)
    expected = naive(conv, x, edge_index, weight)
    assert (out - expected).abs().max() > 1e-4  # the products really are in bfloat16
    assert_same_with_gradients(out, expected, [x, *conv.parameters()], 0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nodes", [0, 1, 3])
@pytest.mark.parametrize("learned", [False, True])
def test_graphs_with_no_edges(kind, nodes, learned):
    conv, x, edge_index = SessionGGNNConv(4), torch.randn(nodes, 4), torch.empty(2, 0).long()
    out = conv(x, *given_as(kind, edge_index, torch.empty(0, requires_grad=learned), nodes))
    expected = naive(conv, x, edge_index)
    torch.testing.assert_close(out, expected)
    gradients = [torch.autograd.grad(each.sum(), conv.bias) for each in (out, expected)]
    torch.testing.assert_close(*gradients)


def test_zero_weights_saturated_gates_and_nan():
    x, edge_index, weight = random_graph()
    conv, weight = SessionGGNNConv(6), weight * (edge_index[1] % 2)
    for scale in (1, 1e4):
        expected = naive(conv, x * scale, edge_index, weight)
        out = conv(x * scale, edge_index, weight)
        torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-4)
    x[-1, 0] = torch.nan
    assert conv(x, edge_index).isnan().all(1).tolist() == [False] * 11 + [True]


def test_flow_reverses_the_edges():
    x, edge_index, weight = random_graph()
    conv = SessionGGNNConv(6, flow="target_to_source")
    expected = naive(conv, x, edge_index.flip(0), weight)
    torch.testing.assert_close(conv(x, edge_index, weight), expected)


@pytest.mark.parametrize("fuse", [True, False])
def test_bad_input(fuse):
    x, edge_index, weight = random_graph()
    conv = SessionGGNNConv(6)
    conv.fuse = fuse
    for arguments, message in [
        ((x[:, :5], edge_index), r"shape \[nodes, 6\]"),
        ((x[None], edge_index), r"shape \[nodes, 6\]"),
        ((x.long(), edge_index), "must be floats"),
        ((x, edge_index.T), r"shape \[2, edges\]"),
        ((x, edge_index.float()), "must be int64"),
        ((x, edge_index, weight[:1]), r"edge_weight must have shape \[14\]"),
        ((x, torch.tensor([[0], [12]])), "from 0 to 11"),
        ((x, torch.tensor([[-1], [0]])), "from 0 to 11"),
        ((x, to_adj_t(edge_index, None, 13)), r"shape \[12, 12\]"),
    ]:
        with pytest.raises(InputError, match=message):
            conv(*arguments)
    with pytest.raises(InputError, match="must be positive"):
        SessionGGNNConv(6, num_steps=0)


def test_second_derivatives_need_the_unfused_form():
    x, edge_index, _ = random_graph()
    conv = SessionGGNNConv(6)
    x.requires_grad_()

    def slope(out):
        return torch.autograd.grad(out.sum(), x, create_graph=True)[0]

    with pytest.raises(InputError, match="fuse = False"):
        slope(conv(x, edge_index))
    conv.fuse = False
    assert_same_with_gradients(slope(conv(x, edge_index)), slope(naive(conv, x, edge_index)), [x])


def test_hooks_and_subclasses_are_not_bypassed():
    class Silent(SessionGGNNConv):
        def message(self, x_j: torch.Tensor) -> torch.Tensor:
            return 0 * x_j

    x, edge_index, _ = random_graph()
    hooked, silent, conv = SessionGGNNConv(6), Silent(6), SessionGGNNConv(6)
    hooked.register_message_forward_hook(lambda module, inputs, out: 0 * out)
    for part in (conv.lin_in, conv.lin_out):
        part.register_forward_hook(lambda module, inputs, out: 0 * out)
    for layer in (hooked, silent, conv):
        torch.testing.assert_close(layer(x, edge_index), naive(layer, x, edge_index[:, :0]))


def test_sequential():
    x, edge_index, _ = random_graph()
    first, conv = GCNConv(6, 4), SessionGGNNConv(4)
    model = Sequential("x, edges", [(first, "x, edges -> x"), (conv, "x, edges -> x")])
    torch.testing.assert_close(model(x, edge_index), naive(conv, first(x, edge_index), edge_index))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_with_workers_and_compose():
    sessions = [[3, 1, 3, 7], [2, 5], [4, 4, 0]]
    conv, table = SessionGGNNConv(4), torch.randn(8, 4)
    transform = Compose([SessionGraph(), AddRemainingSelfLoops()])
    dataset = SequenceDataset(sessions, transform=transform)
    plain = SequenceLoader(SequenceDataset(sessions), batch_size=4)
    for batch, other in zip(DataLoader(dataset, 4, num_workers=1), plain, strict=True):
        loops = torch.arange(other.num_nodes).repeat(2, 1)
        edges = torch.cat([other.edge_index, loops], dim=1).unique(dim=1)
        expected = naive(conv, table[other.x], edges)
        torch.testing.assert_close(conv(table[batch.x], batch.edge_index), expected)


def test_explainer_finds_the_edges_that_reach_a_node():
    conv, x = SessionGGNNConv(6), torch.randn(5, 6)
    edge_index = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
    before = conv(x, edge_index)
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(conv, GNNExplainer(epochs=3), "model", task, edge_mask_type="object")
    mask = explainer(x, edge_index, index=1).edge_mask
    assert (mask > 0).tolist() == [True, True, False, False]
    masked = explainer.get_masked_prediction(x, edge_index, edge_mask=torch.tensor([1.0, 0, 1, 1]))
    torch.testing.assert_close(masked, naive(conv, x, edge_index[:, [0, 2, 3]]))
    torch.testing.assert_close(conv(x, edge_index), before)


def test_an_edge_mask_scales_messages_and_leaves_the_divisor():
    conv, x = SessionGGNNConv(6), torch.randn(3, 6)
    edge_index, mask = torch.tensor([[0, 1], [2, 2]]), torch.tensor([0, 0.5])
    expected = naive(conv, x * torch.tensor([[0], [0.5], [1]]), edge_index)[2]
    set_masks(conv, mask, edge_index, apply_sigmoid=False)
    torch.testing.assert_close(conv(x, edge_index)[2], expected)


def test_unfused_sparse_input_of_any_form_has_the_right_gradients():
    conv, x = SessionGGNNConv(6), torch.randn(5, 6, requires_grad=True)
    conv.fuse = False
    dense = torch.rand(5, 5) * (torch.rand(5, 5) < 0.5)
    csr, edges = dense.to_sparse_csr(), dense.T.nonzero().T
    narrow = torch.sparse_csr_tensor(
        csr.crow_indices().int(),
        csr.col_indices().int(),
        csr.values(),
        (5, 5),
        check_invariants=True,
    )
    for adj_t in (narrow, dense.to_sparse_csc()):
        expected = naive(conv, x, edges, dense[edges[1], edges[0]])
        assert_same_with_gradients(conv(x, adj_t), expected, [x])


@pytest.mark.skipif(not (WITH_TORCH_SPARSE or WITH_PYG_LIB), reason="needs the extra `sparse`")
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler'")
def test_neighbor_loader():
    # The loader follows incoming edges only, so seeds are exact where edges go both ways.
    x, edge_index, _ = random_graph(30)
    edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
    conv = SessionGGNNConv(6)
    expected = naive(conv, x, edge_index)
    for batch in NeighborLoader(Data(x, edge_index), [-1, -1], batch_size=4):
        seeds = slice(batch.batch_size)
        out = conv(batch.x, batch.edge_index)
        torch.testing.assert_close(out[seeds], expected[batch.n_id[seeds]])


def test_compiles_to_one_graph():
    conv = SessionGGNNConv(6, num_steps=2)
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    x, edge_index, weight = random_graph()
    inputs = [x.requires_grad_(), weight.requires_grad_(), *conv.parameters()]
    out = compiled(x, edge_index, weight)
    assert_same_with_gradients(out, naive(conv, x, edge_index, weight), inputs)


def test_pickling_and_reset():
    x, edge_index, _ = random_graph()
    conv = SessionGGNNConv(6, num_steps=2)
    for twin in (pickle.loads(pickle.dumps(conv)), copy.deepcopy(conv)):
        assert repr(twin) == "SessionGGNNConv(6, num_steps=2)"
        assert torch.equal(twin(x, edge_index), conv(x, edge_index))
        twin.reset_parameters()
        assert not any(map(torch.equal, twin.parameters(), conv.parameters()))
