"""Training and evaluating with several processes, as `torchrun` starts them."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints

# A group that the caller uses for other work is not ours to wait on, so joining is explicit.
_place = ContextVar("place", default=(0, 1))
_hosts: ContextVar[Any] = ContextVar("hosts")
"""A group for what the CPUs exchange, which the caller's may not carry."""
_NO_GRADIENT = -1


@contextmanager
def all_processes() -> Iterator[None]:
    """Inside, the processes that `torchrun` started share each `fit` and `evaluate`.

    All must make the same calls on the same data. Only the first writes checkpoints and models.
    With one process it does nothing.
    """
    has_group = dist.is_available() and dist.is_initialized()
    is_launched = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if not (has_group or is_launched):
        yield
        return
    if not has_group:
        if devices := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % devices)
        dist.init_process_group("cpu:gloo,cuda:nccl" if devices else "gloo")
    token = _place.set((dist.get_rank(), dist.get_world_size()))
    hosts = _hosts.set(dist.new_group(backend="gloo"))
    try:
        yield
    finally:
        _place.reset(token)
        dist.destroy_process_group(_hosts.get() if has_group else None)
        _hosts.reset(hosts)


def place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return _place.get()


def is_writer() -> bool:
    return place()[0] == 0


def gathered(value: Any) -> list[Any]:
    """Every process's value, by rank. Each waits here for the others."""
    values = [value] * place()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value, _hosts.get())
    return values


def by_writer(work: Callable[[], None]) -> None:
    """The first process does the work. All wait for it, and all get its refusal."""
    try:
        if is_writer():
            work()
    except InputError as error:
        gathered(str(error))
        raise
    if (refusal := gathered(None)[0]) is not None:
        raise InputError(refusal)


def require_same(facts: dict[str, Any]) -> None:
    """Refuse facts that differ between the processes. A module is compared by its state."""
    if place()[1] == 1:
        return
    facts = {name: _comparable(value) for name, value in facts.items()}
    others = gathered(facts)
    if differing := [name for name in facts if any(o.get(name) != facts[name] for o in others)]:
        raise InputError(f"the processes differ in their {', '.join(differing)}")


def _comparable(value: Any) -> Any:
    if isinstance(value, torch.nn.Module):
        return [_comparable(tensor.cpu().numpy()) for tensor in value.state_dict().values()]
    return zlib.crc32(np.ascontiguousarray(value).data) if isinstance(value, np.ndarray) else value


def copy_from_writer(parameters: Iterable[Tensor]) -> None:
    """An accelerator's sums vary in their last bits, so its replicas drift apart."""
    if place()[1] > 1:
        for parameter in parameters:
            dist.broadcast(parameter.detach(), 0)


def divided(work: Callable[[Ints], Sequence[Any]], count: int) -> list[Any]:
    """The arrays of `work(arange(count))`, of which each process computes some rows."""
    rank, processes = place()
    rows = np.arange(count * rank // processes, count * (rank + 1) // processes)
    parts = gathered(tuple(work(rows)))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def sum_gradients(parameters: Sequence[Tensor], loss: Tensor) -> Tensor:
    """Give each process the sum of all their gradients, and return that of their losses.

    Of a sparse gradient, only the rows in use travel.
    """
    if (processes := place()[1]) == 1:
        return loss
    own = torch.tensor([_sparse_rows(parameter.grad) for parameter in parameters])
    dist.all_reduce(own, dist.ReduceOp.MAX, _hosts.get())  # sizes, known without waiting
    dense = []
    for parameter, most in zip(parameters, own.tolist(), strict=True):
        if most > 0:
            parameter.grad = _all_rows(parameter, most, processes)
        elif most != _NO_GRADIENT:
            dense.append(parameter)
    grads = (torch.zeros_like(each) if each.grad is None else each.grad for each in dense)
    flat = torch.cat([loss.view(1), *(grad.flatten() for grad in grads)])
    dist.all_reduce(flat)
    sums = flat[1:].split([each.numel() for each in dense])
    for parameter, grad in zip(dense, sums, strict=True):
        parameter.grad = grad.view_as(parameter)
    return flat[0].clone()


def _sparse_rows(grad: Tensor | None) -> int:
    return _NO_GRADIENT if grad is None else grad._nnz() if grad.is_sparse else 0


def _all_rows(parameter: Tensor, most: int, processes: int) -> Tensor:
    """Shorter lists are padded with zeros for a row that they have anyway."""
    assert parameter.grad is not None
    rows, values = parameter.grad._indices()[0], parameter.grad._values()
    missing = most - len(rows)
    parts = torch.cat([rows, rows[:1].expand(missing)]), F.pad(values, (0, 0, 0, missing))
    rows, values = (part.new_empty(processes * most, *part.shape[1:]) for part in parts)
    for whole, part in zip((rows, values), parts, strict=True):
        dist.all_gather(list(whole.chunk(processes)), part)
    return torch.sparse_coo_tensor(rows[None], values, parameter.shape, check_invariants=False)
