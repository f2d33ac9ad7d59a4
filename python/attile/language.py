"""The names of the kernel language, for editors and type checkers. Python never runs them: the compiler does.

docs/language.md is the reference.
"""

import builtins
import math
from collections.abc import Callable
from typing import Any, NoReturn

from attile._core import Builtin as _Builtin
from attile.errors import SourceError as _SourceError
from attile.kernels import kernel

__all__ = [
    "Any",
    "Const",
    "InOut",
    "Softmax",
    "arange",
    "arguments",
    "atomic_add",
    "bf16",
    "bool",
    "broadcast_to",
    "cdiv",
    "concat",
    "const",
    "cos",
    "dot",
    "empty",
    "empty_like",
    "erf",
    "exp",
    "exp2",
    "f8e4m3",
    "f8e5m2",
    "f16",
    "f32",
    "floor",
    "for_gpu",
    "full",
    "grid",
    "hidden",
    "i8",
    "i32",
    "i64",
    "inf",
    "is_tensor",
    "is_tuple",
    "isinf",
    "isnan",
    "kernel",
    "log",
    "log2",
    "maximum",
    "minimum",
    "nan",
    "ones",
    "pi",
    "processors",
    "ragged",
    "random",
    "record",
    "rsqrt",
    "sigmoid",
    "sin",
    "span",
    "sqrt",
    "stack",
    "tanh",
    "tiles",
    "vjp",
    "where",
    "zeros",
    "zeros_like",
]

bool: Any = _Builtin("bool")
i8 = _Builtin("i8")
i32 = _Builtin("i32")
i64 = _Builtin("i64")
f8e4m3 = _Builtin("f8e4m3")
f8e5m2 = _Builtin("f8e5m2")
f16 = _Builtin("f16")
bf16 = _Builtin("bf16")
f32 = _Builtin("f32")
inf, nan, pi = math.inf, math.nan, math.pi


def _outside() -> NoReturn:
    raise _SourceError("this is a function of the kernel language, so only a kernel can call it")


class Const(Any):  # type: ignore[misc]
    """Marks a parameter whose value is compiled in."""


class InOut(Any):  # type: ignore[misc]
    """Marks a tensor that the kernel may store to."""


class Softmax:
    """An online softmax over `rows` rows, whose weights will be converted to `dtype`."""

    shift: Any
    sum: Any
    lse: Any

    def __init__(self, rows: Any, dtype: Any) -> None:
        _outside()

    def step(self, scores: Any, acc: Any = None, keep: Any = None) -> Any:
        """`exp(scores - shift)`, zero where `keep` is false; and `acc`, rescaled if the shift moved."""
        _outside()

    def normalize(self, acc: Any) -> Any:
        """Divides by the sum of the weights. A row that saw nothing gives 0."""
        _outside()


def grid(*axes: Any) -> Any:
    """One launch: every combination of these extents and `tiles`, in parallel."""
    _outside()


def tiles(start: Any, stop: Any, size: Any = None, /) -> Any:
    """`tiles(stop, size)` or `tiles(start, stop, size)`: ranges of `size` consecutive indices."""
    _outside()


def span(start: Any, size: Any, stop: Any = None, /) -> Any:
    """One range of `size` indices, of which those below `stop` are valid."""
    _outside()


def ragged(starts: Any, size: Any, /) -> Any:
    """In a grid: `(sequence, range)` for every tile of every packed sequence."""
    _outside()


def processors() -> Any:
    """How many grid points run at once."""
    _outside()


def for_gpu() -> Any:
    """Whether the call is compiled for a GPU, or runs a GPU's schedule in the interpreter."""
    _outside()


def const(value: Any, /) -> Any:
    """Compiles a host scalar in."""
    _outside()


def empty(shape: Any, dtype: Any = f32) -> Any:
    """A new tensor, in the host part."""
    _outside()


def zeros(shape: Any, dtype: Any = f32) -> Any:
    """A tensor in the host part, or a tile in a grid."""
    _outside()


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tensor in the host part, or a tile in a grid."""
    _outside()


def arange(*bounds: Any) -> Any:
    """An i32 vector of consecutive integers."""
    _outside()


def concat(tiles: Any, axis: Any = 0) -> Any:
    """Joins tiles along an axis."""
    _outside()


def stack(tiles: Any, axis: Any = 0) -> Any:
    """Joins tiles along a new axis."""
    _outside()


def where(condition: Any, x: Any, y: Any, /) -> Any:
    """`x` where the condition holds, and `y` elsewhere."""
    _outside()


def minimum(x: Any, y: Any, /) -> Any:
    """The smaller of each pair, or NaN if either is."""
    _outside()


def maximum(x: Any, y: Any, /) -> Any:
    """The larger of each pair, or NaN if either is."""
    _outside()


def dot(a: Any, b: Any, /, tf32: builtins.bool = False) -> Any:
    """`a @ b`. With `tf32`, f32 operands may be rounded to 11 significant bits."""
    _outside()


def atomic_add(tensor: Any, index: Any, tile: Any, /) -> Any:
    """Adds `tile` to `tensor[index]`, which other grid points may add to as well."""
    _outside()


def hidden(keep: Any, /) -> Any:
    """True only if `keep` is false everywhere. The compiler decides it from index ranges."""
    _outside()


def random(seed: Any, /, *indices: Any) -> Any:
    """Uniform f32 in [0, 1), the same on every back end and for every tile size."""
    _outside()


def vjp(f: Callable[..., Any], x: Any, /, *rest: Any) -> Any:
    """The value of the elementwise `f(x, *rest)`, and its pullback."""
    _outside()


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    _outside()


def ones(shape: Any, dtype: Any = f32) -> Any:
    """A tensor in the host part, or a tile in a grid."""
    _outside()


def empty_like(x: Any, dtype: Any = None) -> Any:
    """`empty`, with the shape and type of `x`."""
    _outside()


def zeros_like(x: Any, dtype: Any = None) -> Any:
    """`zeros`, with the shape and type of `x`."""
    _outside()


def broadcast_to(x: Any, shape: Any) -> Any:
    """Repeats the axes of size one."""
    _outside()


def floor(x: Any, /) -> Any:
    """Rounds toward minus infinity."""
    _outside()


def record(*parts: Any, **fields: Any) -> Any:
    """A value with named fields: those of `parts`, then `fields`."""
    _outside()


def arguments() -> Any:
    """The current function's arguments, as a record."""
    _outside()


def is_tensor(x: Any, /) -> Any:
    """Whether `x` is a tensor in memory."""
    _outside()


def is_tuple(x: Any, /) -> Any:
    """Whether `x` is a tuple."""
    _outside()


def isnan(x: Any, /) -> Any:
    _outside()


def isinf(x: Any, /) -> Any:
    _outside()


def exp(x: Any, /) -> Any:
    _outside()


def exp2(x: Any, /) -> Any:
    _outside()


def log(x: Any, /) -> Any:
    _outside()


def log2(x: Any, /) -> Any:
    _outside()


def tanh(x: Any, /) -> Any:
    _outside()


def sigmoid(x: Any, /) -> Any:
    _outside()


def sqrt(x: Any, /) -> Any:
    _outside()


def rsqrt(x: Any, /) -> Any:
    _outside()


def erf(x: Any, /) -> Any:
    _outside()


def sin(x: Any, /) -> Any:
    _outside()


def cos(x: Any, /) -> Any:
    _outside()
