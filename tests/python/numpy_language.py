"""The kernel language in NumPy, written from docs/language.md: Python itself runs a kernel's source on these.

A tile holds each element's least and greatest right value. They are equal wherever the language leaves no freedom, as
in integers, conversions, and sums and products of small whole numbers. Otherwise they differ by the bounds below.
"""

import functools
import itertools
import math
import operator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8, "i32": np.int32}
TYPES |= {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2, "i64": np.int64, "bool": np.bool_}
ULP = 2.0**-23
# What may be flushed to zero.
TINY = 2.0**-125


class UndecidedError(Exception):
    """The result depends on something that the language leaves open, or that the bounds cannot follow."""


def require(condition):
    if not np.all(condition):
        raise UndecidedError


def is_float(dtype):
    return "f" in dtype


def cast(values, dtype):
    if is_float(dtype):
        return np.asarray(values, np.float32).astype(TYPES[dtype], copy=False).astype(np.float64)
    return np.asarray(values).astype(TYPES[dtype]).astype(np.int64)


def computed(low, high, dtype):
    """The result of float arithmetic, which is done in f32, and need not be rounded before an addition."""
    require(np.isnan(low) == np.isnan(high))
    down, up = np.array(low, np.float32), np.array(high, np.float32)
    np.nextafter(down, -np.inf, out=down, where=down > low)
    np.nextafter(up, np.inf, out=up, where=up < high)
    return Tile(cast(down, dtype), cast(up, dtype), dtype)


def summed(low, high, mass, terms, are_whole, ulp=ULP):
    """Bounds on a sum of `terms` numbers in any order, whose magnitudes add up to `mass`."""
    slack = np.where(are_whole & (mass < 1 / ulp) | ~np.isfinite(mass), 0, terms * (ulp * mass + TINY))
    return low - slack, high + slack


@dataclass(eq=False)
class Tile:
    low: np.ndarray
    high: np.ndarray
    dtype: str
    valid: np.ndarray | bool = True
    # Of a product: the arguments of `summed`, since what is added to it may become its first term.
    product: tuple | None = None

    shape = property(lambda self: np.shape(self.low))
    ends = property(lambda self: [self.low] if self.low is self.high else [self.low, self.high])
    mass = property(lambda self: np.maximum(abs(self.low), abs(self.high)))
    is_whole = property(lambda self: (self.low == self.high) & (self.low == np.floor(self.low)))
    T = property(lambda self: self.moved(np.transpose))

    def moved(self, move):
        valid = self.valid if self.valid is True else move(np.broadcast_to(self.valid, self.shape))
        return Tile(move(self.low), move(self.high), self.dtype, valid)

    def __getitem__(self, index):
        return self.moved(lambda x: x[index])

    def permute(self, *order):
        return self.moved(lambda x: x.transpose(order))

    def reshape(self, shape):
        return self.moved(lambda x: x.reshape(shape))

    def only(self, condition):
        low, valid = np.broadcast_arrays(self.low, self.valid & (condition.low != 0))
        return Tile(low, low, self.dtype, valid)

    def __index__(self):
        return int(self.low)

    def __bool__(self):
        return bool(self.low)

    def to(self, dtype):
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self != 0
        if is_float(dtype):
            most = float(ml_dtypes.finfo(TYPES[dtype]).max) if dtype.startswith("f8") else None
            ends = [cast(np.clip(x, -most, most) if most else x, dtype) for x in self.ends]
            return Tile(ends[0], ends[-1], dtype)
        if not is_float(self.dtype):
            return exact(self.low, dtype, self.valid)
        limits = np.iinfo(TYPES[dtype])
        low, high = (np.trunc(np.nan_to_num(x)) for x in (self.low, self.high))
        require(low == high)
        return exact(np.where(low >= limits.max, limits.max, np.maximum(low, limits.min).astype(np.int64)), dtype)

    def __add__(self, other):
        a, b = alike(self, other)
        if not is_float(a.dtype):
            return on_integers(operator.add)(a, b)
        low, high = a.low + b.low, a.high + b.high
        for x, y in ((a, b), (b, a)):
            if x.product:
                mass, terms, are_whole, ulp = x.product
                low, high = summed(low, high, mass + y.mass, terms, are_whole & y.is_whole, ulp)
        return computed(low, high, a.dtype)

    def __neg__(self):
        return Tile(-self.high, -self.low, self.dtype) if is_float(self.dtype) else self * -1

    def __sub__(self, other):
        return self + -alike(self, other)[1]

    def __mul__(self, other):
        a, b = alike(self, other)
        return computed(*corners(operator.mul, a, b), a.dtype) if is_float(a.dtype) else on_integers(operator.mul)(a, b)

    def __truediv__(self, other):
        a, b = alike(self, other)
        require(~(b.low * b.high <= 0) & ~(b.mass > 2.0**100))
        return computed(*widened(*corners(operator.truediv, a, b), 2 * ULP), a.dtype)

    def __abs__(self):
        return maximum(self, -self) if not is_float(self.dtype) else maximum(maximum(self, -self), 0)

    def __invert__(self):
        return exact(self.low == 0 if self.dtype == "bool" else ~self.low, self.dtype, self.valid)

    def __matmul__(self, other):
        return dot(self, other)

    def accumulate(self, add, axis):
        if not is_float(self.dtype):
            return exact(add(self.low), "i64" if self.dtype == "i64" else "i32")
        terms = self.low.size if axis is None else self.shape[axis]
        require(~(np.isfinite(self.mass) & (self.mass > 2.0**100)))
        return computed(
            *summed(add(self.low), add(self.high), add(self.mass), terms, add(~self.is_whole) == 0), self.dtype
        )

    def sum(self, axis=None, keepdims=False):
        return self.accumulate(lambda x: x.sum(axis, keepdims=keepdims), axis)

    def cumsum(self, axis):
        return self.accumulate(lambda x: x.cumsum(axis), axis)

    def max(self, axis=None, keepdims=False):
        return replace(self, valid=True).moved(lambda x: x.max(axis, keepdims=keepdims))

    def min(self, axis=None, keepdims=False):
        return replace(self, valid=True).moved(lambda x: x.min(axis, keepdims=keepdims))

    any, all = max, min


def exact(values, dtype, valid=True):
    values = cast(values, dtype)
    return Tile(values, values, dtype, valid)


def alike(a, b):
    """A plain number takes the type of the tile that it meets. Other conversions must be written out."""
    dtype = next((x.dtype for x in (a, b) if isinstance(x, Tile)), "i64")
    a, b = (x if isinstance(x, Tile) else exact(x, dtype) for x in (a, b))
    assert a.dtype == b.dtype
    return a, b


def corners(operation, a, b):
    values = [operation(x, y) for x in a.ends for y in b.ends]
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def widened(low, high, relative, absolute=TINY):
    slack = np.nan_to_num(np.maximum(abs(low), abs(high)) * relative + absolute, posinf=0)
    return low - slack, high + slack


def on_integers(operation):
    def method(a, b):
        a, b = alike(a, b)
        return exact(operation(a.low, b.low), a.dtype, a.valid & b.valid)

    return method


def comparison(operation):
    def method(a, b):
        a, b = alike(a, b)
        least, most = corners(operation, a, b)
        are_apart = (a.high < b.low) | (b.high < a.low) | np.isnan(a.low + b.low)
        require(
            (least == most) & (are_apart | (a.low == a.high) & (b.low == b.high) | (operation(0, 1) != operation(1, 0)))
        )
        return exact(least, "bool")

    return method


for name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Tile, f"__{name}__", comparison(getattr(operator, name)))
# NumPy's shifts and `//` agree with the language's on every count and divisor.
for name in ("floordiv", "lshift", "rshift", "and", "or", "xor"):
    setattr(Tile, f"__{name}__", on_integers(getattr(operator, f"__{name}__")))
Tile.__mod__ = on_integers(lambda a, b: a - a // b * b)
for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lshift", "rshift", "and", "or", "xor"):
    setattr(Tile, f"__r{name}__", lambda b, a, name=name: getattr(Tile, f"__{name}__")(*alike(a, b)))


def dot(a, b, tf32=False):
    require(np.all(a.mass < 2.0**50) and np.all(b.mass < 2.0**50))
    (x, dx), (y, dy) = (((t.high + t.low) / 2, (t.high - t.low) / 2) for t in (a, b))
    mass = a.mass @ b.mass
    spread = dx @ b.mass + a.mass @ dy
    # A GPU takes f32 in parts, and leaves out the products of the smallest.
    are_whole = np.outer(*(np.all(t.is_whole & (t.mass < 2**8), axis) for t, axis in ((a, 1), (b, 0))))
    spread += np.where(are_whole, 0, mass * (2.0**-10 if tf32 else 2 * ULP))
    # Tensor cores line the terms up by their operands' exponent fields, in which a subnormal is the smallest normal.
    lined_up = [
        np.where(t.mass > 0, np.maximum(t.mass, float(ml_dtypes.finfo(TYPES[t.dtype]).tiny)), 0) for t in (a, b)
    ]
    # They may sum 8-bit floats in 14 bits.
    product = (lined_up[0] @ lined_up[1], a.shape[1] + 1, are_whole, 2.0**-13 if a.dtype.startswith("f8") else ULP)
    return replace(computed(*summed(x @ y - spread, x @ y + spread, *product), "f32"), product=product)


def extreme(choose):
    def function(a, b):
        a, b = alike(a, b)
        return Tile(choose(a.low, b.low), choose(a.high, b.high), a.dtype, a.valid & b.valid)

    return function


minimum, maximum = extreme(np.minimum), extreme(np.maximum)


def where(condition, a, b):
    a, b = alike(a, b)
    return Tile(np.where(condition.low, a.low, b.low), np.where(condition.low, a.high, b.high), a.dtype)


def monotone(function, relative=4 * ULP, absolute=TINY):
    def apply(x):
        low, high = function(x.low), function(x.high)
        return computed(*widened(np.minimum(low, high), np.maximum(low, high), relative, absolute), x.dtype)

    return apply


def exponential(function):
    """The error is that of rounding the exponent once more."""
    return lambda x: monotone(function, (4 + 2 * np.minimum(x.mass, 200)) * ULP)(x)


def wave(function):
    def apply(x):
        require(x.mass < 1000)
        return computed(*widened(*[function(x.low)] * 2, 0, x.high - x.low + 4 * ULP), x.dtype)

    return apply


exp, log = exponential(np.exp), monotone(np.log, absolute=4 * ULP)


def joined(join):
    return lambda parts, axis=0: Tile(
        join([x.low for x in parts], axis), join([x.high for x in parts], axis), parts[0].dtype
    )


def full(shape, value, dtype):
    return exact(np.full(shape, value), dtype)


class Softmax:
    def __init__(self, rows, dtype):
        self.shift, self.sum = full(rows, -np.inf, "f32"), full(rows, 0, "f32")
        self.limit = {"f16": 14, "f8e5m2": 14, "f8e4m3": 8}.get(dtype, 40) * math.log(2)

    def step(self, scores, acc=None, keep=None):
        def weight(x, shift):
            require(~(x.mass > 1e4) | (x.high == -np.inf))
            slack = np.nan_to_num(2 * ULP * (x.mass + shift.mass), posinf=0)
            power = computed(x.low - shift.high - slack, x.high - shift.low + slack, "f32")
            return where(x == -np.inf, 0, exp(power))

        require(scores.high < np.inf)
        scores = scores if keep is None else where(keep, scores, -np.inf)
        top = scores.max(1)
        moves = top - self.shift > self.limit
        shift = where(moves, top, self.shift)
        weights, fade = weight(scores, shift[:, None]), where(moves, weight(self.shift, shift), 1)
        # The old sum may be in parts, each of which is added to.
        self.shift, self.sum = shift, joined(np.concatenate)([(self.sum * fade)[:, None], weights], 1).sum(1)
        return weights if acc is None else (weights, acc * fade[:, None])

    def normalize(self, acc):
        saw_nothing = self.shift == -np.inf
        return acc * where(saw_nothing, 0, 1 / where(saw_nothing, 1, self.sum))[:, None]

    @property
    def lse(self):
        saw_nothing = self.shift == -np.inf
        return self.shift + log(where(saw_nothing, 1, self.sum))


@dataclass
class Range:
    start: int
    size: int
    stop: int

    valid = property(lambda self: exact(self.index.valid, "bool"))

    @property
    def index(self):
        positions = self.start + np.arange(self.size)
        return exact(positions, "i32", positions < self.stop)

    def __add__(self, offset):
        return Range(self.start + int(offset), self.size, self.stop + int(offset))


def span(start, size, stop=None):
    return Range(int(start), size, int(start) + size if stop is None else int(stop))


def tiles(*bounds):
    *_, start, stop, size = 0, *bounds
    return [span(first, size, stop) for first in range(start, stop, size)]


@dataclass
class Tensor:
    """A tensor that may be written has five `planes`: each element's least and greatest value; and of what has been
    added to it atomically, the sum of the magnitudes, the number of terms, and how many of those were not whole."""

    planes: list[np.ndarray]
    dtype: str

    shape = property(lambda self: self.planes[0].shape)

    @staticmethod
    def of(values, dtype, is_written):
        if not is_written:
            return Tensor([values], dtype)
        return Tensor([values.copy(), values.copy(), *np.zeros((3, *values.shape), np.float32)], dtype)

    def permute(self, *order):
        return Tensor([plane.transpose(order) for plane in self.planes], self.dtype)

    def locate(self, index):
        """The indices of a tile's elements, which are zero where they are not valid; and which are valid.

        No index tile may follow a range."""
        index = index if isinstance(index, tuple) else (index,)
        index = [span(0, extent) if isinstance(i, slice) else i for i, extent in zip(index, self.shape, strict=True)]
        after = sum(isinstance(i, Range) for i in index)
        for axis, i in enumerate(index):
            if isinstance(i, Range):
                after -= 1
                index[axis] = i.index[(..., *[None] * after)]
            elif not isinstance(i, Tile):
                index[axis] = exact(i, "i64")
            elif i.shape:
                index[axis] = i[(..., *[None] * after)]
        positions = tuple(i.low * i.valid for i in index)
        assert all(i.min() >= 0 for i in positions)
        return positions, functools.reduce(operator.and_, (i.valid & np.ones(i.shape, bool) for i in index))

    def __getitem__(self, index):
        if isinstance(index, slice) and index.stop is not None:
            assert 0 <= int(index.start) <= int(index.stop) <= self.shape[0]
            return Tensor([plane[index] for plane in self.planes], self.dtype)
        positions, valid = self.locate(index)
        return replace(self.read(lambda plane: np.where(valid, plane[positions], 0)), valid=valid)

    def read(self, take=lambda plane: plane):
        if len(self.planes) == 1:
            return Tile(*[take(self.planes[0])] * 2, self.dtype)
        low, high, mass, terms, broken = map(take, self.planes)
        if not is_float(self.dtype):
            return exact(low, self.dtype)
        if terms.any():
            require(mass < 2**15)
            low, high = summed(low, high, mass, terms, broken == 0, float(ml_dtypes.finfo(TYPES[self.dtype]).eps))
        return Tile(low, high, self.dtype)

    def written(self, index, tile):
        """The valid positions, and what `tile` has for them."""
        positions, valid = self.locate(index)
        tile = tile.to(self.dtype)
        *positions, low, high = (np.broadcast_to(x, valid.shape)[valid] for x in (*positions, tile.low, tile.high))
        return tuple(positions), Tile(low, high, self.dtype)

    def __setitem__(self, index, tile):
        positions, tile = self.written(index, tile)
        for plane, values in zip(self.planes, (tile.low, tile.high, 0, 0, 0), strict=True):
            plane[positions] = values


def atomic_add(tensor, index, tile):
    positions, tile = tensor.written(index, tile)
    low, high, _, terms, _ = (plane[positions] for plane in tensor.planes)
    old = Tile(low, high, tensor.dtype)
    added = tile.low, tile.high, tile.mass + old.mass * (terms == 0), 1, ~(tile.is_whole & old.is_whole)
    for plane, values in zip(tensor.planes, added, strict=True):
        np.add.at(plane, positions, np.asarray(values, plane.dtype))


def grid(*axes):
    axes = [axis if isinstance(axis, list | range) else range(axis) for axis in axes]
    return axes[0] if len(axes) == 1 else itertools.product(*axes)


NAMES = {name: name for name in TYPES} | {
    "kernel": lambda function: function,
    "InOut": None,
    "inf": math.inf,
    # Never skipping is right for every kernel that may use it.
    "hidden": lambda keep: False,
    "zeros": lambda shape, dtype: full(shape, 0, dtype),
    "arange": lambda size: exact(np.arange(size), "i32"),
    "broadcast_to": lambda x, shape: x.moved(lambda values: np.broadcast_to(values, shape)),
    "concat": joined(np.concatenate),
    "stack": joined(np.stack),
    "floor": monotone(np.floor, 0, 0),
    "isnan": lambda x: exact(np.isnan(x.low), "bool"),
    "exp2": exponential(np.exp2),
    "log2": monotone(np.log2, absolute=4 * ULP),
    "sqrt": monotone(np.sqrt),
    "rsqrt": monotone(lambda x: 1 / np.sqrt(x)),
    "erf": monotone(np.vectorize(math.erf, otypes=[float])),
    # A GPU's own, which it uses on products.
    "tanh": monotone(np.tanh, 2.0**-10),
    "sin": wave(np.sin),
    "cos": wave(np.cos),
}
NAMES |= {f.__name__: f for f in (Softmax, atomic_add, dot, full, grid, span, tiles, where)}
NAMES |= {"exp": exp, "log": log, "maximum": maximum, "minimum": minimum}
