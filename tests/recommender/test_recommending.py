import logging

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_seqrec import InputError, Recommender

HISTORY = ["mug-1", "mug-2", "tent-3"]


def items(recommendations):
    return [each.item for each in recommendations]


def test_a_batch_gives_what_single_calls_give(fitted):
    histories = [HISTORY, ["nothing"], ["tent-1"], [], ["mug-1"] * 300]
    table = fitted.recommend_batch(histories, k=4)
    assert table.column_names == ["sequence", "rank", "item", "score"]
    for number, rows in table.to_pandas().groupby("sequence"):
        alone = fitted.recommend(histories[number], k=4)
        assert list(rows["rank"]) == [1, 2, 3, 4]
        assert list(rows["item"]) == items(alone)
        assert list(rows["score"]) == pytest.approx([each.score for each in alone], abs=1e-4)
    assert len(table) == 20
    assert table.schema.metadata == {b"unknown_events": b"1", b"fallback_histories": b"2"}


def test_unknown_items_are_skipped_and_reported(fitted):
    result = fitted.recommend(["x", *HISTORY, "y", "x"])
    assert result == fitted.recommend(HISTORY)
    assert (result.unknown, result.is_fallback) == (["x", "y"], False)


def test_with_no_known_item_it_gives_popular_items_and_says_so(fitted, clicks):
    result = fitted.recommend(["x"], k=3)
    counts = pd.Series([item for session in clicks for item in session]).value_counts()
    assert result.is_fallback
    assert list(counts[items(result)]) == list(counts[:3])


def test_filters_keep_the_order_of_the_rest(fitted):
    everything = fitted.recommend(HISTORY, k=10**9)
    assert len(everything) == fitted.model.num_items
    scores, ranked = dict(everything), items(everything)
    allow, block = [*ranked[::2], "x"], [*ranked[:3], "y"]
    result = fitted.recommend(HISTORY, 5, allow=allow, block=block, exclude_seen=True)
    expected = [item for item in ranked if item in allow and item not in block + HISTORY]
    assert set(items(result)) <= set(expected)
    assert [each.score for each in result] == pytest.approx(
        [scores[i] for i in expected[:5]], abs=1e-4
    )
    assert fitted.recommend(HISTORY, allow=[]) == fitted.recommend(["x"], allow=[]) == []


def test_seen_items_are_excluded_only_where_items_do_not_repeat(tagnn, caplog):
    with caplog.at_level(logging.INFO, "pyg_seqrec"):
        once = Recommender("knn", max_events=1).fit([[1, 2, 3], [3, 2, 4]])
    assert "seen items are excluded" in caplog.text
    assert (once.exclude_seen, tagnn.exclude_seen) == (True, False)
    assert sorted(items(once.recommend([1, 2]))) == [3, 4]  # by the whole history
    assert len(once.recommend([1, 2], exclude_seen=False)) == 4
    assert not Recommender("knn", exclude_seen=False).fit([[1, 2, 3]]).exclude_seen


def test_ids_match_by_their_text_and_come_back_as_they_were_given():
    numbers, texts = (Recommender("knn").fit([ids]) for ids in ([260, 7], ["260", "007", "7"]))
    for history in (["260"], [260], np.array([260]), torch.tensor([260])):
        assert items(numbers.recommend(history)) == [7]
    assert items(texts.recommend([260], k=1)) == ["007"]
    assert numbers.recommend(["007"]).unknown == ["007"]


def test_a_frame_of_histories_keeps_its_session_ids(tagnn):
    frame = pd.DataFrame({"session": ["b", "a", "b"], "item": HISTORY, "time": [2, 1, 1]})
    rows = tagnn.recommend_batch(frame, k=1).to_pylist()
    assert {row["sequence"]: row["item"] for row in rows} == {
        "a": tagnn.recommend(["mug-2"])[0].item,
        "b": tagnn.recommend(["tent-3", "mug-1"])[0].item,
    }
    assert len(tagnn.recommend_batch([])) == 0


@pytest.mark.parametrize("name", ["tagnn", "srgnn", "surge"])
def test_explain(name, clicks):
    recommender = Recommender(name, epochs=1, max_events=3).fit(clicks)
    history = ["tent-1", "mug-1", "x", "mug-2", "mug-3"]
    item, score = recommender.recommend(history, k=5)[-1]
    explanation = recommender.explain(history, item)
    assert explanation.score == pytest.approx(score, abs=1e-4)
    assert [event[:2] for event in explanation.events] == [(2, "mug-1"), (4, "mug-2"), (5, "mug-3")]
    assert sum(event.weight for event in explanation.events) == pytest.approx(1)
    assert {position for edge in explanation.edges for position in edge} <= {2, 4, 5}
    assert (explanation.events[0].cluster is not None) == (name == "surge")
    assert explanation.unknown == ["x"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.recommend(HISTORY, k=0), "k must be"),
        (lambda r: r.recommend(HISTORY, k=2.5), "k must be"),
        (lambda r: r.recommend("mug-1"), "list of item ids"),
        (lambda r: r.recommend([1.0]), "text or integers"),
        (lambda r: r.recommend(HISTORY, block="mug-1"), "block must be"),
        (lambda r: r.recommend_batch(HISTORY), "list of item ids"),
        (lambda r: r.explain(HISTORY, "x"), "does not know"),
        (lambda r: r.explain(["x"], "mug-1"), "no item of this history"),
        (lambda r: r.fit([[1], [2]]), "two events"),
        (lambda r: r.fit([[1, 2]], colour="red"), "unknown option 'colour'"),
        (lambda _: Recommender("tagnn").recommend([1]), "not fitted"),
        (lambda _: Recommender("gru"), "unknown model"),
        (lambda _: Recommender("tagnn", epoch=3), "unknown option 'epoch'"),
        (lambda _: Recommender("tagnn", epochs=0), "bad epochs 0"),
        (lambda _: Recommender("tagnn", epsilon=0.1), "no setting 'epsilon'"),
        (lambda _: Recommender("tagnn", settings={"samples": "many"}), "bad samples"),
        (lambda _: Recommender("surge", epsilon=1.5), "bad epsilon"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(tagnn, call, message):
    before = tagnn.recommend(HISTORY)
    with pytest.raises(InputError, match=message):
        call(tagnn)
    assert tagnn.recommend(HISTORY) == before
