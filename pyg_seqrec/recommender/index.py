"""An approximate inner-product index of the item vectors, through FAISS (the extra `index`).

It only lists items: their scores are then computed exactly. It is kept as plain arrays, so a model
opens without FAISS, and FAISS parses no file.
"""

import logging
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import torch

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.jit import Floats
from pyg_seqrec.recommender.archive import Tensors
from pyg_seqrec.sequences import Ints

MIN_ITEMS = 1000
_BITS = 4  # for each pair of channels, which FAISS can scan in registers
_POINTS_PER_CLUSTER = 64
_CODES_FOR_THREADS = 1 << 20  # waking FAISS's threads beside torch's can take milliseconds
_CHUNK = 1 << 16
_building = threading.Lock()


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """Items in clusters, each with a short code of its difference from the cluster's centre."""

    centres: Floats
    codebook: Floats
    codes: Any
    probes: int = 1
    """The clusters that a search reads."""
    spare: int = 3
    """It lists this many times `k` items, since the codes are rough."""

    @classmethod
    def of(cls, vectors: Floats) -> Self:
        if find_spec("faiss") is None:
            raise InputError("this needs faiss: in the checkout, run pip install '.[index]'")
        if len(vectors) < MIN_ITEMS:
            raise InputError(f"an index needs {MIN_ITEMS:,} items; below that, exact is faster")
        faiss, clusters = (
            import_module("faiss"),
            min(int(4 * len(vectors) ** 0.5), len(vectors) // 40),
        )
        index = _empty_index(clusters, vectors.shape[1] + vectors.shape[1] % 2)
        sample = np.random.default_rng(0).permutation(len(vectors))[
            : clusters * _POINTS_PER_CLUSTER
        ]
        index.train(_even(vectors[sample]))
        chunks = (_even(vectors[at : at + _CHUNK]) for at in range(0, len(vectors), _CHUNK))
        codes = np.concatenate([index.sa_encode(chunk) for chunk in chunks])
        centres = index.quantizer.reconstruct_n(0, clusters)
        return cls(centres, faiss.vector_to_array(index.pq.centroids), codes)

    def with_effort(self, probes: int, spare: int) -> Self:
        changed = replace(self, probes=probes, spare=spare)
        vars(changed)["_searcher"] = self._searcher
        return changed

    def __call__(self, vectors: Floats, k: int, extra: int) -> Ints | None:
        if (count := self.spare * k + extra) > len(self.codes) // 4:
            return None
        with _building:
            searcher = self._searcher
        if searcher is None:
            return None
        faiss = import_module("faiss")
        threads, effort = faiss.omp_get_max_threads(), faiss.SearchParametersIVF(nprobe=self.probes)
        codes_read = len(vectors) * len(self.codes) * self.probes / len(self.centres)
        faiss.omp_set_num_threads(1 if codes_read < _CODES_FOR_THREADS else threads)
        try:
            return searcher.search(_even(vectors), count, params=effort)[1]
        finally:
            faiss.omp_set_num_threads(threads)

    def to_tensors(self) -> Tensors:
        fields = self.centres, self.codebook, self.codes, np.array([self.probes, self.spare])
        return dict(zip(_SAVED, map(torch.from_numpy, fields), strict=True))

    @classmethod
    def from_tensors(cls, tensors: Tensors, num_items: int, channels: int) -> Self:
        centres, codebook, codes, effort = (tensors[name].numpy() for name in _SAVED)
        width = channels + channels % 2
        shapes = centres.shape[1:], codebook.shape, len(codes)
        if shapes != ((width,), (width << _BITS,), num_items) or effort.min() < 1:
            raise ValueError("its index does not fit its items")
        return cls(centres, codebook, codes, *effort.tolist())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_searcher"}

    @cached_property
    def _searcher(self) -> Any:
        if find_spec("faiss") is None:
            message = "faiss is not installed (the extra `index`), so ranking is exact"
            logging.getLogger("pyg_seqrec").warning(message)
            return None
        faiss, index = import_module("faiss"), _empty_index(*self.centres.shape)
        index.quantizer.add(self.centres)
        faiss.copy_array_to_vector(self.codebook, index.pq.centroids)
        index.is_trained = True
        index.add_sa_codes(self.codes)
        searcher = faiss.IndexIVFPQFastScan(index)
        searcher.referenced_objects = [index]  # it borrows the centres
        return searcher


_SAVED = "centres", "codebook", "codes", "effort"


def _empty_index(clusters: int, width: int) -> Any:
    faiss = import_module("faiss")
    centres, metric = faiss.IndexFlatIP(width), faiss.METRIC_INNER_PRODUCT
    return faiss.IndexIVFPQ(centres, width, clusters, width // 2, _BITS, metric)


def _even(vectors: Floats) -> Floats:
    return np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors
