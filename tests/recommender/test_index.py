import json
import pickle
import sys

import numpy as np
import pytest
from pytest import approx

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.cli import main
from pyg_seqrec.datasets.generated import generated_sessions

pytest.importorskip("faiss")
CLICKS, OTHERS = (generated_sessions(2500, per_kind=200, seed=seed) for seed in (0, 1))
HISTORIES = [session[: 1 + n % len(session)] for n, session in enumerate(OTHERS[:800])]


@pytest.fixture(scope="module", params=["tagnn", "srgnn", "surge"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    settings = {"shortlist": 24} if request.param == "surge" else {}
    model = Recommender(request.param, epochs=2, hidden_channels=15, settings=settings)
    model.fit(CLICKS).save(folder)
    return folder


def lists(recommender, **filters):
    return [dict(best) for best in recommender.recommend_many(HISTORIES, 20, **filters)]


def recall(found, exact):
    return np.mean([len(a.keys() & b.keys()) / 20 for a, b in zip(found, exact, strict=True)])


def test_the_reported_recall_holds_on_other_histories_and_scores_stay_exact(folder):
    recommender = Recommender.load(folder)
    exact = lists(recommender)
    for wanted in (0.7, 0.98):
        report, found = recommender.build_index(CLICKS, wanted), lists(recommender)
        assert wanted - 0.01 <= recall(found, exact) == approx(report["recall@20"], abs=0.04)
        assert wanted > 0.9 or recall(found, exact) < 1
        for a, b in zip(found, exact, strict=True):
            assert all(a[item] == approx(b[item], abs=1e-4) for item in a.keys() & b.keys())
    recommender.drop_index()
    assert lists(recommender) == exact


def test_filters_hold_and_lists_stay_full(folder):
    recommender = Recommender.load(folder)
    few = recommender.catalogue.vocabulary.ids[::40].to_pylist()
    exact = lists(recommender, allow=few), recommender.recommend(HISTORIES[0], 1000)
    recommender.build_index(CLICKS, 0.7)
    assert (lists(recommender, allow=few), recommender.recommend(HISTORIES[0], 1000)) == exact
    found = lists(recommender, block=few, exclude_seen=True)
    for history, best in zip(HISTORIES, found, strict=True):
        assert len(best) == 20 and not best.keys() & {*history, *few}


def test_it_is_saved_and_without_faiss_the_model_is_exact_and_whole(folder, tmp_path, monkeypatch):
    recommender = Recommender.load(folder)
    exact = lists(recommender)
    recommender.build_index(CLICKS, 0.7)
    recommender.save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "faiss", None)
        bare = Recommender.load(tmp_path)
        assert lists(bare) == exact
        bare.save(tmp_path)
        with pytest.raises(InputError, match=r"\[index\]"):
            bare.build_index(CLICKS)
    loaded = Recommender.load(tmp_path)
    assert lists(loaded) == lists(pickle.loads(pickle.dumps(loaded))) == lists(recommender) != exact
    assert "index" not in loaded.update(OTHERS[:50]).describe()["training"]


def test_the_command_adds_and_removes_it(folder, tmp_path, capsys):
    Recommender.load(folder).save(model := tmp_path / "model")
    data = tmp_path / "users.txt"
    data.write_text("".join(f"u{n} {' '.join(items)}\n" for n, items in enumerate(CLICKS)))
    assert main(["index", str(model), str(data), "--recall", "0.9", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report == Recommender.load(model).describe()["training"]["index"]
    assert [main(["index", str(model), *flags]) for flags in ([], ["--remove"])] == [2, 0]
    assert Recommender.load(model).describe() == Recommender.load(folder).describe()


def test_what_cannot_be_indexed(tagnn, clicks):
    for recommender, histories, recall, message in [
        (tagnn, clicks, 0.9, "needs 1,000 items"),
        (tagnn, clicks, 98, "between 0 and 1"),
        (tagnn, [["unknown"] * 500], 0.9, "events of known items"),
        (Recommender("knn").fit(clicks), clicks, 0.9, "inner products"),
    ]:
        with pytest.raises(InputError, match=message):
            recommender.build_index(histories, recall)


def test_a_list_does_not_depend_on_the_batch_or_on_freezing_again(folder):
    recommender = Recommender.load(folder)
    heavy = [item for session in CLICKS[:400] for item in session]
    exact = recommender.recommend(heavy, 20, exclude_seen=True)
    recommender.build_index([*CLICKS[:300], heavy], 0.7)
    together = recommender.recommend_many([heavy, *HISTORIES[:60]], 20, exclude_seen=True)
    recommender.model.freeze()
    alone = [recommender.recommend(each, 20, exclude_seen=True) for each in HISTORIES[:60]]
    assert recall(map(dict, together), map(dict, [exact, *alone])) > 0.995  # but for rounding
