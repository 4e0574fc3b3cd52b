"""Checks of the tensors that SURGE's layers take."""

import torch
from torch import Tensor

from pyg_seqrec.errors import InputError


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """A string in `shape` names a dimension of any size."""
    if tensor.dim() != len(shape) or any(
        not isinstance(wanted, str) and size != wanted
        for size, wanted in zip(tensor.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{name} must have shape [{wanted}], got {list(tensor.shape)}")


def check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise InputError(f"{name} must be at least 1, got {size}")


def node_mask(mask: Tensor | None, x: Tensor) -> Tensor:
    """The real nodes `[B, n]` of a padded batch `x`."""
    if mask is None:
        return torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
    check_shape("mask", mask, x.size(0), x.size(1))
    return mask.bool()


def without_padding(x: Tensor, mask: Tensor) -> Tensor:
    """`x [B, n, *]` with zeros for padding, whatever it held."""
    return x.where(mask.view(*mask.shape, *[1] * (x.dim() - 2)), 0)


def real_adjacency(adj: Tensor, mask: Tensor) -> Tensor:
    """`adj [B, n, n]`, or one `[n, n]` for all graphs, with no edge to or from padding."""
    graphs, size = mask.shape
    check_shape("adj", adj, *([size, size] if adj.dim() == 2 else [graphs, size, size]))
    return adj.masked_fill(~mask.unsqueeze(1), 0).masked_fill(~mask.unsqueeze(2), 0)
