"""A generated click log of any size. Its structure is made up, so it says nothing of accuracy."""

import numpy as np
import pyarrow as pa

from pyg_seqrec.sequences import Sequences, offsets_of

TOPIC = 50


def generated_sequences(items, events, seed=0, mean_length=5):
    """Sessions that stay within a topic of 50 items, and now and then go back to an item.

    The first sessions go through the catalogue, so each item occurs. The rest favour some topics,
    by Zipf's law, and some items within each.
    """
    random = np.random.default_rng(seed)
    lengths = 1 + random.geometric(1 / (mean_length - 1), events // mean_length)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    topics = items // TOPIC
    topic = ((topics / 20 + 1) ** random.random(len(lengths)) * 20 - 20).astype(np.int64)
    clicks = topic[owners] * TOPIC + (TOPIC * random.random(len(owners)) ** 2).astype(np.int64)
    clicks[:items] = random.permuted(np.arange(items).reshape(-1, TOPIC), axis=1).ravel()
    (later,) = np.nonzero((owners[2:] == owners[:-2]) & (random.random(len(owners) - 2) < 0.3))
    later = later[later >= items]
    clicks[later + 2] = clicks[later]
    return Sequences(clicks, offsets_of(lengths)).take(random.permutation(len(lengths)))


def as_log(sequences):
    columns = sequences.owners, sequences.items, np.arange(len(sequences.items))
    return pa.table(dict(zip(["session_id", "item_id", "timestamp"], columns, strict=True)))
