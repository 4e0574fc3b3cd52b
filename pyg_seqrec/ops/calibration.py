"""Weights for terms that are added to a model's logits, from cases that it has not learned."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PRIOR_STRENGTH = 2.0  # about that of a few cases
_LEAST_LOGIT_WEIGHT = 0.1


@torch.enable_grad()
def likeliest_weights(logits: Tensor, terms: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    """The `w` for which a softmax of `logits + terms @ w`, at its best temperature, fits `labels`.

    Args:
        logits: `[B, C]`, with `-inf` where a list is short.
        terms: `[B, C, len(prior)]`
        prior: the result where the cases say nothing.
    """
    is_listed, labels = logits.isfinite().cpu(), labels.cpu()
    inputs = torch.cat([logits[..., None], terms], dim=2).cpu().double()
    inputs = inputs.where(is_listed[..., None], 0)
    start = F.pad(prior.to(inputs), (1, 0), value=1)
    weight = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weight], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        scores = (inputs @ weight).masked_fill(~is_listed, -torch.inf)
        total = F.cross_entropy(scores, labels, reduction="sum")
        total = total + _PRIOR_STRENGTH / 2 * (weight - start).square().sum()
        (weight.grad,) = torch.autograd.grad(total, weight)
        return total.detach()

    optimizer.step(loss)
    return (weight[1:] / weight[0].clamp(min=_LEAST_LOGIT_WEIGHT)).detach().to(prior)
