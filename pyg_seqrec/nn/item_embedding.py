"""Item vectors from ids, attributes or given features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Sequences


class ItemEmbedding(torch.nn.Module):
    r"""The vector of an item: `e_t = id_t + mean over its attributes a of attr_a + W f_t`.

    Args:
        num_items: the size of the catalogue.
        channels: the size of a vector.
        attributes: for each item, the ids (from 0) of its attributes.
        features: pretrained float features `[num_items, F]`. They are fixed, and take the place
            of the id vectors.
        normalize: scale each vector to unit length.
        std: the standard deviation of the initial vectors. By default `(3 * channels) ** -0.5`,
            or with `normalize` 0.01, a few steps of Adam: a rare item then soon forgets its start.

    Shapes:
        - input: `items [*]`, or nothing for the whole catalogue. Floats `[*, F]` are taken as
          rows of features, or as the vectors themselves if there are no `features`.
        - output: `[*, channels]`
    """

    features: Tensor | None
    has_events: Tensor
    attribute_ids: Tensor
    attribute_ptr: Tensor

    def __init__(
        self,
        num_items: int,
        channels: int,
        attributes: Sequences | None = None,
        features: Tensor | None = None,
        normalize: bool = False,
        std: float | None = None,
    ) -> None:
        super().__init__()
        for name, given in [("attributes", attributes), ("features", features)]:
            if given is not None and len(given) != num_items:
                raise InputError(f"{name} has {len(given)} rows for {num_items} items")
        self.num_items, self.channels, self.normalize = num_items, channels, normalize
        self.sparse = False  # the training loop turns sparse gradients on while it runs
        self.std = (0.01 if normalize else (3 * channels) ** -0.5) if std is None else std

        self.register_buffer("features", None if features is None else features.detach().float())
        rows = num_items if features is None else features.size(1)
        self.weight = torch.nn.Parameter(torch.empty(rows, channels))
        self.attribute_weight: torch.nn.Parameter | None = None
        if attributes is not None and len(attributes.items):
            count = int(attributes.items.max()) + 1
            self.attribute_weight = torch.nn.Parameter(torch.empty(count, channels))
            self.register_buffer("has_events", torch.ones(num_items, dtype=torch.bool))
            self.register_buffer("attribute_ids", torch.tensor(attributes.items), False)
            self.register_buffer("attribute_ptr", torch.tensor(attributes.offsets), False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -self.std * 3**0.5, self.std * 3**0.5)

    def observe(self, item_counts: Tensor) -> None:
        """Let an item with no events rest on its attributes alone: its id vector is noise."""
        if self.attribute_weight is not None and self.features is None:
            self.has_events.copy_(item_counts > 0)

    def forward(self, items: Tensor | None = None) -> Tensor:
        floats = items is not None and items.is_floating_point()
        out = self._project(items) if items is not None and floats else self._look_up(items)
        return F.normalize(out, dim=-1) if self.normalize else out

    def _project(self, rows: Tensor) -> Tensor:
        width = self.channels if self.features is None else len(self.weight)
        if rows.dim() < 2 or rows.size(-1) != width:
            raise InputError(f"float features must have shape [*, {width}], got {list(rows.shape)}")
        return rows if self.features is None else (rows @ self.weight).to(self.weight.dtype)

    def _look_up(self, items: Tensor | None) -> Tensor:
        if self.features is not None:
            out = self._project(
                self.features if items is None else F.embedding(items, self.features)
            )
        else:
            out = (
                self.weight
                if items is None
                else F.embedding(items, self.weight, sparse=self.sparse)
            )
        if self.attribute_weight is None:
            return out
        has_events = self.has_events if items is None else self.has_events[items]
        means = self._attribute_means(items, self.attribute_weight)
        return means.view_as(out).addcmul(out, has_events[..., None])

    def _attribute_means(self, items: Tensor | None, weight: Tensor) -> Tensor:
        if items is not None and not items.is_cpu:  # counting their attributes would make it wait
            return F.embedding(items, self._attribute_means(None, weight))
        ids, starts = self.attribute_ids, self.attribute_ptr[:-1]
        if items is not None:
            items = items.reshape(-1)
            counts = self.attribute_ptr[items + 1] - starts[items]
            offsets = counts.cumsum(0) - counts
            shift = (starts[items] - offsets).repeat_interleave(counts)
            ids, starts = ids[torch.arange(len(shift), device=ids.device) + shift], offsets
        return F.embedding_bag(ids, weight, starts, mode="mean")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_items}, {self.channels})"
