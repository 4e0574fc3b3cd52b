"""What an accelerator needs, checked without one: `meta` tensors refuse to be read back."""

from itertools import islice

import numpy as np
import pytest
import torch

from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.models import SRGNN, SURGE, TAGNN
from pyg_seqrec.ops.batches import trust
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training.optimizer import RowAdam
from pyg_seqrec.training.replay import Padded

SESSIONS = Sequences.from_lists(np.random.default_rng(0).zipf(1.3, (60, 6)).clip(max=299).tolist())


@pytest.mark.parametrize("preset", ["paper", "tuned"])
@pytest.mark.parametrize("kind", [SRGNN, TAGNN])
@pytest.mark.parametrize("attributes", [None, Sequences.from_lists([[0, 1], []] * 1500)])
def test_a_session_models_loss_and_gradients_read_nothing_back(kind, preset, attributes):
    model = kind(3000, 8, preset, attributes=attributes).to("meta")
    batch = next(iter(SequenceLoader(SequenceDataset(SESSIONS), 32))).to("meta")
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        model.loss(batch)  # its checks do
    model.loss(trust(batch)).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("shard", [(0, 1), (1, 3)])
def test_batches_built_by_torch_in_one_pass_are_the_usual_ones(shard):
    loader = SequenceLoader(SequenceDataset(SESSIONS, 4), 13, shard=shard)
    together = loader._build(np.arange(len(loader.dataset)), torch.device("cpu"))
    for ours, usual in zip(together, loader, strict=True):
        torch.testing.assert_close(ours.to_dict(), usual.to_dict())
        torch.testing.assert_close(ours[len(ours) - 1].to_dict(), usual[len(ours) - 1].to_dict())


@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
def test_the_forms_that_keep_duplicates_make_the_cpus_update(kind, monkeypatch):
    def updated():
        torch.manual_seed(0)
        model = kind(
            300, 8, samples=100, attributes=Sequences.from_lists([[0, 1], [2]] * 150)
        ).double()
        model.observe(SESSIONS)
        model.embedding.sparse, adam = True, RowAdam(model, 0.0)
        for batch in islice(SequenceLoader(SequenceDataset(SESSIONS), 32), 3):
            model.loss(batch).backward()
            adam.step(0.01)
        return model.state_dict()

    expected = updated()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(updated(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("preset", ["paper", "tuned"])
@pytest.mark.parametrize("kind", [SRGNN, TAGNN])
def test_padding_changes_neither_the_loss_nor_the_rows_that_are_updated(kind, preset):
    model = kind(3000, 8, preset).double()
    model.observe(SESSIONS)
    model.embedding.sparse = preset == "tuned"

    def results(batch):
        torch.manual_seed(1)
        loss = model.loss(trust(batch))
        grads = torch.autograd.grad(loss, list(model.parameters()))
        return loss, [grad.coalesce() if grad.is_sparse else grad for grad in grads]

    batches = list(SequenceLoader(SequenceDataset(SESSIONS), 32, drop_last=True))[:3]
    padded = Padded(batches[0], max(map(Padded.capacity_for, batches)))
    for batch in batches:
        torch.testing.assert_close(results(padded.load(batch)), results(batch))
