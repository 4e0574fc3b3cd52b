"""Graph neural next-item recommendation for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyg_seqrec.errors import InputError

if TYPE_CHECKING:
    from pyg_seqrec.logs import read_log
    from pyg_seqrec.recommender import Recommender
    from pyg_seqrec.training.processes import all_processes

__all__ = ["InputError", "Recommender", "all_processes", "read_log"]

# Loaded on first use, so that the layers need no DuckDB and `--help` no torch.
_HOMES = {
    "Recommender": "pyg_seqrec.recommender",
    "all_processes": "pyg_seqrec.training.processes",
    "read_log": "pyg_seqrec.logs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
