import pickle

import pytest
import torch

from benchmarks import plain_surge
from pyg_seqrec import InputError
from pyg_seqrec.nn import InterestPooling


def inputs(sizes=(7, 1, 3), dtype=torch.float64):
    """Directed, weighted graphs with two candidates each."""
    mask = torch.arange(7) < torch.tensor(sizes).unsqueeze(1)
    adj = torch.rand(3, 7, 7) * (torch.rand(3, 7, 7) < 0.5) * mask[:, None] * mask[..., None]
    floats = torch.randn(3, 7, 2, 5), adj, torch.rand(3, 7, 2) * mask[..., None]
    return *(tensor.to(dtype).requires_grad_() for tensor in floats), mask


@pytest.mark.parametrize(("aggr", "form"), [("mean", "printed"), ("sum", "scale_free")])
def test_values_and_gradients_match_the_plain_form(aggr, form):
    layer = InterestPooling(5, 4, aggr, form).double()
    x, adj, importance, mask = inputs()
    real_adj = adj * mask[:, None] * mask[..., None]
    each = [plain_surge.assignment(layer, h, real_adj, mask) for h in x.unbind(2)]
    s = torch.stack(each, dim=2)
    losses = sum(plain_surge.regularisers(layer, one, real_adj, mask) for one in each) / 2
    pooled = torch.einsum("bncm,bncd->bmcd", s, x), torch.einsum("bncm,bnc->bmc", s, importance)
    out, expected = tuple(layer(x, adj, importance, mask)), (*pooled, s, *losses)
    torch.testing.assert_close(out, expected)
    leaves, probes = (x, adj, importance, layer.lin.weight), [*map(torch.randn_like, expected)]
    wanted = torch.autograd.grad(expected, leaves, probes)
    torch.testing.assert_close(torch.autograd.grad(out, leaves, probes), wanted)


@pytest.mark.parametrize("form", ["printed", "scale_free"])
@pytest.mark.parametrize("real", [slice(0, 4), slice(3, 7)], ids=["after", "before"])
def test_padding_changes_nothing(form, real):
    layer, mask = InterestPooling(5, 6, position_form=form), torch.zeros(2, 7, dtype=torch.bool)
    mask[:, real] = True
    x, adj, importance = torch.randn(2, 7, 5), torch.rand(2, 7, 7), torch.rand(2, 7)
    x[~mask] = torch.nan
    out = layer(x, adj, importance, mask)
    assert not out.assignment[~mask].any()
    expected = layer(x[:, real], adj[:, real, real], importance[:, real])
    torch.testing.assert_close(out._replace(assignment=out.assignment[:, real]), expected)


@pytest.mark.parametrize("form", ["printed", "scale_free"])
def test_a_perfect_assignment_has_no_loss_and_finite_gradients(form):
    layer = InterestPooling(3, 3, position_form=form)
    layer.lin.weight.data = 1e4 * torch.eye(3)
    out = layer(torch.eye(3).unsqueeze(0), torch.eye(3), torch.ones(1, 3))
    assert max(out[3:]) < 1e-5
    sum(out[3:]).backward()
    assert layer.lin.weight.grad.isfinite().all()
    assert layer(torch.eye(3).flip(0)[None], torch.eye(3), torch.ones(1, 3)).position_loss > 0.5


def test_autocast_pickling_reset_and_an_empty_graph():
    layer, arguments = InterestPooling(5, 4), inputs((7, 0, 3), torch.float32)
    expected = layer(*arguments)
    assert not expected.x[1].any()
    with torch.autocast("cpu"):
        lowered = layer(*arguments)
    torch.testing.assert_close(lowered, expected, atol=0.05, rtol=0.05, check_dtype=False)
    copy = pickle.loads(pickle.dumps(layer))
    torch.testing.assert_close(copy(*arguments), expected)
    copy.reset_parameters()
    assert not torch.equal(copy.lin.weight, layer.lin.weight)


@pytest.mark.parametrize("wrong", range(4))
def test_a_wrong_shape_is_named(wrong):
    arguments = list(inputs())
    arguments[wrong] = arguments[wrong][..., 1:]
    with pytest.raises(InputError, match=["x", "adj", "importance", "mask"][wrong] + " must have"):
        InterestPooling(5, 4)(*arguments)
