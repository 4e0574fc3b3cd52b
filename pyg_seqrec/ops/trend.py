"""How much more, or less, each item is in demand at the end of a log than over all of it."""

import numpy as np
from numpy.typing import NDArray

from pyg_seqrec.sequences import Ints

_REACHES = 0.005, 0.02, 0.08, 0.3
"""The shares of the log over which an event's weight falls by a factor of e."""
_FORECAST_SHARE = 0.04
_MIN_FORECAST_EVENTS = 200
_ROUNDS = 60


def log_trend(events: Ints, num_items: int) -> NDArray[np.float64]:
    """The log of each item's forecast share over its share of all `events`, given oldest first.

    The forecast mixes recent counts of several reaches, all-time counts and a uniform share, in the
    proportions that best predict the last events from the earlier ones. So without drift it is
    nearly flat. An item with no event gets 0, as does every item of a very short log.
    """
    trend, held = np.zeros(num_items), int(len(events) * _FORECAST_SHARE)
    if held < _MIN_FORECAST_EVENTS:
        return trend
    counts = np.bincount(events, minlength=num_items)
    is_seen = counts > 0
    items, times = np.unique(events[-held:], return_counts=True)
    likelihoods = _shares(events[:-held], is_seen)[:, items]
    mix = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(_ROUNDS):  # expectation-maximisation
        mix *= likelihoods @ (times / (mix @ likelihoods)) / held
    # Smoothed, as the model's own idea of a rare item's share is.
    overall = (counts + 1) / (len(events) + is_seen.sum())
    return np.log(mix @ _shares(events, is_seen) / overall, out=trend, where=is_seen)


def _shares(events: Ints, is_seen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """A distribution over the items for each reach, for all time, and the uniform one."""
    age = np.linspace(1, 0, len(events))
    counts = [np.bincount(events, np.exp(-age / r), len(is_seen)) for r in (*_REACHES, np.inf)]
    return np.stack([each / each.sum() for each in (*counts, is_seen)])
