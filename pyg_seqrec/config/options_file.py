"""The JSON file of options that `tune` writes and `train` reads."""

import json
from pathlib import Path
from typing import Any

from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.errors import InputError


def write_options(path: Path, options: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(options, indent=2).encode() + b"\n")


def read_options(path: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """The file's `model` and `TrainOptions`, under `changes`."""
    try:
        options = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read the options in {path}: {error}") from None
    if not isinstance(options, dict) or not isinstance(options.get("settings", {}), dict):
        raise InputError(f"{path} and its `settings` must be JSON objects")
    if not isinstance(options.get("model", ""), str):
        raise InputError(f"the model in {path} must be a name")
    settings = options.get("settings", {}) | changes.get("settings", {})
    # A setting can be given in two ways, and either way of a change must win.
    kept = {
        name: value for name, value in options.items() if name not in changes.get("settings", {})
    }
    return kept | changes | {"settings": settings}
