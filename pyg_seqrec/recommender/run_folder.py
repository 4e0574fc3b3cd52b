"""The folder that a training run saves into."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyg_seqrec.errors import InputError
from pyg_seqrec.recommender.archive import CHECKPOINT_FILE, MODEL_FILE
from pyg_seqrec.training.loop import DivergedError
from pyg_seqrec.training.processes import by_writer, is_writer


@contextmanager
def training_into(folder: Path, resume: bool, overwrite: bool) -> Iterator[Path]:
    """Check the folder before a long run, and give the path for its checkpoint.

    The checkpoint is removed when the run succeeds or diverges, and kept otherwise.
    """
    checkpoint, is_new = folder / CHECKPOINT_FILE, not os.path.exists(folder)
    by_writer(lambda: _check(folder, resume, overwrite))
    if not is_writer():
        yield checkpoint
        return
    try:
        yield checkpoint
    except DivergedError:
        checkpoint.unlink(missing_ok=True)
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        raise
    checkpoint.unlink(missing_ok=True)


def _check(folder: Path, resume: bool, overwrite: bool) -> None:
    checkpoint = folder / CHECKPOINT_FILE
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot save into {folder}: {nearest} is not a writable folder")
    if not overwrite:
        # A checkpoint beside a model is of a run that was already allowed to replace it.
        if os.path.exists(checkpoint) and not resume:
            raise InputError(f"{folder} holds an unfinished run: pass --resume, or --overwrite")
        if os.path.exists(folder / MODEL_FILE) and not os.path.exists(checkpoint):
            raise InputError(f"{folder} already holds a model: pass --overwrite to replace it")
