"""Sums in 16 separate lanes, kept in vector registers.

Left to itself, LLVM vectorises neither a total for each interleaved channel nor a map of 7x7. So these loops are
written with its own vector type, which it splits to fit any processor. All arrays are contiguous float32.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
AHEAD = 1024  # floats. A processor's own prefetching stops at each page, and this halves the time on a Xeon
TOTAL, SQUARES, APART, ORIGIN = range(4)
_FLOATS, _INDICES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(cgutils.int32_t, LANES)


@intrinsic
def lane_sums(typing: Any, maps: Any, twins: Any, start: Any, size: Any, lanes: Any) -> Any:
    """Lane by lane, the sums of maps - origin, of its square, and of the square of maps - twins.

    `size` is a multiple of LANES. The sums go to the first rows of `lanes`, whose last row is the origin.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[4])(context, builder, values[4]).data
        rows = [_vector_at(builder, data, cgutils.intp_t(row * LANES)) for row in range(4)]
        sums = _Sums(context, builder, signature, values, builder.load(rows[ORIGIN], align=4))
        for row, total in zip(rows, sums.totals, strict=False):
            builder.store(builder.load(total), row, align=4)

    return types.void(maps, twins, types.intp, types.intp, lanes), emit


@intrinsic
def plane_sums(typing: Any, maps: Any, twins: Any, start: Any, size: Any, origin: Any) -> Any:
    """The same three sums over all lanes, for any `size` from LANES up."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        def spread(scalar: Any, kind: ir.VectorType) -> Any:
            first = builder.insert_element(kind(None), scalar, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, _INDICES(None))

        sums = _Sums(context, builder, signature, values, spread(values[4], _FLOATS))
        # The last vector overlaps the one before it, so only its new lanes count.
        rest = builder.trunc(builder.and_(values[3], cgutils.intp_t(LANES - 1)), cgutils.int32_t)
        fresh = builder.icmp_signed("<", _INDICES(list(range(LANES))[::-1]), spread(rest, _INDICES))
        sums.add(builder.sub(values[3], cgutils.intp_t(LANES)), fresh)
        totals = [builder.load(total) for total in sums.totals]
        for distance in (8, 4, 2, 1):
            swap = _INDICES([lane ^ distance for lane in range(LANES)])
            totals = [builder.fadd(total, builder.shuffle_vector(total, total, swap)) for total in totals]
        scalars = [builder.extract_element(total, cgutils.int32_t(0)) for total in totals]
        return context.make_tuple(builder, signature.return_type, scalars)

    return types.UniTuple(types.float32, 3)(maps, twins, types.intp, types.intp, types.float32), emit


class _Sums:
    """Emits the loop over every whole vector, for the arguments (maps, twins, start, size)."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any, origin: Any) -> None:
        arrays = (context.make_array(signature.args[n])(context, builder, values[n]) for n in range(2))
        self.builder, self.origin = builder, origin
        self.starts = [builder.gep(array.data, [values[2]]) for array in arrays]
        self.totals = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(3)]
        with cgutils.for_range(builder, builder.udiv(values[3], cgutils.intp_t(LANES))) as loop:
            offset = builder.mul(loop.index, cgutils.intp_t(LANES))
            for start in self.starts:
                _prefetch(builder, builder.gep(start, [builder.add(offset, cgutils.intp_t(AHEAD))]))
            self.add(offset)

    def add(self, offset: Any, mask: Any = None) -> None:
        builder, fused = self.builder, ["contract"]
        own, twin = (builder.load(_vector_at(builder, start, offset), align=4) for start in self.starts)
        value, gap = builder.fsub(own, self.origin), builder.fsub(own, twin)
        terms = value, builder.fmul(value, value, flags=fused), builder.fmul(gap, gap, flags=fused)
        for total, term in zip(self.totals, terms, strict=True):
            counted = term if mask is None else builder.select(mask, term, _FLOATS(None))
            builder.store(builder.fadd(builder.load(total), counted, flags=fused), total)


def _prefetch(builder: ir.IRBuilder, address: Any) -> None:
    """For reading, into every cache. An address past the buffer's end does no harm."""
    word, pointer = cgutils.int32_t, cgutils.voidptr_t
    kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    builder.call(function, [builder.bitcast(address, pointer), word(0), word(3), word(1)])


def _vector_at(builder: ir.IRBuilder, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())
