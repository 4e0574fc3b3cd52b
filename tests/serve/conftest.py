from functools import cache

import pyarrow as pa
import pytest

from pyg_seqrec import Recommender
from pyg_seqrec.datasets.generated import generated_sessions


@pytest.fixture(scope="session")
def titles():
    """Most items have none."""
    return {
        "mug-1": "Blue Enamel Mug",
        "mug-2": "Étain mug, blue (50%)",
        "tent-1": '<img src=x onerror="document.title=1"> & </svg>',
        "<b>odd</b>": "<i>Odd</i>",
    }


@pytest.fixture(scope="session")
def trained(titles):
    """`trained(name)` is a tiny model. The one called `popular` has no titles."""
    sessions = [*generated_sessions(200, per_kind=6), ["260", "007", "<b>odd</b>", "mug-1"]]
    items = pa.table({"item": list(titles), "title": list(titles.values())})

    @cache
    def train(name):
        options = {} if name in ("popular", "knn") else {"epochs": 1, "hidden_channels": 8}
        table = None if name == "popular" else items
        return Recommender(name, **options).fit(sessions, items=table, progress=False)

    return train
