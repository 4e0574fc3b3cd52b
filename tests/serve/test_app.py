import asyncio
import json
from collections import Counter

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from pyg_seqrec import Recommender
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.serve import create_app, schemas

JSON = {"content-type": "application/json"}


def together(app, *requests):
    """The answers to concurrent requests, each given as `(method, path, options)`."""

    async def send_all():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            calls = (client.request(method, path, **more) for method, path, more in requests)
            return await asyncio.gather(*calls)

    return asyncio.run(send_all())


def post(app, path, **options):
    return together(app, ("POST", path, options))[0]


def get(app, path, **options):
    return together(app, ("GET", path, options))[0]


@pytest.fixture(scope="module")
def app(trained):
    return create_app(trained("tagnn"))


@pytest.mark.parametrize("name", ["tagnn", "surge", "knn", "popular"])
def test_batched_answers_equal_lone_ones(trained, titles, name, monkeypatch):
    recommender = trained(name)
    app = create_app(recommender)
    histories = [["mug-1"], ["tent-1", "nope", "mug-2", "tent-1"], ["nope"], [], [260, "007"]]
    options = [{}, {"k": 3}, {"k": 500}, {"allow": ["mug-2", 260]}, {"allow": []}]
    options += [{"block": ["mug-1", "mug-2"]}, {"exclude_seen": True}, {"exclude_seen": False}]
    cases = [(history, more) for history in histories for more in options]
    expected = [recommender.recommend(history, **more) for history, more in cases]
    sizes, many = [], recommender.recommend_many

    def counted(histories, *arguments, **filters):
        sizes.append(len(histories))
        return many(histories, *arguments, **filters)

    monkeypatch.setattr(recommender, "recommend_many", counted)
    bodies = [{"items": history, **more} for history, more in cases]
    answers = together(app, *[("POST", "/recommend", {"json": body}) for body in bodies])

    assert sum(sizes) == len(cases) > len(sizes)
    titles = {} if name == "popular" else titles
    for answer, best in zip(answers, expected, strict=True):
        assert answer.json() == {
            "items": [
                {"item": item, "title": titles.get(item), "score": pytest.approx(score, abs=1e-5)}
                for item, score in best
            ],
            "unknown": best.unknown,
            "is_fallback": best.is_fallback,
        }


def test_integer_ids_go_out_as_text():
    big = 2**62 + 1
    app = create_app(Recommender("popular").fit([[big, 7], [big, 8]], progress=False))
    body = {"items": ["7", 9, "9", "007"], "allow": [big]}
    answer = post(app, "/recommend", json=body).json()
    assert [entry["item"] for entry in answer["items"]] == [str(big)]
    assert (answer["unknown"], answer["is_fallback"]) == (["9", "007"], False)
    assert get(app, "/items?q=8&limit=1").json() == {"items": [{"item": "8", "title": None}]}


@pytest.mark.parametrize("name", ["tagnn", "surge"])
@pytest.mark.parametrize("target", [None, 260])
def test_explain(trained, name, target):
    history = ["mug-1", "nope", "tent-1", "mug-2"]
    answer = post(create_app(trained(name)), "/explain", json={"items": history, "target": target})
    assert answer.json() == trained(name).explain(history, target).to_dict()
    TypeAdapter(schemas.ExplainAnswer).validate_json(answer.text, strict=True, extra="forbid")


def test_a_model_that_cannot_explain_says_so(app, trained):
    assert get(app, "/health").json()["can_explain"]
    knn = create_app(trained("knn"))
    health = {"status": "ok", "model": "knn", "num_items": 63, "can_explain": False}
    assert get(knn, "/health").json() == health
    answer = post(knn, "/explain", json={"items": ["mug-1"]})
    assert answer.status_code == 422
    assert "can explain" in answer.json()["detail"]


@pytest.mark.parametrize(
    ("query", "found"),
    [("BLUE mug", {"mug-1", "mug-2"}), ("étain", {"mug-2"}), ("(50%", {"mug-2"}), (".*", set())],
)
def test_search_matches_every_word_literally_in_any_case(app, query, found):
    items = get(app, "/items", params={"q": query}).json()["items"]
    assert {entry["item"] for entry in items} == found


def test_search_lists_the_most_popular_first(app):
    counts = Counter(item for session in generated_sessions(200, per_kind=6) for item in session)
    items = get(app, "/items?q=boots&limit=4").json()["items"]
    boots = sorted((count for item, count in counts.items() if "boots" in item), reverse=True)
    assert [counts[entry["item"]] for entry in items] == boots[:4]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/recommend", b"", "Invalid JSON"),
        ("/recommend", b'{"items": ["\xff"]}', "Invalid JSON"),
        ("/recommend", b'{"items": ["\\ud800"]}', "Invalid JSON"),
        ("/recommend", b'{"items": [' + b"9" * 5000 + b"]}", "Invalid JSON"),
        ("/recommend", b"[" * 100_000, "Invalid JSON"),
        ("/recommend", b"[]", "body: Input should be an object"),
        ("/recommend", b"{}", "items: Field required"),
        ("/recommend", b'{"items": "mug-1"}', "items: Input should be a valid array"),
        ("/recommend", b'{"items": ["a", NaN]}', "items.1: An id is text or an integer"),
        ("/recommend", b'{"items": [], "allow": [true]}', "allow.0: An id is"),
        ("/recommend", b'{"items": [], "k": 0}', "k: Input should be greater"),
        ("/recommend", b'{"items": [], "k": true}', "k: Input should be a valid integer"),
        ("/recommend", b'{"items": [], "top": 3}', "top: Extra inputs"),
        ("/explain", b'{"items": ["nope"]}', "knows no item"),
        ("/explain", b'{"items": ["mug-1"], "target": "nope"}', "does not know the item 'nope'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_with_its_cause(app, path, body, cause):
    answer = post(app, path, content=body, headers=JSON)
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


_IDS = st.sampled_from(["mug-1", "tent-1", 260]) | st.text() | st.integers()
_VALUES = st.lists(_IDS) | _IDS | st.none() | st.booleans() | st.floats()


@given(
    path=st.sampled_from(["/recommend", "/explain"]),
    items=st.lists(_IDS),
    more=st.dictionaries(st.sampled_from(["k", "allow", "block", "target"]), _VALUES, max_size=1),
    query=st.text(),
)
def test_no_input_is_a_server_error(app, path, items, more, query):
    answer = post(app, path, content=json.dumps({"items": items, **more}), headers=JSON)
    assert answer.status_code in (200, 422)
    assert get(app, "/items", params={"q": query}).status_code == 200


@pytest.mark.parametrize(
    ("field", "limit"),
    [
        ("items", schemas.MAX_HISTORY),
        ("allow", schemas.MAX_FILTER),
        ("block", schemas.MAX_FILTER),
        ("k", schemas.MAX_K),
    ],
)
def test_a_limit_is_reachable_and_named_when_passed(app, field, limit):
    def answer(size):
        value = size if field == "k" else ["mug-1"] * size
        return post(app, "/recommend", json={"items": ["mug-2"], field: value})

    assert answer(limit).status_code == 200
    assert (refusal := answer(limit + 1)).status_code == 422
    assert str(limit) in refusal.json()["detail"]


def test_a_large_body_is_refused_before_it_is_all_read(app):
    body = b'{"items": []}'.ljust(schemas.MAX_BODY_BYTES)
    assert post(app, "/recommend", content=body, headers=JSON).status_code == 200
    assert post(app, "/recommend", content=body + b" ", headers=JSON).status_code == 413
    unsent = [body] * 5

    async def chunks():
        while unsent:
            yield unsent.pop()

    assert post(app, "/recommend", content=chunks(), headers=JSON).status_code == 413
    assert len(unsent) == 3


def test_a_full_queue_gives_503_while_health_still_answers(trained):
    app = create_app(trained("popular"), max_queue=2)
    request = ("POST", "/recommend", {"json": {"items": []}})
    answers = together(app, request, request, request, ("GET", "/health", {}))
    assert [answer.status_code for answer in answers] == [200, 200, 503, 200]
    assert answers[2].headers["retry-after"] == "1"


def test_other_web_pages_are_shut_out(app):
    assert get(app, "/health", headers={"host": "[::1]:8000"}).status_code == 200
    assert get(app, "/health", headers={"host": "shop.test:8000"}).status_code == 400
    headers = {"origin": "http://shop.test", "access-control-request-method": "POST"}
    preflight, read = together(
        app,
        ("OPTIONS", "/recommend", {"headers": headers}),
        ("GET", "/items", {"headers": headers}),
    )
    assert "access-control-allow-origin" not in {*preflight.headers, *read.headers}
    form = post(app, "/recommend", content='{"items": []}', headers={"content-type": "text/plain"})
    assert form.status_code == 415


def test_openapi_states_the_limits_and_has_no_viewer(app):
    spec = get(app, "/openapi.json").json()
    assert set(spec["paths"]) == {"/recommend", "/explain", "/items", "/health"}
    fields = spec["components"]["schemas"]["RecommendBody"]["properties"]
    assert fields["items"]["maxItems"] == schemas.MAX_HISTORY
    assert get(app, "/docs").status_code == get(app, "/redoc").status_code == 404
