"""Flags that several commands share."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import BaseModel

from pyg_seqrec.config.data import ReadOptions, SplitOptions
from pyg_seqrec.config.model import TrainOptions
from pyg_seqrec.errors import InputError

Data = Annotated[
    str,
    Parameter(help="A log file or glob, 'user item item' lines, a papers' split, or a data set."),
]
Folder = Annotated[Path, Parameter(help="The folder of a trained model.")]
Items = Annotated[str | None, Parameter(help="A table or JSON map of titles and attributes.")]
ItemsColumn = Annotated[str | None, Parameter(help="The id column of --items.")]
ItemsEncoding = Annotated[str | None, Parameter(help="The encoding of --items, if not --encoding.")]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value.")]
Device = Annotated[str, Parameter(help=TrainOptions.model_fields["device"].description)]
ExcludeSeen = Annotated[
    bool | None,
    Parameter(negative="--no-exclude-seen", help="Override the choice made in training."),
]
Reading = Annotated[
    ReadOptions | None, Parameter(name="*", group="Reading a log", negative_bool="no-")
]
Splitting = Annotated[SplitOptions | None, Parameter(name="*", group="Splitting and filtering")]
Training = Annotated[
    TrainOptions | None, Parameter(name="*", group="Model and training", negative_bool="no-")
]


def given(*options: BaseModel | None) -> dict[str, Any]:
    """The flags that the user set, as keyword arguments."""
    groups = (group.model_dump(exclude_unset=True) for group in options if group is not None)
    return {name: value for group in groups for name, value in group.items()}


def locate(data: str) -> str:
    from pyg_seqrec.datasets.files import resolve

    return resolve(data)


def extra(name: str) -> ModuleType:
    """The module of an optional extra."""
    try:
        return import_module(f"pyg_seqrec.{name}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}: in the checkout, run pip install '.[{name}]'"
        ) from None
