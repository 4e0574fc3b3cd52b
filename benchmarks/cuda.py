"""Training and ranking on one GPU, against the dense and plain forms on the same GPU.

python -m benchmarks.cuda diginetica lastfm
"""

from functools import partial
from unittest.mock import patch

import cyclopts
import torch
import torch.nn.functional as F

from benchmarks import plain_surge
from benchmarks.dense_tagnn import dense_scores, pad
from benchmarks.measure import report, seconds
from benchmarks.surge import read_users, windows
from benchmarks.tagnn import BATCH, sample
from benchmarks.training import stopwatch
from pyg_seqrec import read_log
from pyg_seqrec.data import SequenceDataset, session_batch
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.logs import split_log
from pyg_seqrec.models import SRGNN, SURGE, TAGNN
from pyg_seqrec.ops import target_scores
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Ranker


def device_seconds(run, repeats=3):
    return seconds(lambda: (run(), torch.cuda.synchronize()), repeats)


def training_rate(kind, preset, train, steps=300):
    """The second half of the steps, up to one whose loss the loop waits for."""
    trainer = stopwatch(kind(len(train.vocabulary), preset=preset).cuda(), train.sequences)
    ends = trainer.ends(steps + 1)
    return trainer.recipe.batch_size * (steps // 2) / (ends[-1] - ends[steps // 2])


def training_rows(train):
    for kind in TAGNN, SRGNN:
        for preset in kind.PRESETS:
            with (
                patch.object(kind, "CAN_REPLAY", False),
                patch.object(target_scores, "cuda_attention", lambda device: None),
            ):
                plain = training_rate(kind, preset, train, 100)
            name = f"{kind.__name__} {preset} training, against our plain torch operations"
            yield row(name, plain, training_rate(kind, preset, train))


def dense_rows(train):
    """The dense form gets its batches ready-made, and the cheaper `paper` equations."""
    dataset = SequenceDataset(train.sequences)
    model = TAGNN(len(train.vocabulary), preset="paper").cuda()
    adam = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5, fused=True)
    samples = [sample(dataset, BATCH, seed) for seed in range(10)]
    inputs = [[part.cuda() for part in pad(sessions.to_lists())] for sessions, _ in samples]
    labels = [torch.from_numpy(each).cuda() for _, each in samples]

    def steps():
        for padded, label in zip(inputs, labels, strict=True):
            adam.zero_grad()
            F.cross_entropy(dense_scores(model, padded), label).backward()
            adam.step()

    with torch.device("cuda"):
        training = device_seconds(steps)
        with torch.inference_mode():
            ranking = device_seconds(lambda: [dense_scores(model, x).topk(20) for x in inputs])
    count, histories = BATCH * len(inputs), sample(dataset, 10_000, 0)[0]
    ours = training_rate(TAGNN, "paper", train)
    yield row("TAGNN paper training, against dense", count / training, ours)
    ranker = Ranker(TAGNN(model.num_items).cuda().freeze(), exclude_seen=False)
    ours = len(histories) / device_seconds(lambda: ranker.top_k(histories, 20))
    yield row("TAGNN exact top-20, against dense", count / ranking, ours)


@torch.inference_mode()
def surge_rows(users):
    for events, count in (50, 512), (250, 32):
        histories, _ = windows(users, events, count)
        model = SURGE(max(map(max, users)) + 1, preset="paper").cuda().eval()
        items = torch.randint(model.num_items, (count, 100), device="cuda")
        batch = session_batch(Sequences.from_lists(histories)).cuda()
        ours, plain = partial(model.score, batch, items), partial(plain_surge.score, model)
        with torch.device("cuda"):
            baseline = min(device_seconds(partial(plain, histories, items, n)) for n in (800, 6400))
        name = f"SURGE paper, 100 candidates for {events} events, against plain"
        yield row(name, count / baseline, count / device_seconds(ours))


def row(name, baseline, ours):
    return name, f"{baseline:,.0f}", f"{ours:,.0f}", f"{ours / baseline:.1f}×"


def main(sessions: str, histories: str):
    train = split_log(read_log(resolve(sessions))).train
    rows = [*training_rows(train), *dense_rows(train), *surge_rows(read_users(resolve(histories)))]
    title = f"Histories a second on {torch.cuda.get_device_name()}"
    report(title, ["what", "baseline", "ours", "ratio"], rows)


if __name__ == "__main__":
    cyclopts.run(main)
