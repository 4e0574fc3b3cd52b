import numpy as np
import pandas as pd
import pytest
import torch

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.recommender.comparison import compare, with_baselines

NEURAL = ["tagnn", "srgnn", "surge"]


@pytest.fixture
def goods():
    kinds = sorted({item.split("-")[0] for session in generated_sessions(99) for item in session})
    rows = [
        (f"{kind}-{n}", f"The {kind} {n}", kind) for kind in kinds for n in [1, 2, 3, 4, 5, "new"]
    ]
    return pd.DataFrame(rows, columns=["item", "title", "category"])


@pytest.mark.parametrize("name", NEURAL)
def test_an_item_with_attributes_and_no_clicks_is_recommended_after_its_kind(name, goods, tmp_path):
    Recommender(name, epochs=5).fit(generated_sessions(400, 5), items=goods).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    new = [item for item in goods["item"] if item.endswith("new")]
    histories = [[item.replace("new", "1"), item.replace("new", "2")] for item in new]
    table = recommender.recommend_batch(histories, k=1, allow=new)
    assert sum(a == b for a, b in zip(table["item"].to_pylist(), new, strict=True)) >= 8
    assert table["title"][0].as_py() == f"The {table['item'][0].as_py().replace('-', ' ')}"


def test_baselines_take_only_the_titles(clicks, goods):
    catalogue = Recommender("knn").fit(clicks, items=goods).catalogue
    assert (catalogue.title("mug-1"), catalogue.title("mug-new")) == ("The mug 1", None)


def test_an_items_file_of_other_ids_is_refused(goods):
    with pytest.raises(InputError, match="no id in the items file"):
        Recommender("tagnn").fit([[1, 2]], items=goods)


@pytest.mark.parametrize("name", [*NEURAL, "knn"])
def test_an_update_adds_new_items_and_keeps_the_old(name, clicks, tmp_path):
    Recommender(name, epochs=3).fit(clicks).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    old_ids = recommender.catalogue.vocabulary.ids.to_pylist()
    recommender.update([["kite-1", "kite-2"], ["sail-1", "sail-2"]] * 600 + clicks).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    assert recommender.catalogue.vocabulary.ids.to_pylist()[: len(old_ids)] == old_ids
    assert recommender.recommend(["sail-1"], k=1, exclude_seen=True)[0].item == "sail-2"


@pytest.mark.parametrize("earlier_items", [False, True])
def test_an_update_starts_from_the_earlier_weights(clicks, goods, earlier_items):
    earlier = Recommender("tagnn", epochs=1).fit(
        clicks, items=goods[:12] if earlier_items else None
    )
    later = Recommender("tagnn", epochs=1, learning_rate=1e-12)
    later.fit([["mug-1", "kite-1"]], start_from=earlier, items=goods)
    after = dict(later.model.named_parameters())
    for name, before in earlier.model.named_parameters():
        torch.testing.assert_close(after[name][: len(before)], before)
    with pytest.raises(InputError, match="cannot change the size"):
        Recommender("tagnn", hidden_channels=8).fit(clicks, start_from=earlier)
    with pytest.raises(InputError, match="the earlier model is tagnn"):
        Recommender("srgnn").fit(clicks, start_from=earlier)


def test_knn_keeps_its_sequences_in_an_update_when_they_are_as_many_as_the_items():
    recommender = Recommender("knn").fit([[1, 2], [2, 3], [3, 1]]).update([[4, 5]])
    assert recommender.model.lengths.tolist() == [2] * 4


@pytest.mark.parametrize("owner", ["session", "user"])
def test_dated_sessions_follow_the_trend_through_saves_and_small_updates(owner, tmp_path):
    # The lamp is the likelier over the whole log, and the mug at its end. The file is newest first.
    pairs = [["desk", "lamp" if n < 2000 else "mug"] for n in range(3000)]
    rows = [(n, item, 2 * n + step) for n in range(3000) for step, item in enumerate(pairs[n])]
    log = pd.DataFrame(rows[::-1], columns=[owner, "item", "timestamp"])
    Recommender("srgnn", epochs=3, learning_rate=0.03).fit(log).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    assert recommender.recommend(["desk"])[0].item == {"session": "mug", "user": "lamp"}[owner]

    trend = recommender.model.trend
    torch.testing.assert_close(recommender.update([["desk", "lamp"]]).model.trend, trend)
    later = Recommender("srgnn", settings={"trend": 0}).fit(pairs[:9], start_from=recommender)
    assert later.model.trend is None


def test_a_later_file_of_titles_keeps_the_attributes(clicks, goods):
    recommender = Recommender("srgnn", epochs=1).fit(clicks, items=goods)
    before = recommender.catalogue.attributes.to_lists()
    recommender.update(clicks, items=goods[["item"]].assign(title="renamed"))
    assert recommender.catalogue.attributes.to_lists() == before
    assert recommender.catalogue.title("mug-new") == "renamed"


def test_the_callers_torch_modes_and_number_types_do_not_matter(clicks, tmp_path):
    expected = Recommender(epochs=1, settings={"num_steps": 2}).fit(clicks).recommend(["mug-1"])
    with torch.inference_mode():
        Recommender(epochs=1, settings={"num_steps": np.int64(2)}).fit(clicks).save(tmp_path)
    assert Recommender.load(tmp_path).recommend(["mug-1"]) == expected


def test_the_test_part_is_never_learned_from(clicks):
    changed = [[*session[:-1], "leak"] for session in clicks]
    first, second = (
        Recommender("tagnn", epochs=1).fit(x, hold_out=True) for x in (clicks, changed)
    )
    assert first.recommend(["mug-1"], k=99) == second.recommend(["mug-1"], k=99)
    assert second.evaluate(changed).figures["hr@20"] == 0


def test_evaluate_measures_what_recommend_returns(clicks):
    recommender = Recommender("surge", epochs=1, settings={"shortlist": 25}).fit(
        clicks, hold_out=True
    )
    lists = recommender.recommend_many([session[:-1] for session in clicks], k=10)
    hits = [session[-1] in dict(best) for session, best in zip(clicks, lists, strict=True)]
    assert recommender.evaluate(clicks).figures["hr@10"] == pytest.approx(sum(hits) / len(hits))


def test_evaluate_refuses_rows_that_were_learned(tagnn, clicks):
    with pytest.raises(InputError, match="learned from"):
        tagnn.evaluate(clicks)


def test_tagnn_and_knn_beat_popular_beyond_noise():
    contenders = compare(generated_sessions(800, 10), with_baselines(["tagnn"], {}))
    popular, knn, tagnn = (each.intervals["hr@10"] for each in contenders)
    assert popular[1] < min(knn[0], tagnn[0])
