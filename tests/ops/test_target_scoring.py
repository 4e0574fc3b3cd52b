import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_seqrec.ops.batches import Shard
from pyg_seqrec.ops.jit import exp_of_negative
from pyg_seqrec.ops.ranking import ItemFilter
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.sampling import sample_candidates
from pyg_seqrec.ops.target_loss import target_cross_entropy
from pyg_seqrec.ops.target_scores import Queries, score_tiles
from pyg_seqrec.ops.target_top_k import SearchTable, target_top_k

SIZES = [3, 1, 5, 1, 2]
ITEMS = 150
TILE_SIZES = [None, 1, 7, 64]
DTYPES = [torch.float32, torch.float64]  # the fused kernels, and the form for other devices


def make(dtype=torch.float32, scale=1.0, items=ITEMS):
    nodes, sizes = sum(SIZES), torch.tensor(SIZES)
    values, keys, table = (
        (scale * torch.randn(rows, 8, dtype=dtype)).requires_grad_()
        for rows in (nodes, nodes, items)
    )
    log_counts = torch.randint(1, 4, (nodes,)).to(dtype).log()
    ptr = F.pad(sizes.cumsum(0), (1, 0))
    return Queries(values, keys, log_counts, torch.repeat_interleave(sizes), ptr), table


def naive_scores(queries, table):
    rows = []
    for values, keys, log_counts in zip(*(part.split(SIZES) for part in queries[:3]), strict=True):
        repeats = log_counts.exp().round().long()
        beta = (table @ keys.repeat_interleave(repeats, 0).T).softmax(1)
        rows.append(((beta @ values.repeat_interleave(repeats, 0)) * table).sum(1))
    return torch.stack(rows)


def assert_same_loss(ours, naive, inputs, **tolerance):
    torch.testing.assert_close(ours, naive, **tolerance)
    gradients = [torch.autograd.grad(3 * loss, inputs) for loss in (ours, naive)]
    torch.testing.assert_close(*gradients, **tolerance)


def test_the_vector_exp_is_as_good_as_float32():
    x = np.linspace(-40, 0, 2001, dtype=np.float32)
    np.testing.assert_allclose([exp_of_negative(v) for v in x], np.exp(x.astype(float)), rtol=3e-6)
    assert np.isnan(exp_of_negative(np.float32("nan")))


@pytest.mark.parametrize("tile_size", TILE_SIZES)
def test_scores_of_shared_and_own_candidates(tile_size):
    queries, table = make()
    expected = naive_scores(queries, table)
    torch.testing.assert_close(torch.cat(list(score_tiles(queries, table, tile_size)), 1), expected)
    own = torch.randint(ITEMS, (len(SIZES), 9))
    scores = torch.cat(list(score_tiles(queries, table[own], tile_size)), 1)
    torch.testing.assert_close(scores, expected.gather(1, own))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tile_size", TILE_SIZES)
@pytest.mark.parametrize("with_repeats", [False, True])
def test_loss_and_gradients(dtype, tile_size, with_repeats):
    queries, table = make(dtype)
    labels, bias = torch.tensor([0, 149, 6, 7, 64]), torch.randn(ITEMS, dtype=dtype)
    logits = naive_scores(queries, table) + bias * (1 - F.one_hot(labels, ITEMS))
    inputs, repeats = [queries.values, queries.keys, table], None
    if with_repeats:
        items = torch.tensor([5, 0, 9, 3, 6, 7, 8, -1, 149, 7, 1, 2])
        inputs.append(torch.randn(len(items), dtype=dtype, requires_grad=True))
        repeats = Repeats(items, inputs[-1], queries.batch, queries.ptr)
        logits = F.pad(logits, (0, 1), value=-torch.inf).index_put(
            (queries.batch, items), inputs[-1]
        )
    loss = target_cross_entropy(queries, table, labels, bias, repeats, tile_size)
    assert_same_loss(loss, F.cross_entropy(logits, labels), inputs)


def test_loss_with_very_large_logits():
    queries, table = make(scale=8.0)
    labels = torch.arange(len(SIZES))
    naive = F.cross_entropy(naive_scores(queries, table), labels)
    loss = target_cross_entropy(queries, table, labels, tile_size=32)
    assert_same_loss(loss, naive, [queries.values, queries.keys, table], rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("tile_size", [None, 64])
def test_bfloat16_products_stay_close_and_give_float32(tile_size):
    queries, table = make(scale=0.5)
    labels = torch.arange(len(SIZES))
    naive = F.cross_entropy(naive_scores(queries, table), labels)
    with torch.autocast("cpu", torch.bfloat16):
        loss = target_cross_entropy(queries, table, labels, tile_size=tile_size)
    assert abs(loss - naive) > 1e-6
    assert_same_loss(loss, naive, [queries.values, queries.keys, table], rtol=0.02, atol=0.01)


def test_two_losses_can_be_open_at_once_and_differentiated_twice():
    (first, table), (second, _) = make(), make()
    labels = torch.arange(len(SIZES))
    ours = sum(target_cross_entropy(q, table, labels, tile_size=64) for q in (first, second))
    naive = sum(F.cross_entropy(naive_scores(q, table), labels) for q in (first, second))
    torch.autograd.grad(ours, table, retain_graph=True)
    assert_same_loss(ours, naive, [table, first.values, second.keys])


@pytest.mark.parametrize("dtype", DTYPES)
def test_no_tensor_is_larger_than_the_table(dtype):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and not function.is_view:
                self.size = max(self.size, out.numel())
            return out

    queries, table = make(dtype, items=2048)
    with Largest() as largest:
        target_cross_entropy(queries, table, torch.arange(len(SIZES)), tile_size=100).backward()
        target_top_k(queries, SearchTable(table), 5, ItemFilter(), tile_size=100)
    assert largest.size == table.numel()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tile_size", TILE_SIZES)
@pytest.mark.parametrize("k", [1, 20, ITEMS])
def test_top_k_equals_a_full_sort(dtype, tile_size, k):
    queries, table = make(dtype)
    scores = naive_scores(queries, table).detach()
    exclude = torch.stack([torch.tensor([4, 0, 0, 2]), scores.argmax(1)[[4, 0, 0, 2]]])
    allowed = torch.rand(ITEMS) < 0.7
    scores[exclude[0], exclude[1]] = scores[:, ~allowed] = -torch.inf
    expected, items = scores.sort(descending=True)
    best = target_top_k(
        queries, SearchTable(table), k, ItemFilter(exclude, allowed), None, tile_size
    )
    torch.testing.assert_close(best.scores, expected[:, :k])
    assert torch.equal(best.items, items.masked_fill(expected == -torch.inf, -1)[:, :k])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("damaged", ["table", "keys", "values"])
def test_a_nan_cannot_hide_from_top_k_or_the_loss(dtype, damaged):
    queries, table = make(dtype)
    (table if damaged == "table" else getattr(queries, damaged)).data[-1, 0] = torch.nan
    assert (
        target_top_k(queries, SearchTable(table), 3, ItemFilter(), None, 64).scores[-1, 0].isnan()
    )
    assert target_cross_entropy(queries, table, torch.arange(len(SIZES))).isnan()


@pytest.mark.parametrize("observed", [True, False])
def test_sampled_candidates_estimate_the_partition_function_without_bias(observed):
    counts, mass = torch.arange(1, 201) ** 2, torch.rand(200) * torch.arange(200)
    estimates = []
    for _ in range(400):
        labels = torch.multinomial(counts.float(), 40, replacement=True)
        items, places, bias = sample_candidates(Shard.of_step(labels, 0, 1), counts * observed, 30)
        assert torch.equal(items[places], labels)
        estimates.append((mass[items] * bias.exp()).sum())
    assert float(torch.stack(estimates).mean() / mass.sum()) == pytest.approx(1, rel=0.02)
