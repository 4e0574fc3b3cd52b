"""The benchmark data sets as `SequenceDataset`s that download and cache themselves."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch_geometric.data import Data, Dataset

from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.datasets.files import SOURCES, fetch
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import Log, read_log, split_log
from pyg_seqrec.sequences import Ints, Sequences


class PublishedDataset(SequenceDataset):
    """One split of a benchmark data set: a session graph for each example, its label in `y`.

    All splits number the items alike, from 0 to `num_items - 1`. Items that first occur in the
    test split come last, and `item_ids[i]` is the publisher's id of item `i`.

    Args:
        root: the folder under which the files are kept, in `<name>/raw` and `<name>/processed`.
        split: `"train"` or `"test"`, or `"val"` where the data set has one.
        transform: a PyG transform for each graph.
        max_events: keep only the last events of each prefix.
        force_reload: process the raw files again.
    """

    name: ClassVar[str]
    splits: ClassVar[tuple[str, ...]] = ("train", "test")

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str = "train",
        transform: Callable[[Data], Data] | None = None,
        max_events: int | None = None,
        force_reload: bool = False,
    ) -> None:
        if split not in self.splits:
            raise InputError(f"split must be one of {', '.join(self.splits)}, got {split!r}")
        self.split, self._folder = split, Path(root).expanduser() / self.name
        Dataset.__init__(self, force_reload=force_reload)  # downloads and processes
        saved = torch.load(self.processed_paths[0], weights_only=True)
        items, offsets, first_label = (part.numpy() for part in saved[split])
        super().__init__(Sequences(items, offsets), max_events, first_label, transform)
        self.root = str(self._folder.parent)
        self.item_ids: list[str] = saved["item_ids"]
        self.num_items = len(self.item_ids)

    @property
    def raw_dir(self) -> str:
        return str(self._folder / "raw")

    @property
    def processed_dir(self) -> str:
        return str(self._folder / "processed")

    @property
    def raw_file_names(self) -> list[str]:
        return list(SOURCES[self.name].sha256)

    @property
    def processed_file_names(self) -> str:
        return "splits.pt"

    def download(self) -> None:
        fetch(SOURCES[self.name], Path(self.raw_dir))

    def process(self) -> None:
        # Fetching again checks files that were put there by hand.
        split = split_log(read_log(fetch(SOURCES[self.name], Path(self.raw_dir))))
        vocabulary = split.train.vocabulary.extended(split.test.source.vocabulary)

        def tensors(log: Log, first_label: Ints | int) -> list[torch.Tensor]:
            items = vocabulary.rows_of(log.vocabulary)[log.sequences.items]
            arrays = items, log.sequences.offsets, np.broadcast_to(first_label, len(log))
            return [torch.tensor(array) for array in arrays]

        saved: dict[str, Any] = {"item_ids": vocabulary.texts.to_pylist()}
        saved["test"] = tensors(split.test.log, split.test.first_label)
        if "val" in self.splits:
            split = split_log(split.train)
            saved["val"] = tensors(split.test.log, split.test.first_label)
        saved["train"] = tensors(split.train, 1)
        with atomic_write(Path(self.processed_paths[0])) as file:
            torch.save(saved, file)


class Diginetica(PublishedDataset):
    """CIKM Cup 2016 clicks, as SR-GNN splits them: 719,470 and 60,858 examples, 43,097 items."""

    name = "diginetica"


class Yoochoose(PublishedDataset):
    """The latest 1/64 of the RecSys Challenge 2015 clicks: 369,859 and 55,898 examples."""

    name = "yoochoose1_64"


class LastFM(PublishedDataset):
    """HetRec 2011 Last.fm histories, as S3-Rec prepares them: 1,090 users and 3,646 items.

    A user's last event is the test label, and the one before it the validation label.
    """

    name = "lastfm"
    splits = ("train", "val", "test")


class AmazonBeauty(PublishedDataset):
    """Amazon reviews (McAuley et al.), prepared and split like `LastFM`: 22,363 users."""

    name = "amazon-beauty"
    splits = LastFM.splits
