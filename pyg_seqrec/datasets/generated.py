"""Generated sessions, for the demo and for tests."""

import numpy as np

_GOODS = ("boots", "tent", "lamp", "mug", "book", "bike", "coat", "pan", "desk", "ball")


def generated_sessions(count: int = 3000, per_kind: int = 40, seed: int = 0) -> list[list[str]]:
    """Shoppers who move along one kind of goods, now and then looking back or changing kind."""
    random = np.random.default_rng(seed)
    appeal = 1 / np.arange(3, per_kind + 3)
    sessions = []
    for length in 1 + random.geometric(0.25, count):
        visits: list[tuple[int, int]] = []
        for draw in random.random(length):
            if not visits or draw < 0.1:
                number = random.choice(per_kind, p=appeal / appeal.sum())
                visits.append((int(random.integers(len(_GOODS))), int(number)))
            elif draw < 0.25:
                visits.append(visits[random.integers(len(visits))])
            else:
                kind, number = visits[-1]
                visits.append((kind, (number + random.geometric(0.3)) % per_kind))
        sessions.append([f"{_GOODS[kind]}-{number + 1}" for kind, number in visits])
    return sessions
