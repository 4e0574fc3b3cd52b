import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

from benchmarks.dense_tagnn import dense_scores, pad
from pyg_seqrec.models import SRGNN, TAGNN
from pyg_seqrec.ops.batches import shard_of
from pyg_seqrec.ops.sampling import sample_candidates
from tests.strategies import LABELS, NUM_ITEMS, SESSIONS, batch_of, sessions

CATALOGUE = torch.arange(NUM_ITEMS)
every_model = pytest.mark.parametrize("kind", [SRGNN, TAGNN])
every_preset = pytest.mark.parametrize("preset", ["paper", "tuned"])


def assert_same_gradients(model, ours, naive):
    torch.testing.assert_close(ours, naive)
    parameters = list(model.parameters())
    gradients = (torch.autograd.grad(loss, parameters) for loss in (ours, naive))
    for found, expected in zip(*gradients, strict=True):
        scale = expected.abs().max().clamp(min=1)  # short item vectors have large gradients
        torch.testing.assert_close(found / scale, expected / scale)


@every_model
@every_preset
@given(sessions)
def test_scores_equal_the_dense_form(kind, preset, lists):
    model = kind(NUM_ITEMS, 8, preset).eval()
    expected = dense_scores(model, pad(lists))
    torch.testing.assert_close(model.score(batch_of(lists), CATALOGUE), expected)


@every_model
@every_preset
@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_loss_and_gradients_equal_the_dense_form(kind, preset, steps, dtype):
    model = kind(NUM_ITEMS, 8, preset, num_steps=steps).to(dtype).eval()
    batch = batch_of(SESSIONS, LABELS)
    naive = F.cross_entropy(dense_scores(model, pad(SESSIONS)), batch.y)
    assert_same_gradients(model, model.loss(batch), naive)


@every_model
def test_the_sampled_loss_is_the_dense_form_on_its_candidates(kind):
    model, batch = kind(200, 8, samples=20).eval(), batch_of(SESSIONS, LABELS)
    model.item_counts += torch.arange(1, 201)
    torch.manual_seed(1)
    items, _, bias = sample_candidates(shard_of(batch), model.item_counts, 20)
    shift = torch.full((len(SESSIONS), 200), -torch.inf)
    shift[:, items] = bias
    for row, session in enumerate(SESSIONS):
        shift[row, [*session, LABELS[row]]] = 0
    naive = F.cross_entropy(dense_scores(model, pad(SESSIONS)) + shift, batch.y)
    torch.manual_seed(1)
    assert_same_gradients(model, model.loss(batch), naive)


@every_model
@every_preset
@pytest.mark.parametrize("bfloat16", [False, True])
def test_every_parameter_gets_a_gradient(kind, preset, bfloat16):
    model = kind(2000, 8, preset)
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        loss = model.loss(batch_of(SESSIONS, LABELS))
        assert model.score(batch_of(SESSIONS), CATALOGUE).dtype == torch.float32
    loss.backward()
    assert [name for name, p in model.named_parameters() if not p.grad.abs().sum() > 0] == []


@every_model
def test_features_take_the_place_of_ids(kind):
    features, batch = torch.randn(NUM_ITEMS, 5), batch_of(SESSIONS, LABELS)
    model = kind(NUM_ITEMS, 8, "paper", features=features)
    by_id = model.score(batch, CATALOGUE)
    batch.x = features[batch.x]
    torch.testing.assert_close(model.score(batch, CATALOGUE), by_id)
    model.loss(batch).backward()
    assert model.embedding.weight.grad.shape == (5, 8)


@every_model
def test_ids_may_be_a_column(kind):
    model, batch = kind(NUM_ITEMS, 8).eval(), batch_of(SESSIONS, LABELS)
    expected = model.top_k(batch, 5), model.loss(batch)
    batch.x = batch.x[:, None]
    torch.testing.assert_close((model.top_k(batch, 5), model.loss(batch)), expected)


@every_model
def test_pickling_and_resetting(kind):
    model, batch = kind(NUM_ITEMS, 8).freeze(), batch_of(SESSIONS)
    model.recent.log_weight.data += 0.1  # it has no random start
    before = copy.deepcopy(model)
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(model)).top_k(batch, 5), model.top_k(batch, 5)
    )
    model.reset_parameters()
    assert not any(map(torch.equal, model.parameters(), before.parameters()))
    torch.testing.assert_close(
        model.top_k(batch, 1).scores[:, 0], model.score(batch, CATALOGUE).amax(1)
    )


def test_a_frozen_table_does_not_outlive_its_weights():
    model, other, batch = (
        TAGNN(NUM_ITEMS, 8).freeze(),
        TAGNN(NUM_ITEMS, 8).eval(),
        batch_of(SESSIONS),
    )
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model.top_k(batch, 5), other.top_k(batch, 5))


def test_a_frozen_table_does_not_share_the_weights():
    model, batch = TAGNN(NUM_ITEMS, 8, "paper").freeze(), batch_of([[0]])
    before = model.top_k(batch, 5)
    model.embedding.weight.data[1:].neg_()
    torch.testing.assert_close(model.top_k(batch, 5), before)
    expected = model.score(batch, CATALOGUE).topk(5).values
    torch.testing.assert_close(model.freeze().top_k(batch, 5).scores, expected)


def test_tagnn_explains_by_its_target_attention():
    model, batch = TAGNN(NUM_ITEMS, 8, "paper", num_steps=0), batch_of([[3, 4, 3], [7]])
    table = model.embedding.weight
    beta = (model.head.lin_key(table[[3, 4, 3]]) @ table[9]).softmax(0)
    evidence = model.explain(batch, torch.tensor([9, 2]))
    torch.testing.assert_close(evidence.weight, F.pad(beta, (0, 1), value=1))
    assert evidence.edge_index.tolist() == [[0, 1], [1, 2]]


def test_tagnn_explains_a_repeat_by_its_own_events():
    evidence = TAGNN(NUM_ITEMS, 8).eval().explain(batch_of([[3, 4, 3]]), torch.tensor([3]))
    assert evidence.weight.tolist() == [0.5, 0, 0.5]
