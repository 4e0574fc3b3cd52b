import errno
import os
import pickle

import pytest

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.recommender import archive

HISTORY = ["mug-1", "mug-2", "tent-3"]


def test_a_loaded_model_is_the_saved_one(fitted, tmp_path):
    fitted.save(tmp_path / "a" / "b")
    loaded = Recommender.load(tmp_path / "a" / "b")
    for history in (HISTORY, ["x"]):
        assert loaded.recommend(history, k=30) == fitted.recommend(history, k=30)
    assert loaded.describe() == fitted.describe()
    assert pickle.loads(pickle.dumps(loaded)).recommend(HISTORY) == loaded.recommend(HISTORY)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: data.replace(b"tagnn", b"srgnn"),
        lambda data: pickle.dumps(print),
    ],
)
def test_a_damaged_model_is_refused(tagnn, tmp_path, damage):
    tagnn.save(tmp_path)
    file = tmp_path / archive.MODEL_FILE
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        Recommender.load(tmp_path)


def test_a_newer_or_missing_model_is_refused(tagnn, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no model"):
        Recommender.load(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        tagnn.save(tmp_path)
    with pytest.raises(InputError, match="upgrade pyg-seqrec"):
        Recommender.load(tmp_path)


def test_a_full_disk_leaves_the_last_good_model_and_nothing_else(tagnn, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    tagnn.save(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(InputError, match="No space left"):
            Recommender("popular").fit([[1, 2]]).save(folder)
    assert os.listdir(tmp_path) == [archive.MODEL_FILE]
    assert Recommender.load(tmp_path).recommend(HISTORY) == tagnn.recommend(HISTORY)
