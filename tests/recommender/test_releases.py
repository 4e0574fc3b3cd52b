"""What a release saved opens, whole, in every later one."""

import gzip
import json
import shutil

import pytest
import torch
from pytest import approx

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.recommender import archive
from pyg_seqrec.training import Trainer
from tests.recommender.save_release import FORMATS

RECORDS = {
    version: json.loads(gzip.decompress((FORMATS / f"{version}/expected.json.gz").read_bytes()))
    for version in range(1, archive.FORMAT_VERSION + 1)
}
MODELS = [(version, name) for version, record in RECORDS.items() for name in record["models"]]


def assert_holds(found, saved):
    """Later releases may add to what was saved."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_holds(found[key], value)
    elif isinstance(saved, torch.Tensor):
        assert torch.equal(found, saved)
    else:
        assert found == saved


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_a_released_model_recommends_as_it_did_and_loses_nothing(version, name, tmp_path):
    folder, record = FORMATS / str(version) / name, RECORDS[version]
    model = Recommender.load(folder)
    model.save(tmp_path)
    for history, expected in zip(record["histories"], record["models"][name], strict=True):
        found = dict(model.recommend(history, k=5))  # tied items may change places
        assert found == approx({item: expected[item] for item in found}, abs=1e-4)
        if not name.endswith("index"):
            assert [*found.values()] == approx([*expected.values()][:5], abs=1e-4)
        assert len(found) == 5

    (header, tensors), (saved_header, saved) = (
        archive.read_archive(each / archive.MODEL_FILE) for each in (tmp_path, folder)
    )
    assert_holds(header, saved_header)
    # Parquet's bytes name the library that wrote them.
    assert_holds(tensors, {key: t for key, t in saved.items() if not key.startswith("catalogue/")})


@pytest.mark.parametrize("version", RECORDS)
def test_a_released_model_keeps_its_titles_and_knows_what_it_learned(version):
    model, clicks = Recommender.load(FORMATS / f"{version}/surge"), RECORDS[version]["clicks"]
    best = model.recommend_batch(clicks[:1]).to_pydict()
    assert best["title"] == [item.upper() for item in best["item"]] != []
    assert model.evaluate(clicks).figures["hr@10"] > 0.4
    with pytest.raises(InputError, match="learned"):
        model.evaluate(clicks, everything=True)


@pytest.mark.parametrize("version", RECORDS)
def test_a_released_checkpoint_resumes_from_all_that_it_holds(version, tmp_path, monkeypatch):
    path = tmp_path / archive.CHECKPOINT_FILE
    shutil.copy(FORMATS / str(version) / path.name, path)
    (header, tensors), run = archive.read_archive(path), Trainer.run

    def checked_run(trainer, *arguments):
        assert_holds(
            trainer.checkpoint()._asdict(), {"tensors": tensors, "position": header["position"]}
        )
        return run(trainer, *arguments)

    monkeypatch.setattr(Trainer, "run", checked_run)
    record = RECORDS[version]
    model = Recommender(**record["checkpoint"]).fit(record["clicks"], checkpoint=path, resume=True)
    earlier = header["position"]["report"]["validation"]
    assert model.describe()["training"]["validation"][: len(earlier)] == earlier != []
