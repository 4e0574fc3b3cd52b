import pytest

from pyg_seqrec import Recommender
from pyg_seqrec.datasets.generated import generated_sessions


@pytest.fixture(scope="session")
def clicks():
    return generated_sessions(150, per_kind=5)


@pytest.fixture(scope="session")
def tagnn(clicks):
    return Recommender("tagnn", epochs=2, hidden_channels=16).fit(clicks)


@pytest.fixture(scope="session", params=["tagnn", "srgnn", "surge", "popular", "knn"])
def fitted(request, clicks):
    return Recommender(request.param, epochs=1).fit(clicks)
