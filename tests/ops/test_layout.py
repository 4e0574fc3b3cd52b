from pyg_seqrec.ops.layout import best_layout


def test_only_long_sparse_graphs_get_csr():
    assert best_layout(10_000, 0.01, 5) == "csr"
    assert {best_layout(*sizes) for sizes in [(10_000, 0.5, 5), (50, 0.01, 5), (0, 1, 1)]} == {
        "dense"
    }


def test_many_candidates_make_csr_pay_at_a_higher_density():
    assert [best_layout(1000, 0.25, candidates) for candidates in (5, 100)] == ["dense", "csr"]
