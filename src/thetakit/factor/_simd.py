"""SIMD operations: eight float32 lanes as one value inside a kernel.

Numba vectorises a loop of unknown length behind alias checks and remainder loops, which at 8 to 64 elements cost more
than the arithmetic. These operations are portable LLVM vector code. Nothing checks bounds: rows come from `padded`.
After a change here, delete this package's `__pycache__`, since Numba's cache does not notice it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8
_CACHE_LINE = 64
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
# A kernel calls an intrinsic without its first argument, which Numba's annotations do not say.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def padded(rows: int, columns: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, with the columns rounded up to whole lanes."""
    width = -(-columns // LANES) * LANES
    memory = np.zeros(rows * width + _CACHE_LINE, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + rows * width].reshape(rows, width)


class _SimdType(types.Type):
    pass


_simd = _SimdType("thetakit_simd")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[at], signature.args[at], types.intp) for at in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index), _VECTOR.as_pointer()
    )


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), order))


def _is_matrix(matrix: Any) -> bool:
    return (matrix.dtype, matrix.ndim, matrix.layout) == (types.float32, 2, "C")


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_simd(matrix, row, column), generate) if _is_matrix(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """matrix[row, column : column + LANES] = value"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(matrix, row, column, _simd), generate) if _is_matrix(matrix) else None


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _simd(types.float32), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [lane ^ distance for lane in range(LANES)]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_simd), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.sqrt.v8f32"), arguments)

    return _simd(_simd), generate


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _simd(_simd, _simd), generate


@intrinsic
def any_above(_: Any, left: Any, right: Any) -> Any:
    """Whether left > right in some lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_simd, _simd), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda context: lambda left, right: _simd if left == right == _simd else None)
    lower_builtin(operation, _simd, _simd)(
        lambda context, builder, signature, arguments: getattr(builder, instruction)(*arguments, flags=["contract"])
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
