"""One run of `benchmarks.accuracy`, and what is measured of it."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.accuracy_plan import DATA, options_of
from benchmarks.dense_tagnn import dense_scores, pad
from benchmarks.measure import isolated
from benchmarks.tagnn import BATCH, sample
from pyg_seqrec import InputError, Recommender, metrics, read_log
from pyg_seqrec.data import SequenceDataset, session_batch
from pyg_seqrec.datasets.files import SOURCES, resolve
from pyg_seqrec.logs import split_log
from pyg_seqrec.logs.split import validation_split
from pyg_seqrec.models import SRGNN, TAGNN
from pyg_seqrec.models.surge_blend import TERMS
from pyg_seqrec.models.surge_histories import embed
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Ranker
from pyg_seqrec.training.evaluation import draw_negatives

METRIC = "ndcg@10"
NEGATIVES = 99


def path_of(data, folder):
    if data in SOURCES:
        return Path(resolve(data)) if folder is None else folder / data / SOURCES[data].log
    if folder is None:
        raise InputError(f"{data} is not downloaded for you: give --data, with {DATA[data].file}")
    return folder / DATA[data].file


def run(name, folder, work, device):
    part, data, model, variant, seed = name.split("/")
    path, splitting = path_of(data, folder), {}
    if part == "memory":
        return {"megabytes": isolated(paper_step, path, model, int(variant))[1]}
    log = read_log(path)
    if part == "validation":
        split = split_log(log)
        log, splitting = split.train, validation_split(split).options.model_dump(exclude_unset=True)

    checkpoint = work / "checkpoint.safetensors"
    is_resumed = checkpoint.exists()
    recommender = Recommender(model, seed=int(seed), device=device, **options_of(model, variant))
    recommender.fit(
        log,
        items=path.with_name(DATA[data].items) if variant == "attributes" else None,
        hold_out=True,
        checkpoint=checkpoint,
        resume=True,
        progress=False,
        **splitting,
    ).save(work)
    training, full = recommender.describe()["training"], recommender.evaluate(log)
    result = {"full": full.figures, "epochs": training.get("epochs"), "device": device}
    if part == "test" and (negatives := DATA[data].negatives):
        negatives = path.with_name(negatives) if isinstance(negatives, str) else negatives
        result["sampled"] = recommender.evaluate(log, negatives=negatives).figures
    if getattr(recommender.model, "blend", None) is not None:
        if variant == "default":
            result["rerank"] = rerank_gains(recommender, log, full)
            result["weights"] = recommender.model.blend.weight.tolist()
        if part == "validation":
            result["network"] = network_figures(recommender, split_log(log).test)
    checkpoint.unlink(missing_ok=True)
    return result | {"seconds": None if is_resumed else training["seconds"]}


@contextmanager
def weighted(model, **changes):
    weight = model.blend.weight
    model.blend.weight = weight.new_tensor(
        [changes.get(term, old) for term, old in zip(TERMS, weight.tolist(), strict=True)]
    )
    yield
    model.blend.weight = weight


def rerank_gains(recommender, log, full):
    """What the same model loses with some terms off, and its interval by resampling users."""
    gains = {}
    for name, terms in {"head": TERMS, "counts": ["surge"]}.items():
        with weighted(recommender.model, **dict.fromkeys(terms, 0)):
            other = recommender.evaluate(log)
        gain = metrics.gains(METRIC, full.ranks) - metrics.gains(METRIC, other.ranks)
        low, high = metrics.bootstrap_interval(gain, full.groups)
        gains[name] = {METRIC: other.figures[METRIC], "low": low, "high": high}
    return gains


def network_figures(recommender, cases):
    """Of SURGE's own logit: its sampled NDCG@10, that after shuffling, and its clusters' order."""
    model, sequences = recommender.model, recommender.catalogue.encode(cases.log)
    dataset = SequenceDataset(sequences, model.settings.max_events, cases.first_label)
    histories, labels = dataset.examples(np.arange(len(dataset)))
    negatives = draw_negatives(sequences, model.num_items, NEGATIVES, 0)[dataset.owners]
    candidates, ranker = np.column_stack([labels, negatives]), Ranker(model, False)

    def figure(histories):
        with weighted(model, **dict.fromkeys(TERMS, 0) | {"surge": 1e6}):  # drowns the head's
            scores = ranker.score(histories, candidates)
        return float(metrics.gains(METRIC, metrics.ranks_among(scores[:, 0], scores[:, 1:])).mean())

    order = np.lexsort((np.random.default_rng(0).random(len(histories.items)), histories.owners))
    shuffled = Sequences(histories.items[order], histories.offsets)
    figures = {METRIC: figure(histories), "shuffled": figure(shuffled)}
    if model.settings.clusters:
        figures["order"] = cluster_order(ranker, histories, labels)
    return figures


@torch.no_grad()
def cluster_order(ranker, histories, labels):
    """Spearman's correlation of cluster index with mean position, as a mean over histories."""
    model, correlations = ranker.model, []
    known = histories.keep_events(histories.items >= 0)
    rows = np.flatnonzero((labels >= 0) & (known.lengths > 1))
    for part in np.array_split(rows, -(-len(rows) // 256)):
        embedded, _ = embed(ranker.batch(known, part), model.embedding)
        x, mask = embedded.padded(torch.arange(len(part), device=embedded.rows.device))
        targets = model.embedding(embedded.rows.new_tensor(labels[part, None]))
        assignment = model.network(model.network.encode(x, mask, 1), targets)[1].assignment[:, 0]
        positions = (assignment.double() * mask.cumsum(1)[:, None]).sum(2) / assignment.sum(2)
        ranks = positions.argsort(1).argsort(1).double().cpu()
        index = torch.arange(ranks.size(1)).double()
        correlations.append(F.cosine_similarity(ranks - index.mean(), index - index.mean()))
    return float(torch.cat(correlations).mean())


def paper_step(path, form, num_items):
    """The loss and gradients of one batch of real sessions, in a catalogue of this size."""
    sessions, labels = sample(SequenceDataset(split_log(read_log(path)).train.sequences), BATCH, 0)
    sessions, labels = Sequences(sessions.items % num_items, sessions.offsets), labels % num_items
    model = (SRGNN if form == "srgnn" else TAGNN)(num_items, preset="paper")
    if form == "dense":
        scores = dense_scores(model, pad(sessions.to_lists()))
        F.cross_entropy(scores, torch.from_numpy(labels)).backward()
    else:
        model.loss(session_batch(sessions, labels)).backward()
