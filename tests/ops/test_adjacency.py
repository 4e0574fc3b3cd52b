import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csc_tensor, to_torch_csr_tensor

from pyg_seqrec import InputError
from pyg_seqrec.ops.adjacency import degree, spmm, to_adj_t, to_edges, transpose

needs_sparse = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the extra `sparse`")
layouts = pytest.mark.parametrize(
    "layout", ["coo", "csr", pytest.param("torch_sparse", marks=needs_sparse)]
)
EDGES = torch.tensor([[2, 0, 0, 1, 2, 3], [1, 1, 2, 1, 1, 0]])  # unsorted, 2 → 1 twice, 4 isolated


def dense(edge_index, weight, size=5):
    return weight.new_zeros(size, size).index_put(
        tuple(edge_index.flip(0)), weight, accumulate=True
    )


@layouts
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("learned", [(True, True), (True, False), (False, True)])
def test_products_and_gradients_match_a_dense_matrix(layout, dtype, learned):
    x, weight = torch.randn(5, 2, 19, dtype=dtype), torch.rand(6, dtype=dtype)
    inputs = [each.requires_grad_() for each, on in zip((x, weight), learned, strict=True) if on]
    adj_t, a = to_adj_t(EDGES, weight, 5, layout), dense(EDGES, weight)
    out = spmm(adj_t, x) * spmm(transpose(adj_t), x) + degree(adj_t, dtype).view(5, 1, 1) * x
    expected = (
        torch.einsum("ij,jkl->ikl", a, x) * torch.einsum("ji,jkl->ikl", a, x)
        + a.sum(1).view(5, 1, 1) * x
    )
    torch.testing.assert_close(out, expected)
    direction = torch.randn_like(out)
    found, wanted = (torch.autograd.grad(each, inputs, direction) for each in (out, expected))
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(dense(*to_edges(adj_t)), a)


@layouts
def test_gradients_need_no_square_matrix(layout):
    size = 300_000  # a dense one would take 360 GB
    edge_index, x = torch.randint(size, (2, 50)), torch.randn(size, 1)
    weight = torch.rand(50, requires_grad=True)
    adj_t = to_adj_t(edge_index, weight, size, layout)
    (spmm(adj_t, x) + spmm(adj_t, 2 * x)).sum().backward()
    torch.testing.assert_close(weight.grad, 3 * x[edge_index[0], 0])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("convert", [to_torch_coo_tensor, to_torch_csr_tensor, to_torch_csc_tensor])
def test_adjacencies_made_by_pyg(convert):
    weight, x = torch.rand(6), torch.randn(5, 3)
    adj_t = convert(EDGES.flip(0), weight, size=(5, 5))
    torch.testing.assert_close(spmm(adj_t, x), dense(EDGES, weight) @ x)


@needs_sparse
def test_a_sparse_tensor_without_values_counts_each_edge_once():
    adj_t, x = SparseTensor.from_edge_index(EDGES.flip(0), sparse_sizes=(5, 5)), torch.randn(5, 3)
    a = dense(EDGES, torch.ones(6))
    torch.testing.assert_close(spmm(adj_t, x), a @ x)
    torch.testing.assert_close(degree(transpose(adj_t)), a.sum(0))


def test_csr_values_learn_through_torchs_own_operations():
    weight, factor = torch.rand(6, requires_grad=True), torch.randn(5, 5)
    (to_adj_t(EDGES, weight, 5).to_dense() * factor).sum().backward()
    torch.testing.assert_close(weight.grad, factor[EDGES[1], EDGES[0]])


def test_a_csr_adjacency_keeps_its_gradient_when_copied_and_loses_it_when_detached():
    weight, x = torch.rand(6, requires_grad=True), torch.randn(5, 1)
    adj_t = to_adj_t(EDGES, weight, 5)
    assert not spmm(adj_t.detach(), x).requires_grad
    (spmm(adj_t, x) + spmm(adj_t.clone(), x)).sum().backward()
    torch.testing.assert_close(weight.grad, 2 * x[EDGES[0], 0])


def test_second_derivatives():
    adj_t = to_adj_t(EDGES, torch.rand(6).double(), 5)
    x = torch.randn(5, 2).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: spmm(adj_t, x).square(), x)


@layouts
def test_low_precision_is_summed_in_float32(layout):
    star = torch.stack([torch.arange(1000), torch.zeros(1000).long()])
    with torch.autocast("cpu", torch.bfloat16):
        out = spmm(to_adj_t(star, None, 1000, layout), torch.ones(1000, 1).bfloat16())
    assert (out.dtype, out[0].item()) == (torch.bfloat16, 1000)


def test_bad_input():
    with pytest.raises(InputError, match="from 0 to 2"):
        to_adj_t(EDGES, None, 3)
    with pytest.raises(InputError, match="5 columns for 6 nodes"):
        spmm(to_adj_t(EDGES, None, 5), torch.ones(6, 1))
