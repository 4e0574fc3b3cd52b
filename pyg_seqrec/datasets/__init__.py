"""The papers' benchmark data sets, in PyG's manner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_seqrec.datasets.published import (
        AmazonBeauty,
        Diginetica,
        LastFM,
        PublishedDataset,
        Yoochoose,
    )

__all__ = ["AmazonBeauty", "Diginetica", "LastFM", "PublishedDataset", "Yoochoose"]


def __getattr__(name: str) -> Any:
    # The classes load torch, which finding a data set's files does not need.
    if name in __all__:
        return getattr(import_module(f"{__name__}.published"), name)
    raise AttributeError(f"{__name__} has no data set {name!r}")
