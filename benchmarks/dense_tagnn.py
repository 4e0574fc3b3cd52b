"""The dense form: SR-GNN's and TAGNN's equations written plainly, padded to the batch.

It borrows a model's weights and nothing else, so it is both the speed baseline and the tests'
oracle. It builds the sessions × items × channels tensor that the library avoids.
"""

import torch
import torch.nn.functional as F

from pyg_seqrec.models import TAGNN


def pad(sessions):
    """Each session's items, adjacency matrix, node of each event, and mask of real events."""
    count, longest = len(sessions), max(map(len, sessions))
    most_nodes = max(len(set(session)) for session in sessions)
    items = torch.zeros(count, most_nodes, dtype=torch.long)
    adjacency = torch.zeros(count, most_nodes, most_nodes)
    alias = torch.zeros(count, longest, dtype=torch.long)
    mask = torch.zeros(count, longest, dtype=torch.bool)
    for row, session in enumerate(sessions):
        nodes = list(dict.fromkeys(session))
        path = [nodes.index(item) for item in session]
        items[row, : len(nodes)] = torch.tensor(nodes)
        adjacency[row, path[:-1], path[1:]] = 1
        alias[row, : len(path)] = torch.tensor(path)
        mask[row, : len(path)] = True
    return items, adjacency, alias, mask


def dense_scores(model, padded):
    """Scores `[sessions, items]`, in evaluation mode."""
    items, adjacency, alias, mask = padded
    settings, conv, readout, head = model.settings, model.conv, model.readout, model.head
    scale = settings.logit_scale
    table = model.embedding.weight if scale is None else F.normalize(model.embedding.weight, dim=1)

    nodes = inputs = table[items]
    adjacency = adjacency.to(table.dtype)
    incoming = adjacency.mT / adjacency.mT.sum(2, keepdim=True).clamp(min=1)
    outgoing = adjacency / adjacency.sum(2, keepdim=True).clamp(min=1)
    for _ in range(settings.num_steps):
        messages = torch.cat([incoming @ conv.lin_in(nodes), outgoing @ conv.lin_out(nodes)], 2)
        updated = conv.gru((messages + conv.bias).flatten(0, 1), nodes.flatten(0, 1))
        nodes = updated.view_as(nodes)
    if settings.residual and settings.num_steps:
        nodes = nodes + inputs

    rows, lengths = torch.arange(len(items)), mask.sum(1)
    events = placed = nodes[rows[:, None], alias]
    local = events[rows, lengths - 1]
    age = lengths[:, None] - 1 - torch.arange(mask.size(1))
    if settings.num_positions:
        placed = events + readout.position(age.clamp(0, settings.num_positions - 1))
    alpha = readout.query(
        torch.sigmoid(readout.lin_last(local)[:, None] + readout.lin_event(placed))
    )
    context = torch.cat([local, (alpha * placed * mask[..., None]).sum(1)], 1)

    def scaled(vectors):
        return vectors if scale is None else scale * F.normalize(vectors, dim=-1)

    recent = 0
    if settings.recent_sum:
        curves = (3 * model.recent.log_weight).exp()[age.clamp(0, 19)] * mask[..., None]
        recent = (F.normalize(curves, dim=1).mT @ inputs[rows[:, None], alias]).sum(1)

    if isinstance(model, TAGNN):
        logits = table @ (settings.key_scale * head.lin_key(events)).mT
        beta = logits.masked_fill(~mask[:, None], -torch.inf).softmax(2)
        shared = (head.lin_context(context) + recent)[:, None]
        values = scaled(head.lin_value(events) + shared)
        session = head.lin_value(beta @ events) + shared if scale is None else beta @ values
        scores = (session * table).sum(2)
    else:
        values = scaled(head(context) + recent)[:, None]
        scores = values[:, 0] @ table.T
    trend = table.new_zeros(len(table)) if model.trend is None else model.trend
    scores = scores if model.trend is None else scores + trend
    if not settings.repeat:
        return scores

    repeat, most = model.repeat, model.repeat.num_positions - 1
    same_item = (alias[:, :, None] == alias[:, None]) & mask[:, None]
    hidden = same_item.to(table.dtype) @ repeat.position(age.clamp(0, most))
    whole = repeat.lin_last(local) + repeat.length((lengths - 1).clamp(max=most))
    bonus = repeat.lin_out(torch.relu(hidden + repeat.lin_node(events) + whole[:, None]))
    clicked = items[rows[:, None], alias]
    own = ((table[clicked] * values).sum(2) + trend[clicked] + 0.6 * (scale or 0)) / 2
    own = own + bonus.squeeze(2) + model.repeat_offset
    first = mask & ~same_item.tril(-1).any(2)
    return scores.index_put((rows[:, None].expand_as(first)[first], clicked[first]), own[first])
