"""All that training leaves, and how it is saved."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch

from pyg_seqrec.config.checking import checked
from pyg_seqrec.config.data import ReadOptions, SplitOptions
from pyg_seqrec.config.model import TrainOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import Learned
from pyg_seqrec.models import SRGNN, SURGE, TAGNN, NeuralModel, NextItemModel, Popular, SessionKNN
from pyg_seqrec.recommender import archive
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.index import ItemIndex
from pyg_seqrec.training import processes
from pyg_seqrec.training.loop import seeded

MODELS: dict[str, type[NextItemModel]] = {
    "tagnn": TAGNN,
    "srgnn": SRGNN,
    "surge": SURGE,
    "popular": Popular,
    "knn": SessionKNN,
}


def build_model(
    name: str, options: TrainOptions, settings: dict[str, Any], catalogue: Catalogue
) -> NextItemModel:
    """A freshly initialised model, on the CPU."""
    kind = MODELS[name]
    extras = {"attributes": catalogue.attributes} if issubclass(kind, NeuralModel) else {}
    with seeded(options.seed, torch.device("cpu")):
        return kind(len(catalogue.vocabulary), preset=options.preset, **extras, **settings).float()


def checked_settings(name: str, preset: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Every setting of a model, with the changes converted to their types and checked."""
    base = MODELS[name].preset_settings(preset, changes)
    return asdict(checked(type(base), asdict(base) | changes))


@dataclass(frozen=True, eq=False)
class Fitted:
    name: str
    options: TrainOptions
    model: NextItemModel
    catalogue: Catalogue
    exclude_seen: bool
    learned: Learned
    read_options: ReadOptions
    split_options: SplitOptions
    training: dict[str, Any]
    """A record of the run, for people."""
    index: ItemIndex | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, NeuralModel):
            self.model.use_index(self.index)

    def header(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "items": self.model.num_items,
            "options": self.options.model_dump(mode="json"),
            "settings": asdict(self.model.settings),
            "exclude_seen": self.exclude_seen,
            "read_options": self.read_options.model_dump(mode="json", exclude_defaults=True),
            "split_options": self.split_options.model_dump(mode="json", exclude_defaults=True),
            "fingerprint": self.learned.fingerprint,
            "training": self.training,
        }

    def split_options_with(self, changes: SplitOptions) -> SplitOptions:
        """The split of training, unless `changes` names another."""
        given = changes.model_dump(exclude_unset=True)
        if given.keys() & {"split", "test_date"}:
            return changes
        saved = self.split_options.model_dump(include={"split", "test_fraction", "test_date"})
        return checked(SplitOptions, saved | given)

    def tensors(self) -> archive.Tensors:
        learned = {name: torch.tensor(array) for name, array in self.learned.to_arrays().items()}
        return (
            archive.with_prefix("weights", self.model.state_dict())
            | archive.with_prefix("catalogue", self.catalogue.to_tensors())
            | archive.with_prefix("learned", learned)
            | archive.with_prefix("index", self.index.to_tensors() if self.index else {})
        )

    def save(self, folder: Path) -> None:
        path = folder / archive.MODEL_FILE
        processes.by_writer(lambda: archive.write_archive(path, self.header(), self.tensors()))

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        if not (path := folder / archive.MODEL_FILE).is_file():
            unfinished = (folder / archive.CHECKPOINT_FILE).is_file()
            hint = "its training is unfinished: train with --resume" if unfinished else f"no {path}"
            raise InputError(f"{folder} holds no model ({hint})")
        header, tensors = archive.read_archive(path)
        try:
            return cls._from_archive(header, tensors, device)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error

    @classmethod
    def _from_archive(
        cls, header: dict[str, Any], tensors: archive.Tensors, device: torch.device
    ) -> Self:
        name, options = header["model"], checked(TrainOptions, header["options"])
        catalogue = Catalogue.from_tensors(archive.under_prefix("catalogue", tensors))
        settings = checked_settings(name, options.preset, header["settings"])
        model = build_model(name, options, settings, catalogue)
        model.load_state_dict(archive.under_prefix("weights", tensors))
        learned = archive.under_prefix("learned", tensors)
        index = None
        if parts := archive.under_prefix("index", tensors):
            channels = settings["hidden_channels"] + bool(settings["trend"])
            index = ItemIndex.from_tensors(parts, model.num_items, channels)
        return cls(
            name,
            options.model_copy(update={"device": str(device)}),
            model.to(device).freeze(),
            catalogue,
            header["exclude_seen"],
            Learned.from_arrays({key: tensor.numpy() for key, tensor in learned.items()}),
            checked(ReadOptions, header["read_options"]),
            checked(SplitOptions, header["split_options"]),
            header["training"],
            index,
        )
