"""Which runs `benchmarks.accuracy` makes."""

from typing import NamedTuple

SEEDS = 3


class Data(NamedTuple):
    title: str
    file: str | None = None
    """Its place in the data folder, if it is not a named data set."""
    items: str | None = None
    negatives: str | int | None = None
    """For the sampled protocol: a file, or how many to draw."""


DATA = {
    "diginetica": Data("Diginetica"),
    "yoochoose1_64": Data("Yoochoose 1/64"),
    "lastfm": Data("LastFM", None, "LastFM_item2attributes.json", "LastFM_sample.txt"),
    "amazon-beauty": Data("Beauty", None, "Beauty_item2attributes.json", 99),
    "movielens": Data("MovieLens", "ml-latest-small/ratings.csv", "movies.csv"),
    "yoochoose-sample": Data("Yoochoose sample", "formats/gru4rec-train.tsv"),
    "diginetica-sample": Data("Diginetica sample", "formats/diginetica-item-views.csv"),
}
SESSIONS = ["diginetica", "yoochoose1_64"]
HISTORIES = ["lastfm", "amazon-beauty"]
SMALL = ["movielens", "yoochoose-sample", "diginetica-sample"]
SESSION_ABLATED, PAPER_ABLATED, SURGE_ABLATED = "yoochoose1_64", "yoochoose-sample", "lastfm"


def models(*names):
    return [name if "/" in name else f"{name}/default" for name in names]


SESSION_MODELS = models("popular", "knn", "srgnn", "tagnn")
PAPER_MODELS = ["srgnn/paper", "tagnn/paper"]
HISTORY_MODELS = models("popular", "knn", "surge", "surge/attributes")
SMALL_MODELS = models("popular", "knn", "tagnn", "surge")

# Each ablation's label and settings. A table's first row is what the others are set against.
SESSION_PARTS = {
    "tagnn/default": ("TAGNN", {}),
    "tagnn/no-graph": ("without the graph step", {"num_steps": 0}),
    "srgnn/default": ("without target attention (SR-GNN)", {}),
    "srgnn/no-graph": ("without either", {"num_steps": 0}),
}
PAPER_PARTS = {
    "tagnn/paper": ("TAGNN", {}),
    "tagnn/paper-no-graph": ("without the graph step", {"num_steps": 0}),
    "srgnn/paper": ("without target attention (SR-GNN)", {}),
    "srgnn/paper-no-graph": ("without either", {"num_steps": 0}),
}
SURGE_PARTS = {
    "surge/default": ("SURGE", {}),
    "surge/no-graph": ("without the learned graph", {"epsilon": 1}),
    "surge/no-cluster-score": ("without the cluster score", {"cluster_aware": False}),
    "surge/no-query-score": ("without the query score", {"query_aware": False}),
    "surge/no-pooling": ("without pooling and AUGRU", {"clusters": 0}),
    "surge/no-link": ("without `L_M`", {"link_weight": 0}),
    "surge/no-entropy": ("without `L_A`", {"entropy_weight": 0}),
    "surge/no-position": ("without `L_P`", {"position_weight": 0}),
}
HEAD_ALONE = {
    "surge/default": ("reranked", {}),
    "surge/head": ("the head, trained alone", {"rerank": False}),
}
_PRINTED = {"position_form": "printed", "position_weight": 1e-3}
POSITION_FORMS = {
    "surge/no-position": ("none", {"position_weight": 0}),
    "surge/printed": ("printed, 1e-3", _PRINTED),
    "surge/default": ("scale-free, 1e-3", {}),
    "surge/strong": ("scale-free, 1", {"position_weight": 1}),
    "surge/unplaced-none": ("none", {"num_positions": 0, "position_weight": 0}),
    "surge/unplaced-printed": ("printed, 1e-3", {"num_positions": 0, **_PRINTED}),
    "surge/unplaced": ("scale-free, 1e-3", {"num_positions": 0}),
}
ABLATIONS = SESSION_PARTS | PAPER_PARTS | SURGE_PARTS | HEAD_ALONE | POSITION_FORMS

CATALOGUES = [10_000, 40_000, 160_000, 640_000]
MEMORY_FORMS = {"srgnn": "SR-GNN", "tagnn": "TAGNN", "dense": "TAGNN, dense form"}
_LARGEST_DENSE = 40_000


def options_of(model, variant):
    options = {"preset": "paper"} if variant.startswith("paper") else {}
    return options | {"settings": ABLATIONS.get(f"{model}/{variant}", ("", {}))[1]}


def run_names():
    groups = [
        ("test", SESSIONS, [*SESSION_MODELS, *PAPER_MODELS]),
        ("test", HISTORIES, HISTORY_MODELS),
        ("test", SMALL, SMALL_MODELS),
        ("validation", [SESSION_ABLATED], SESSION_PARTS),
        ("validation", [PAPER_ABLATED], PAPER_PARTS),
        ("validation", [SURGE_ABLATED], SURGE_PARTS | POSITION_FORMS),
        ("validation", HISTORIES, HEAD_ALONE),
    ]
    one_seed = *PAPER_MODELS, *models("popular", "knn", "srgnn")
    for seed in range(SEEDS):
        for part, sets, names in groups:
            for model in names:
                if not seed or part != "test" or model not in one_seed:
                    yield from (f"{part}/{data}/{model}/{seed}" for data in sets)
    for size in CATALOGUES:
        forms = [form for form in MEMORY_FORMS if form != "dense" or size <= _LARGEST_DENSE]
        yield from (f"memory/diginetica/{form}/{size}/0" for form in forms)
