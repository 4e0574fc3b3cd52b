"""The candidates of a sampled softmax."""

import math

import torch
from torch import Tensor

from pyg_seqrec.ops.batches import Shard


def sample_candidates(
    shard: Shard, item_counts: Tensor, samples: int
) -> tuple[Tensor, Tensor, Tensor]:
    """One candidate set for a step: its labels and `samples` uniform draws.

    Returns the items, sorted; the place of each of the shard's labels; and minus the log of each
    item's inclusion probability. A label that `item_counts` has not seen is sure to be included.
    """
    size, labels = len(item_counts), shard.labels.to(item_counts)
    items = torch.cat([labels, torch.randint(size, (samples,), device=labels.device)])
    # Dropping the duplicates would make an accelerator wait, so there they get no weight.
    items = items.unique() if items.is_cpu else items.sort().values
    places = torch.searchsorted(items, labels)
    share = item_counts[items] / item_counts.sum().clamp(min=1)
    share[places] = torch.where(share[places] > 0, share[places], 1.0)
    log_undrawn = samples * math.log1p(-1 / size) if size > 1 else -math.inf
    bias = -torch.log(-torch.expm1(len(labels) * torch.log1p(-share) + log_undrawn))
    bias[1:].masked_fill_(items.diff() == 0, -torch.inf)
    return items, shard.own(places), bias
