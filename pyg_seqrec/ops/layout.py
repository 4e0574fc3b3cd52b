"""Which layout of a learned graph is fastest."""

from typing import Literal

Layout = Literal["edges", "csr", "dense"]


def best_layout(num_events: int, epsilon: float, num_candidates: int) -> Layout:
    """The choice of `layout="auto"` for histories padded to `num_events`."""
    return "dense" if num_events <= 64 or (epsilon > 0.1 and num_events <= 4096) else "csr"
