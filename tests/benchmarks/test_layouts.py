import csv
import shutil
from pathlib import Path

import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

from benchmarks import layouts
from benchmarks.layouts_histories import Case
from benchmarks.layouts_report import auto_table
from benchmarks.layouts_timing import Timer, Work


def test_a_small_run_on_own_data_refreshes_the_page(tmp_path, monkeypatch):
    data, page = tmp_path / "users.txt", tmp_path / "layouts.md"
    data.write_text("1 5 6 7 5 8 9\n2 6 6 10 11 5\n")
    shutil.copy(Path(__file__).parents[2] / "docs" / "layouts.md", page)
    monkeypatch.setattr(layouts, "UNSEEN", [Case(7, 2, 2, 0.3)])
    sizes = "--events 12 50000 --histories 2 --epsilons 0.5 --session-batches 8 --seconds 0"
    paths = ["--history-data", data, "--session-data", data, "--out", tmp_path, "--page", page]
    layouts.main([*sizes.split(), *map(str, paths)])

    with (tmp_path / "layouts.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["stage"] for row in rows} == {"graph", "propagation", "model", "sessions"}
    for row in rows:
        if row["layout"] == "torch_sparse" and not WITH_TORCH_SPARSE:
            assert row["skipped"] == "not installed"
        elif row["events"] == "50000":
            assert row["skipped"] == "would not fit"
        else:
            assert float(row["forward_backward_ms"]) > 0 and float(row["difference"]) < 1e-4
    text = page.read_text(encoding="utf-8")
    assert all(
        line in text for line in ("| forward | 12 | 2 | 5 |", "| 7 | 2 | 2 | 0.3 |", "| 8 |")
    )
    assert (tmp_path / "layouts.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_layouts_that_disagree_stop_the_run(factor):
    x = torch.ones(3, requires_grad=True)

    def work(scale):
        return Work(lambda: x, lambda: scale * x, [x], lambda out: [out, x.grad])

    with pytest.raises(AssertionError, match="other differs from first"):
        Timer(torch.device("cpu"), 0).compare({"first": work(1), "other": work(factor)})


def test_the_rule_is_judged_against_the_fastest_layout():
    case = {"stage": "model", **Case(10, 1, 5, 0.5)._asdict()}
    rows = [
        {**case, "layout": "dense", "forward_ms": 3, "forward_backward_ms": 5},
        {**case, "layout": "csr", "forward_ms": 2, "forward_backward_ms": 6},
        {**case, "layout": "auto", "forward_ms": 3, "forward_backward_ms": 4},
    ]
    table = auto_table(rows)
    assert "| +50% on csr | -20% on dense |" in table
    assert table.endswith("1 of 2 are within 15%; the worst is +50%.")
