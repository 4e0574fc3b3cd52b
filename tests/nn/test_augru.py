import pickle

import pytest
import torch

from benchmarks import plain_surge
from pyg_seqrec import InputError
from pyg_seqrec.nn import AUGRU


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("rows", [1, 8, 11])
def test_values_and_gradients_match_the_plain_form(dtype, rows):
    layer = AUGRU(5, 3).to(dtype)
    x = torch.randn(rows, 6, 2, 5, dtype=dtype, requires_grad=True)
    attention = torch.rand(rows, 6, 2, dtype=dtype, requires_grad=True)
    each = [plain_surge.augru(layer, x[:, :, c], attention[:, :, c]) for c in range(2)]
    out, expected = layer(x, attention), torch.stack(each, dim=1)
    torch.testing.assert_close(out, expected)
    leaves, probe = (x, attention, *layer.parameters()), torch.randn_like(out)
    wanted = torch.autograd.grad(expected, leaves, probe)
    torch.testing.assert_close(torch.autograd.grad(out, leaves, probe), wanted)


def test_attention_one_is_a_gru_step_and_zero_skips_the_step():
    layer, cell, x = AUGRU(5, 3), torch.nn.GRUCell(5, 3), torch.randn(4, 3, 5)
    cell.load_state_dict(layer.state_dict())
    attention = torch.tensor([1.0, 0.0, 1.0]).expand(4, 3)
    torch.testing.assert_close(layer(x, attention), cell(x[:, 2], cell(x[:, 0])))
    assert torch.equal(layer(x[:, :0], attention[:, :0]), torch.zeros(4, 3))


def test_autocast_pickling_and_reset():
    layer, x, attention = AUGRU(5, 3), torch.randn(4, 6, 5), torch.rand(4, 6)
    expected = layer(x, attention)
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x, attention), expected, atol=0.02, rtol=0)
    copy = pickle.loads(pickle.dumps(layer))
    assert torch.equal(copy(x, attention), expected)
    copy.reset_parameters()
    assert not any(map(torch.equal, copy.parameters(), layer.parameters()))


def test_a_wrong_shape_is_named():
    with pytest.raises(InputError, match=r"x must have shape \[B, T, 5\]"):
        AUGRU(5, 3)(torch.ones(4, 5), torch.ones(4))
    with pytest.raises(InputError, match=r"attention must have shape \[4, 6\]"):
        AUGRU(5, 3)(torch.ones(4, 6, 5), torch.ones(4, 6, 1))
