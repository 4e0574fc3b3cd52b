import torch

from pyg_seqrec.ops.layout import best_layout


def test_only_long_sparse_graphs_get_csr():
    assert best_layout(10_000, 0.01, 5) == "csr"
    assert {best_layout(*sizes) for sizes in [(10_000, 0.5, 5), (50, 0.01, 5), (0, 1, 1)]} == {
        "dense"
    }


def test_autograd_decides_what_counts_as_training():
    assert best_layout(1000, 0.25, 5) == best_layout(1000, 0.25, 5, training=True) == "dense"
    assert best_layout(1000, 0.25, 100) == "csr"
    with torch.no_grad():
        assert best_layout(1000, 0.25, 5) == "csr"
