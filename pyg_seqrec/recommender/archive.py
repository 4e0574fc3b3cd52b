"""The file format of models and checkpoints: one safetensors file with a JSON header."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pyg_seqrec.atomic import atomic_path
from pyg_seqrec.errors import InputError

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"

Tensors = dict[str, Tensor]


def write_archive(path: Path, header: dict[str, Any], tensors: Tensors) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "header": text,
        "sha256": digest(text, tensors),
    }
    is_new = not os.path.exists(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path.parent}: {error.strerror}") from error
    try:
        with atomic_path(path) as partial:
            safetensors.torch.save_file(tensors, partial, metadata)
    except safetensors.SafetensorError as error:
        raise InputError(f"cannot write {path}: {error}") from error
    finally:
        if is_new and not any(path.parent.iterdir()):
            path.parent.rmdir()


def read_archive(path: Path) -> tuple[dict[str, Any], Tensors]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that nothing depends on the file staying as it is.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version = int(metadata["format_version"])
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged or not from pyg-seqrec ({error})") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads: upgrade pyg-seqrec"
        )
    if metadata.get("sha256") != digest(metadata.get("header", ""), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return json.loads(metadata["header"]), tensors


def digest(text: str, tensors: Tensors) -> str:
    checksum = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        array = tensor.detach().cpu().contiguous().numpy()
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.data)
    return checksum.hexdigest()


def with_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}/"
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
