import numpy as np

from pyg_seqrec.ops.trend import log_trend

RANDOM = np.random.default_rng(0)
STEADY = RANDOM.zipf(1.5, 40_000) % 50


def test_a_log_without_drift_has_almost_no_trend():
    trend = log_trend(STEADY, 50)
    assert np.abs(trend[STEADY]).mean() < 0.1


def test_an_item_that_takes_anothers_place_rises_as_that_falls():
    events, is_late = STEADY.copy(), np.arange(len(STEADY)) >= 30_000
    events[is_late & (STEADY == 1)] = 50
    trend = log_trend(events, 52)
    # It has a quarter of the log to itself, so its share is now four times its overall one.
    assert abs(trend[50] - np.log(4)) < 0.15
    assert trend[1] < -2
    assert abs(trend[2]) < 0.1
    assert trend[51] == 0


def test_a_short_log_has_none():
    assert not log_trend(np.arange(100).repeat(10), 100).any()
