"""What a release saved opens, whole, in every later one."""

import gzip
import json
import shutil
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.recommender import archive
from pyg_seqrec.training import Trainer
from tests.recommender.save_release import FORMATS

RECORDS = {
    version: json.loads(gzip.decompress((FORMATS / f"{version}/expected.json.gz").read_bytes()))
    for version in range(1, archive.FORMAT_VERSION + 1)
}
MODELS = [(version, name) for version, record in RECORDS.items() for name in record["models"]]
close = partial(pytest.approx, rel=1e-4, abs=5e-5)


def contents(folder):
    """With Parquet decoded, since its bytes name the library that wrote them."""
    header, parts = archive.read_archive(folder / archive.MODEL_FILE)
    for name in ("catalogue/items", "catalogue/names"):
        parts[name] = pq.read_table(pa.BufferReader(parts[name].numpy().tobytes())).to_pydict()
    return parts | {"header": header}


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
    for history, pairs in record["models"][name]:
        found, expected = dict(model.recommend(history, k=5)), dict(pairs)
        assert found == close({item: expected[item] for item in found})
        if name.endswith("index"):
            assert len(found.keys() & [*expected][:5]) >= 3
        else:  # tied items may change places
            assert [*found.values()] == close([*expected.values()][:5])

    assert_holds(contents(tmp_path), contents(folder))


@pytest.mark.parametrize("version", RECORDS)
@pytest.mark.parametrize("name", ["surge", "dated"])
def test_a_released_model_reads_its_log_and_knows_what_it_learned(version, name):
    model, record = Recommender.load(FORMATS / str(version) / name), RECORDS[version]
    log = pa.Table.from_pylist(record["dated"]) if name == "dated" else record["clicks"]
    assert model.evaluate(log).figures["hr@10"] > 0.8
    with pytest.raises(InputError, match="learned"):
        model.evaluate(log, everything=True)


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
