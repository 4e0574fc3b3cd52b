"""Which layout of a learned graph is fastest."""

from typing import Literal

import torch

Layout = Literal["edges", "csr", "dense"]


def best_layout(
    num_events: int, epsilon: float, num_candidates: int, training: bool | None = None
) -> Layout:
    """The choice of `layout="auto"`, fitted to `benchmarks/layouts.py` on a CPU.

    CSR must keep few enough pairs, and listing a node's edges costs about as much as 30 more.
    Training with few candidates has narrow products, which repay that cost less.

    Args:
        num_events: the length that the histories are padded to.
        training: whether a backward pass follows; by default, whether autograd is on.
    """
    training = torch.is_grad_enabled() if training is None else training
    limit = 0.25 if training and num_candidates < 16 else 0.3
    return "csr" if epsilon * num_events + 30 < limit * num_events else "dense"
