"""Runs SURGE over tiles of histories and candidates, within a memory budget."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_seqrec.models.surge_fused import can_fuse
from pyg_seqrec.models.surge_histories import Histories, Lookup
from pyg_seqrec.models.surge_network import Encoded, InterestNetwork
from pyg_seqrec.models.surge_settings import SurgeSettings

# A tile's fixed cost is about that of this many pairs of a padded event and a candidate.
_PADDING_PER_TILE = 4000
_CANDIDATES_PER_ENCODING = 3
_TILES_AT_ONCE = 4
_DEVICE_SCALE = 64  # an accelerator gains from few launches, not from its cache


def tiled_logits(
    network: InterestNetwork, histories: Histories, items: Tensor, vectors: Lookup
) -> Tensor:
    """The logits `[B, C]` of each history's `items`."""
    logits = histories.table.new_empty(items.shape)
    everyone = torch.arange(len(items), device=items.device)
    fusable = can_fuse(network.settings, histories, items.size(1))
    for fuse in [True, False] if fusable else [False]:
        for encoded, tile in _tiles(network, histories, everyone, items.size(1), fuse):
            logits[tile] = network(encoded, vectors(items[tile]), fuse)[0]
        if not logits.isnan().any():  # how the kernel declines extreme attention logits
            break
    return logits


def tiled_training_logits(
    network: InterestNetwork, histories: Histories, chosen: Tensor, candidates: Tensor
) -> tuple[Tensor, Tensor]:
    """Logits of the `chosen` histories' `candidates [B, C, d]`, and the mean penalty."""
    logits, penalty = candidates.new_empty(candidates.shape[:2]), candidates.new_zeros(())
    for encoded, tile in _tiles(network, histories, chosen, candidates.size(1), False):
        part, found = network(encoded, candidates[tile])
        logits[tile] = part.to(logits.dtype)
        penalty = penalty + network.penalty(encoded, found)
    return logits, penalty / logits.numel()


def _tiles(
    network: InterestNetwork, histories: Histories, chosen: Tensor, count: int, fuse: bool
) -> Iterator[tuple[Encoded, tuple[Tensor, slice]]]:
    """Each group of histories is encoded once, for all its tiles of `count` candidates."""
    sizes, scale = histories.events.sizes[chosen].tolist(), 1 if chosen.is_cpu else _DEVICE_SCALE
    for group, step in _groups(network.settings, sizes, count, fuse, scale):
        rows = chosen.new_tensor(group)
        encoded = network.encode(*histories.padded(chosen[rows]), count)
        for start in range(0, count, step):
            yield encoded, (rows, slice(start, start + step))


def _groups(
    settings: SurgeSettings, sizes: list[int], count: int, fuse: bool, scale: int
) -> Iterator[tuple[list[int], int]]:
    """Histories of like length, and how many candidates to take at a time."""
    budget, channels = int(scale * settings.tile_megabytes * 2**18), settings.hidden_channels
    # Autograd keeps every tile and the kernel has its own, so there small ones gain little.
    if fuse or torch.is_grad_enabled():
        budget *= _TILES_AT_ONCE
    width = max(settings.heads * channels, settings.attention_channels, settings.clusters)
    # The kernel keeps nothing for a pair of an event and a candidate, and skips padding.
    work = _CANDIDATES_PER_ENCODING + (0 if fuse else count)
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    while order:
        group = [order.pop()]
        size, padding = sizes[group[0]], 0
        per_candidate = max(size, 4 * channels) if fuse else max(size, settings.clusters) * width
        room = budget // max(per_candidate * count, size * max(size, width))
        while order and len(group) < room and padding < scale * _PADDING_PER_TILE:
            group.append(order.pop())
            padding += (size - sizes[group[-1]]) * work
        yield group, max(budget // per_candidate, 1)
