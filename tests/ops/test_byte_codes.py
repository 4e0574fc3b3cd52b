"""The byte bound must never rule out an item that belongs in the top k."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pyg_seqrec.ops import byte_codes
from pyg_seqrec.ops.ranking import ItemFilter
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.target_scores import Queries, shared_scores
from pyg_seqrec.ops.target_top_k import SearchTable, target_top_k
from pyg_seqrec.ops.top_k_kernel import _mark

KINDS = {
    "normal": torch.randn,
    "equal entries": lambda *shape: torch.ones(shape),  # the largest sums
    "signs": lambda *shape: torch.randn(shape).sign(),
    "one-hot": lambda rows, width: -F.one_hot(torch.randint(width, (rows,)), width).float(),
    "mixed lengths": lambda rows, width: (
        torch.randn(rows, width) * (4 * torch.randn(rows, 1)).exp()
    ),
    "nearly equal": lambda rows, width: torch.randn(width) + 1e-3 * torch.randn(rows, width),
    "tiny": lambda *shape: 1e-15 * torch.randn(shape),
    "huge": lambda *shape: 1e15 * torch.randn(shape),
    "zero": torch.zeros,
}


def passing(table, rows, thresholds):
    """A mask `[rows, items]`."""
    codes = byte_codes.item_codes(table)
    queries, starts = byte_codes.query_codes(rows.numpy(), codes.offsets)
    limits, blocks = np.zeros(len(starts), np.int16), []
    for block in range(len(codes.values)):
        blocks.append(np.zeros(len(starts), np.uint32))
        _mark(codes, block, queries, starts, np.resize(thresholds, len(starts)), limits, blocks[-1])
    bits = np.unpackbits(np.stack(blocks, 1).view(np.uint8), axis=1, bitorder="little")
    return torch.from_numpy(bits[: len(rows), : len(table)]).bool()


@pytest.mark.parametrize("channels", [1, 7, 100, byte_codes.MAX_CHANNELS])
@pytest.mark.parametrize("kind", KINDS)
def test_an_item_at_or_above_the_threshold_always_passes(kind, channels):
    table = KINDS[kind](100, channels)
    rows = torch.cat([table[:3], -table[:2], *(make(1, channels) for make in KINDS.values())])
    exact, rounded = rows.double() @ table.double().T, (rows @ table.T).double()
    for products, place in itertools.product((exact, rounded), (0, 50, 99)):
        thresholds = products.sort().values[:, place]
        assert passing(table, rows, thresholds.numpy())[products >= thresholds[:, None]].all()


@pytest.mark.parametrize("common", [0, 30])
def test_nearly_all_other_items_are_ruled_out(common):
    table, rows = F.normalize(torch.randn(5000, 100) + common), F.normalize(torch.randn(8, 100))
    thresholds = (rows @ table.T).topk(20).values[:, -1].double().numpy()
    assert 20 <= passing(table, rows, thresholds).sum(1).float().mean() < 70


def test_the_form_for_processors_without_x86s_byte_product(tmp_path):
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", __file__, "-k", "always_passes or ruled_out", "-q"]
    subprocess.run(command, env=os.environ | plain, check=True, capture_output=True)


@pytest.mark.parametrize("graphs", [1, 70])  # threads divide the table, or the graphs
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["normal", "mixed lengths", "nearly equal"])
def test_top_k_of_a_large_table_with_repeats_equals_a_full_sort(kind, dtype, graphs):
    sizes, table = torch.randint(1, 6, (graphs,)), KINDS[kind](3001, 33).to(dtype)
    batch, ptr = torch.repeat_interleave(sizes), F.pad(sizes.cumsum(0), (1, 0))
    values, keys = torch.randn(2, len(batch), 33, dtype=dtype)
    queries = Queries(values, 1e-4 * keys, torch.rand(len(batch), dtype=dtype), batch, ptr)
    scores = shared_scores(queries, table)
    # Each graph's best items get other scores, and its first one is also excluded.
    items = scores.topk(5).indices[batch, torch.arange(len(batch)) - ptr[batch]]
    repeats = Repeats(items, scores[batch, items] * 2 * torch.rand(len(batch)), batch, ptr)
    scores[batch, items] = repeats.scores
    exclude = torch.stack([batch, items])[:, ptr[:-1]]
    scores[exclude[0], exclude[1]] = -torch.inf

    best = target_top_k(queries, SearchTable(table), 20, ItemFilter(exclude), repeats, 1000)
    for found in best.scores, scores.gather(1, best.items):
        torch.testing.assert_close(found, scores.topk(20).values, rtol=1e-4, atol=1e-5)
    assert (best.items.sort().values.diff() > 0).all()
