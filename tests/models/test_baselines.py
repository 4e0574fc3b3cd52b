import math
from collections import Counter

import torch
from hypothesis import given

from pyg_seqrec.models import Popular, SessionKNN
from pyg_seqrec.sequences import Sequences
from tests.strategies import batch_of, sessions


def naive_knn(s, training, history):
    counts = Counter(item for sequence in training for item in sequence)
    ages = {item: len(history) - 1 - place for place, item in enumerate(history)}
    found = []
    for number, sequence in enumerate(training):
        if shared := sorted(ages.keys() & set(sequence), key=ages.get):
            idf = {i: math.log1p((len(training) + 1) / (counts[i] + 1)) for i in shared}
            overlap = sum(s.age_decay ** ages[i] * idf[i] ** s.idf_power for i in shared)
            age = 1 - number / max(len(training) - 1, 1)
            match = len(sequence) - 1 - sequence[::-1].index(shared[0])
            weight = math.exp(-s.recency * age) / len(sequence) ** s.length_power
            found.append((overlap * weight, sequence, match))
    nearest = sorted(found, reverse=True)[: s.neighbours]
    scores = [1e-6 * counts[item] / max(counts.values()) for item in range(10)]
    for similarity, sequence, match in nearest:
        for place, item in enumerate(sequence):
            side = 1 if place > match else s.backward_weight if place < match else 0
            vote = side * s.step_decay ** (abs(place - match) - 1)
            scores[item] += vote * similarity / sum(each[0] for each in nearest)
    for age, item in enumerate(reversed(history)):
        scores[item] += s.repeat_weight * s.age_decay**age
    return scores


@given(sessions, sessions)
def test_knn_equals_its_definition(training, histories):
    model = SessionKNN(10, neighbours=3, length_power=0.5)
    model.observe(Sequences.from_lists(training))
    expected = [naive_knn(model.settings, training, history) for history in histories]
    scores = model.score(batch_of(histories), torch.arange(10))
    torch.testing.assert_close(scores, torch.tensor(expected), rtol=1e-4, atol=1e-8)


def test_knn_minds_the_order():
    model = SessionKNN(5, repeat_weight=0, recency=0)
    model.observe(Sequences.from_lists([[0, 1, 2], [3, 4]]))
    assert model.top_k(batch_of([[3, 1], [1, 3]]), 1).items.tolist() == [[2], [4]]


def test_popular_scores_are_shares_of_events():
    model = Popular(4)
    model.observe(Sequences.from_lists([[2, 2, 0], [2]]))
    scores, items = model.top_k(batch_of([[1]]), 2)
    assert (scores.tolist(), items.tolist()) == ([[0.75, 0.25]], [[2, 0]])
