"""Which layout of a learned graph is fastest."""

from typing import Literal

Layout = Literal["edges", "csr", "dense"]


def best_layout(num_events: int, epsilon: float, num_candidates: int) -> Layout:
    """The choice of `layout="auto"`, fitted to `benchmarks/layouts.py` on a CPU.

    CSR must keep few enough pairs, and listing a node's edges costs about as much as 30 more.
    Few candidates make narrow products, which repay that cost less.

    Args:
        num_events: the length that the histories are padded to.
    """
    limit = 0.2 if num_candidates < 16 else 0.3
    return "csr" if epsilon * num_events + 30 < limit * num_events else "dense"
