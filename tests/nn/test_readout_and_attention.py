import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import Sequential

from pyg_seqrec import InputError
from pyg_seqrec.nn import ItemEmbedding, RecentSum, RepeatBonus, SessionReadout, TargetAttention
from pyg_seqrec.sequences import Sequences

BATCH = torch.tensor([0, 0, 0, 1, 2, 2])
EVENTS = torch.tensor([1, 2, 1, 3, 5, 4])  # node 0 has no event


def test_target_attention_is_the_papers_equation():
    layer, x, context = TargetAttention(4), torch.randn(6, 4), torch.randn(3, 8)
    candidates = torch.randn(7, 4)
    w3 = torch.cat([layer.lin_value.weight, layer.lin_context.weight], dim=1)
    expected = torch.empty(3, 7)
    for graph, v in enumerate(x[EVENTS].split([3, 1, 2])):
        for t, e in enumerate(candidates):
            beta = (v @ layer.lin_key.weight.T @ e).softmax(0)
            expected[graph, t] = e @ w3 @ torch.cat([beta @ v, context[graph]])
    torch.testing.assert_close(layer(x, candidates, context, EVENTS, BATCH), expected)
    own = candidates.expand(3, -1, -1)
    torch.testing.assert_close(layer(x, own, context, EVENTS, BATCH), expected)

    queries, labels = layer.queries(x, context, EVENTS, BATCH), torch.tensor([6, 0, 2])
    loss = F.cross_entropy(expected, labels)
    torch.testing.assert_close(layer.loss(queries, candidates, labels), loss)
    assert torch.equal(layer.top_k(queries, candidates, 99).items, expected.argsort(1, True))


def test_readout_of_one_graph_whose_nodes_are_its_events():
    layer, x = SessionReadout(4), torch.randn(3, 4)
    local, whole = layer(x)
    alpha = layer.query(torch.sigmoid(layer.lin_last(x[-1]) + layer.lin_event(x)))
    torch.testing.assert_close((local[0], whole[0]), (x[-1], (alpha * x).sum(0)))


def test_they_work_in_sequential():
    readout, attention = SessionReadout(4), TargetAttention(4, 4)
    steps = [(readout, "x, events, batch -> a, b"), (attention, "x, items, b, events, batch -> s")]
    x, items = torch.randn(6, 4), torch.randn(5, 4)
    expected = attention(x, items, readout(x, EVENTS, BATCH)[1], EVENTS, BATCH)
    assert torch.equal(
        Sequential("x, items, events, batch", steps)(x, items, EVENTS, BATCH), expected
    )


@pytest.mark.parametrize("kind", [SessionReadout, RepeatBonus, TargetAttention])
@pytest.mark.parametrize(
    ("x", "events", "batch", "message"),
    [
        (torch.ones(6, 5), EVENTS, BATCH, "x must have shape"),
        (torch.ones(6, 4), EVENTS, BATCH[1:], "batch must have shape"),
        (torch.ones(6, 4), EVENTS, BATCH.flip(0), "sorted"),
        (torch.ones(6, 4), EVENTS.flip(0), BATCH, "grouped"),
        (torch.ones(6, 4), EVENTS - 2, BATCH, "from 0 to 5"),
        (torch.ones(6, 4), EVENTS[:4], BATCH, "at least one event"),
        (torch.ones(0, 4), None, None, "an event for every graph"),
    ],
)
def test_bad_graphs_are_refused(kind, x, events, batch, message):
    layer = TargetAttention(4, 0).queries if kind is TargetAttention else kind(4)
    with pytest.raises(InputError, match=message):
        layer(x, event_index=events, batch=batch)


def test_bad_candidates_and_context_are_refused():
    layer, x, context = TargetAttention(4), torch.ones(6, 4), torch.ones(3, 8)
    with pytest.raises(InputError, match="candidates must"):
        layer(x, torch.ones(2, 5, 4), context, EVENTS, BATCH)
    with pytest.raises(InputError, match="context must"):
        layer(x, torch.ones(5, 4), context[:1], EVENTS, BATCH)
    with pytest.raises(InputError, match="one label"):
        layer.loss(layer.queries(x, context, EVENTS, BATCH), x, torch.tensor([0, 1, 6]))


def test_an_item_vector_is_its_id_plus_the_mean_of_its_attributes():
    layer = ItemEmbedding(3, 4, Sequences.from_lists([[0, 2], [], [1]]))
    layer.observe(torch.tensor([5, 1, 0]))
    ids, attributes = layer.weight, layer.attribute_weight
    expected = torch.stack([ids[0] + attributes[[0, 2]].mean(0), ids[1], attributes[1]])
    torch.testing.assert_close(layer(), expected)
    items = torch.tensor([[2, 0], [1, 2]])
    torch.testing.assert_close(layer(items), expected[items])


@pytest.mark.parametrize("kind", [SessionReadout, RepeatBonus, TargetAttention])
def test_int32_indices_give_the_right_gradients(kind):
    layer = (kind(4, 0) if kind is TargetAttention else kind(4)).double()
    candidates = [torch.randn(3, 4).double()] * (kind is TargetAttention)
    x, indices = torch.randn(6, 4).double(), {"event_index": EVENTS.int(), "batch": BATCH.int()}
    assert torch.autograd.gradcheck(lambda x: layer(x, *candidates, **indices), x.requires_grad_())


def test_top_k_and_loss_under_autocast_and_misuse():
    layer, x, table = TargetAttention(4, 0), torch.randn(3, 4), torch.randn(9, 4)
    with torch.autocast("cpu", torch.bfloat16):
        best = layer.top_k(layer.queries(x), table, 1).scores
    torch.testing.assert_close(best[0, 0], layer(x, table).max(), rtol=0.05, atol=0.05)
    with pytest.raises(InputError, match="candidates"):
        layer.top_k(layer.queries(x), torch.randn(9, 8), 1)
    loss = layer.loss(layer.queries(x), table, torch.tensor([0]))
    with pytest.raises(InputError, match="second derivative"):
        torch.autograd.grad(loss, layer.lin_key.weight, create_graph=True)


def test_recent_sum_is_its_equation():
    layer, x = RecentSum(3).double(), torch.randn(4, 5, dtype=torch.float64)
    layer.log_weight.data.normal_(std=0.3)
    out = layer(x, torch.tensor([0, 1, 0, 2, 1, 3]), torch.tensor([0, 0, 0, 1]))
    curves = (3 * layer.log_weight).exp()[[2, 2, 2, 1, 0]]
    expected = sum(curve / curve.norm() @ x[[0, 1, 0, 2, 1]] for curve in curves.T)
    torch.testing.assert_close(out, torch.stack([expected, 3 * x[3]]))
