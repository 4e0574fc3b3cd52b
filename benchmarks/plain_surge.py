"""SURGE's equations written directly: dense, with one forward pass for each (history, candidate).

This is the speed baseline and the tests' oracle. It reads a model's weights and shares no code with
it. Pairs go through together as a padded batch, as in public implementations.
"""

import math
from fractions import Fraction

import torch
import torch.nn.functional as F


def metric_graph(metric, h, mask):
    """`A [P, n, n]`: binary, with the gradient of `M` on its edges."""
    z = F.normalize(h.unsqueeze(1) * metric.weight.unsqueeze(1), dim=-1)
    similarity = (z @ z.mT).mean(1)
    real = mask.unsqueeze(1) & mask.unsqueeze(2)
    ordered = similarity.detach().masked_fill(~real, -2).flatten(1).sort(descending=True).values
    epsilon = Fraction(str(metric.epsilon))
    counts = torch.tensor([math.ceil(epsilon * n * n) for n in mask.sum(1).tolist()])
    threshold = ordered.gather(1, counts.unsqueeze(1) - 1).unsqueeze(2)
    keep = real & ((similarity >= threshold - 1e-6) | torch.eye(h.size(1), dtype=torch.bool))
    return keep * (1 + (similarity - similarity.detach()))


def pair_score(network, key, other):
    return network.out(F.leaky_relu(network.hidden(torch.cat([key, other, key * other], dim=-1))))


def neighbour_mean(adj, x):
    degree = adj.sum(-1, keepdim=True)
    return adj @ x / torch.where(degree > 0, degree, 1)


def fusion(attention, h, adj, target, mask, bias=0, printed=False):
    """`h' [P, n, heads * d]` and `γ [P, n]`. `printed` puts the paper's `α_i` in place of `α_j`."""
    beta = pair_score(attention.query_score, attention.lin_query(h), target[:, None].expand_as(h))
    beta = (beta + bias).mT
    logits = beta.unsqueeze(2) if attention.query_aware else torch.zeros_like(beta).unsqueeze(2)
    if attention.cluster_aware:
        centre = h
        for _ in range(attention.hops):
            centre = neighbour_mean(adj, centre)
        alpha = pair_score(attention.cluster_score, attention.lin_cluster(h), centre).mT
        logits = logits + alpha.unsqueeze(3 if printed else 2)
    edges = adj.unsqueeze(1)
    weights = torch.where(edges > 0, logits, -1e30).softmax(-1) * edges
    gathered = neighbour_mean(weights, h.unsqueeze(1))
    w_a = attention.lin_value.weight.unflatten(0, (attention.heads, -1))
    fused = F.leaky_relu(gathered @ w_a.mT + h.unsqueeze(1)).transpose(1, 2).flatten(2)
    return fused, beta.mean(1).masked_fill(~mask, -torch.inf).softmax(1)


def assignment(pooling, h, adj, mask):
    """`S [P, n, m]`."""
    gathered = neighbour_mean(adj, h) if pooling.aggr == "mean" else adj @ h
    return pooling.lin(gathered).softmax(-1) * mask.unsqueeze(2)


def regularisers(pooling, s, adj, mask):
    """`L_M`, `L_A` and `L_P`, each averaged over the pairs."""
    sizes = mask.sum(1, keepdim=True)
    link = torch.linalg.matrix_norm(adj.detach() - s @ s.mT)
    entropy = -(s * s.clamp(min=1e-30).log()).sum((1, 2)) / sizes[:, 0]
    p_n, p_m = (torch.arange(1, size + 1, dtype=s.dtype) for size in s.shape[1:])
    if pooling.position_form == "printed":
        errors = p_n @ s - p_m
    else:
        means = (((p_n - 0.5) / sizes).unsqueeze(2) * s).sum(1) / s.sum(1)
        errors = means - (p_m - 0.5) / len(p_m)
    return torch.stack([link.mean(), entropy.mean(), errors.norm(dim=1).mean()])


def augru(cell, x, attention):
    state = x.new_zeros(len(x), cell.hidden_channels)
    for step, share in zip(x.unbind(1), attention.unbind(1), strict=True):
        reset_x, keep_x, new_x = F.linear(step, cell.weight_ih, cell.bias_ih).chunk(3, dim=1)
        reset_h, keep_h, new_h = F.linear(state, cell.weight_hh, cell.bias_hh).chunk(3, dim=1)
        proposal = torch.tanh(new_x + torch.sigmoid(reset_x + reset_h) * new_h)
        update = share.unsqueeze(1) * (1 - torch.sigmoid(keep_x + keep_h))
        state = (1 - update) * state + update * proposal
    return state


def forward(model, events, mask, targets, regularise=False):
    """SURGE's logit `[P]` for `events [P, n]` and `targets [P]`, and its weighted regularisers."""
    network, settings = model.network, model.settings
    h, target = model.embedding(events), model.embedding(targets)
    adj, bias = metric_graph(network.metric, h, mask), 0
    if settings.similarity:
        bias = products = settings.similarity * h @ target.unsqueeze(2)
    if settings.num_positions:
        age = (mask.sum(1, keepdim=True) - mask.cumsum(1)).clamp(max=settings.num_positions - 1)
        h, bias = h + network.position[age], bias + network.recency[age].unsqueeze(2)
    fused, gamma = fusion(network.attention, h, adj, target, mask, bias)
    fused = network.merge(fused)
    readout = (gamma.unsqueeze(1) @ fused).squeeze(1)
    features, penalty = [readout, target, readout * target], 0
    if settings.clusters:
        s = assignment(network.pooling, fused, adj, mask)
        shares = (gamma.unsqueeze(1) @ s).squeeze(1)
        features.insert(0, augru(network.evolution, s.mT @ fused, shares))
        if regularise:
            weights = settings.link_weight, settings.entropy_weight, settings.position_weight
            penalty = regularisers(network.pooling, s, adj, mask) @ s.new_tensor(weights)
    logits = network.predict(torch.cat(features, dim=1)).squeeze(1)
    if settings.similarity:
        logits = logits + (gamma * products.squeeze(2)).sum(1)
    return logits, penalty


def pairs(histories, items):
    """A row of `events`, `mask` and `targets` for each history and each of its `items [B, C]`."""
    rows = [torch.tensor(history) for history in histories]
    events = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
    events = events.repeat_interleave(items.size(1), dim=0)
    return events.clamp(min=0), events >= 0, items.flatten()


def score(model, histories, items, rows_at_once=128):
    """SURGE's logits `[B, C]`, without a retrieval head's."""
    parts = zip(*(part.split(rows_at_once) for part in pairs(histories, items)), strict=True)
    return torch.cat([forward(model, *part)[0] for part in parts]).view_as(items)


def loss(model, histories, items):
    """The paper's objective, where the first of each history's `items [B, C]` is its label."""
    logits, penalty = forward(model, *pairs(histories, items), regularise=True)
    is_label = (torch.arange(items.size(1)) == 0).expand_as(items).flatten()
    return F.binary_cross_entropy_with_logits(logits, is_label.to(logits.dtype)) + penalty
