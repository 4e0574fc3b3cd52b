"""Adam that can touch only the item vectors that a step used."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class RowAdam:
    """Fused Adam. A parameter with a sparse gradient has only those rows and moments updated."""

    def __init__(self, model: torch.nn.Module, weight_decay: float) -> None:
        self.parameters = dict(model.named_parameters())
        self.weight_decay = weight_decay
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state[f"{name}.mean"] = torch.zeros_like(parameter)
            self.state[f"{name}.square"] = torch.zeros_like(parameter)
            self.state[f"{name}.step"] = parameter.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Apply the gradients and clear them."""
        updates, copies = [], []
        for name, parameter in self.parameters.items():
            if (grad := parameter.grad) is None:
                continue
            parameter.grad = None
            tensors = [parameter, self.state[f"{name}.mean"], self.state[f"{name}.square"]]
            if grad.is_sparse:
                rows, grad = _summed_rows(grad._indices()[0], grad._values())
                tables, tensors = tensors, [table.index_select(0, rows) for table in tensors]
                copies += [(table, rows, part) for table, part in zip(tables, tensors, strict=True)]
            updates.append((*tensors, grad.contiguous(), self.state[f"{name}.step"]))
        parameters, means, squares, grads, steps = map(list, zip(*updates, strict=True))
        adam(
            *(parameters, grads, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for table, rows, part in copies:
            table.index_copy_(0, rows, part)


def _summed_rows(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row with the sum of its values.

    Dropping the duplicates would make an accelerator wait, so there each gets the same update.
    """
    kept = rows.unique() if rows.is_cpu else rows.sort().values
    sums = values.new_zeros(len(kept), values.size(1))
    sums.index_add_(0, torch.searchsorted(kept, rows), values)
    return kept, sums if rows.is_cpu else sums.index_select(0, torch.searchsorted(kept, kept))
