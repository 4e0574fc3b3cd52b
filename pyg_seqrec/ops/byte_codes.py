"""Vectors rounded to bytes, whose integer products bound the real ones with a proven margin.

A vector `x` is scaled so that its rounding `x̂` is no longer than 181, and `r` is the length of
the rounding error. By Cauchy–Schwarz, `|x̂·ŷ| ≤ 181² < 2¹⁵`, so a sum may wrap around in 16 bits on
its way and still end right; and the scaled `x·y` is at most `x̂·ŷ + 181 (r_x + r_y)`.

Items are coded less their mean, which keeps the margin small where they all point one way.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic
from torch import Tensor

from pyg_seqrec.ops.jit import Floats, kernel, launch

ITEMS = 32
"""Items in a block, which share a scale."""
ROWS = 4
"""Queries that meet a block at once: their sums fill half of AVX2's registers."""
MAX_CHANNELS = 4096
_LENGTH = 181.0
_OFFSET = 64  # items are stored unsigned and below 128, so that no pair of products saturates
_SLACK = 0.1  # added to each `r`; covers float32's rounding of the real product up to MAX_CHANNELS


class Codes(NamedTuple):
    """Groups of vectors. A group that is not finite has a NaN margin, and so is never ruled out."""

    values: Any
    """`[groups, pairs of channels, vectors, 2]`"""
    scales: Any
    """`[groups]`"""
    margins: Any
    """`[groups]`: `181 r`"""
    offsets: Any
    """Of items, their mean; of queries, at least each one's product with that mean."""


def item_codes(table: Tensor) -> Codes:
    """Blocks of `ITEMS` rows of `table`."""
    blocks, pairs = -(-len(table) // ITEMS), (table.size(1) + 1) // 2
    values = torch.empty(blocks, pairs, ITEMS, 2, dtype=torch.int8, device="cpu").numpy()  # aligned
    codes = Codes(values, np.empty(blocks), np.empty(blocks), table.mean(0).detach().numpy())
    launch(_encode_items, table.contiguous(), *codes)
    return codes


@kernel(parallel=True)
def _encode_items(
    threads: int, table: Floats, values: Any, scales: Any, margins: Any, mean: Floats
) -> None:
    for block in numba.prange(len(values)):
        vectors = table[block * ITEMS : (block + 1) * ITEMS]
        scales[block], margins[block] = _encode(vectors, mean, values[block], _OFFSET)


@kernel
def query_codes(rows: Floats, mean: Floats) -> tuple[Codes, Any]:
    """A group for each row, padded to whole `ROWS`, and the sum that undoes the items' offset."""
    count = -(-len(rows) // ROWS) * ROWS
    # Each pair is held twice, since a 32-bit broadcast is a plain load.
    values = np.zeros((count, (rows.shape[1] + 1) // 2, 2, 2), np.int8)
    scales, margins, starts = np.zeros(count), np.zeros(count), np.zeros(count, np.int16)
    offsets, origin = np.zeros(count), np.zeros_like(mean)
    for row in range(len(rows)):
        scales[row], margins[row] = _encode(rows[row : row + 1], origin, values[row], 0)
        for channel in range(len(mean)):
            term = np.float64(rows[row, channel]) * mean[channel]
            offsets[row] += term + abs(term) * len(mean) * 2.0**-23  # the most that rounding adds
        total = np.int64(0)
        for pair in values[row]:
            pair[1, 0], pair[1, 1] = pair[0, 0], pair[0, 1]
            total += np.int64(pair[0, 0]) + np.int64(pair[0, 1])
        starts[row] = -_OFFSET * total
    return Codes(values, scales, margins, offsets), starts


@kernel
def _encode(vectors: Floats, origin: Floats, out: Any, offset: int) -> tuple[float, float]:
    """Fill `out` and return the group's scale and margin."""
    square = largest = 1e-100
    for vector in vectors:
        total = 0.0
        for channel in range(len(vector)):
            value = np.float64(vector[channel]) - origin[channel]
            total += value * value
            largest = max(largest, abs(value))
        square = max(square, total)
    room = _LENGTH - np.sqrt(vectors.shape[1]) / 2
    scale, error = min(room / np.sqrt(square), (127 - offset) / largest), 0.0
    out[:] = offset
    for place, vector in enumerate(vectors):
        total = 0.0
        for channel in range(len(vector)):
            value = np.float64(vector[channel]) - origin[channel]
            rounded = np.rint(value * scale)
            total += (value * scale - rounded) ** 2
            out[channel >> 1, place, channel & 1] = (
                offset + int(rounded) if abs(rounded) < 128 else offset
            )
        error = total if total > error or total != total else error
    return scale, _LENGTH * (np.sqrt(error) + _SLACK)


@kernel(inline="always")
def limit_of(threshold: float, items: Codes, block: int, queries: Codes, row: int) -> int:
    """An integer product that is not above this belongs to a real one below `threshold`."""
    limit = (threshold - queries.offsets[row]) * items.scales[block] * queries.scales[row]
    limit -= items.margins[block] + queries.margins[row] + 1
    return int(min(limit, 32767.0)) if limit > -32768.0 else -32768


_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_BYTES, _SUMS = ir.VectorType(_I8, 2 * ITEMS), ir.VectorType(_I16, ITEMS)


def _spread(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, count)(None))


def _pair_sums(builder: Any, unsigned: Any, signed: Any, saturate: bool) -> Any:
    """`a[2i] b[2i] + a[2i+1] b[2i+1]`. With the idle saturation, it is one x86 instruction."""
    wide = ir.VectorType(_I32, ITEMS) if saturate else _SUMS

    def product(parity: int) -> Any:
        places = ir.VectorType(_I32, ITEMS)(list(range(parity, 2 * ITEMS, 2)))
        a, b = (builder.shuffle_vector(each, each, places) for each in (unsigned, signed))
        return builder.mul(builder.zext(a, wide), builder.sext(b, wide))

    total = builder.add(product(0), product(1))
    if not saturate:
        return total
    for sign, end in (">", wide(-32768)), ("<", wide(32767)):
        total = builder.select(builder.icmp_signed(sign, total, end), total, end)
    return builder.trunc(total, _SUMS)


@intrinsic
def mark_passing(typing: Any, block: Any, rows: Any, starts: Any, limits: Any, masks: Any) -> Any:
    """Set bit `t` of `masks[i]` if item `t` of `block` times `rows[i]` is above `limits[i]`.

    The arrays are contiguous, and the first `ROWS` of each of the last four are used.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        block, rows, starts, limits, masks = (array.data for array in arrays)
        pairs = builder.extract_value(arrays[0].shape, 0)
        block = builder.bitcast(block, _BYTES.as_pointer())
        rows = builder.bitcast(rows, _I32.as_pointer())
        saturate = "+ssse3" in context.codegen().magic_tuple()[2]

        def at(pointer: Any, index: Any) -> Any:
            return builder.gep(pointer, [pairs.type(index) if isinstance(index, int) else index])

        sums = [
            numba.core.cgutils.alloca_once_value(
                builder, _spread(builder, builder.load(at(starts, row)), ITEMS)
            )
            for row in range(ROWS)
        ]
        with numba.core.cgutils.for_range(builder, pairs) as loop:
            items = builder.load(at(block, loop.index), align=1)
            for row, total in enumerate(sums):
                place = builder.add(builder.mul(pairs, pairs.type(row)), loop.index)
                pair = builder.bitcast(
                    _spread(builder, builder.load(at(rows, place)), ITEMS // 2), _BYTES
                )
                term = _pair_sums(builder, items, pair, saturate)
                builder.store(builder.add(builder.load(total), term), total)
        for row, total in enumerate(sums):
            limit = _spread(builder, builder.load(at(limits, row)), ITEMS)
            passes = builder.icmp_signed(">", builder.load(total), limit)
            builder.store(builder.bitcast(passes, _I32), at(masks, row))

    return numba.void(block, rows, starts, limits, masks), generate
