"""What the numba kernels share: compilation, threads, a scratch buffer and a vector `exp`."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from pyg_seqrec.errors import InputError

Floats = NDArray[np.float32]

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
kernel = partial(
    numba.njit, cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
)

_launching = threading.Lock()
_local = threading.local()


def has_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def refuse_second_derivative(remedy: str) -> None:
    """For a hand-written backward pass, which autograd would silently treat as a constant."""
    if torch.is_grad_enabled():
        raise InputError(f"this fused operation has no second derivative: {remedy}")


def launch(parallel_kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel, with the thread count first, on as many threads as torch uses."""
    arrays = [a.detach().numpy() if isinstance(a, Tensor) else a for a in arguments]
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    with _launching:  # numba's fallback thread pool aborts if two callers enter it
        numba.set_num_threads(threads)
        parallel_kernel(threads, *arrays)
    if torch.get_num_threads() != wanted:  # starting numba's pool resets OpenMP's count
        torch.set_num_threads(wanted)


def scratch(rows: int, columns: int) -> Tensor:
    """This thread's reusable float32 tile: fresh pages cost as much as the product."""
    if len(getattr(_local, "buffer", ())) < rows * columns:
        with torch.inference_mode(False):
            _local.buffer = torch.empty(rows * columns, dtype=torch.float32, device="cpu")
    return _local.buffer[: rows * columns].view(rows, columns)


@intrinsic
def _float_of_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate


@numba.njit(cache=True, fastmath={"contract"})
def exp_of_negative(x: np.float32) -> np.float32:
    """`exp(x)` for `x <= 0`, as `2**n` times a Taylor series, which LLVM vectorises.

    It stops at `exp(-40)`, far below float32's resolution, to keep denormals out of products.
    """
    f = np.float32
    x = f(-40) if x < f(-40) else x
    n = np.floor(x * f(1.4426950408889634) + f(0.5))
    r = x - n * f(0.6931471805599453)
    series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
    series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
    return series * _float_of_bits(np.int32((np.int32(n) + 127) << 23))
