"""What a kernel's tests need: the back ends, and the accuracy rule. docs/testing.md shows them in use."""

import ctypes
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from attile._core import synchronize

Doubles = NDArray[np.float64]


@functools.cache
def has_gpu() -> bool:
    """Whether NVIDIA's driver is here, and has a GPU for this process."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


@dataclass(frozen=True)
class Backend:
    """Where a test runs: "interpreter", "gpu", or an architecture such as "sm_90a" whose schedule is interpreted."""

    name: str

    @property
    def device(self) -> str:
        """PyTorch's name for where the test's tensors belong."""
        return "cuda" if self.name == "gpu" else "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Sends here each call on such tensors, autograd's too, and then raises any check that a GPU failed."""
        with mock.patch.dict(
            os.environ, {} if self.name in ("interpreter", "gpu") else {"ATTILE_INTERPRET": self.name}
        ):
            yield
        synchronize()


def _doubles(tensor: Any) -> Doubles:
    # NumPy can read neither PyTorch's narrow floats nor its tensors on a GPU.
    return np.asarray(tensor.detach().cpu().double() if hasattr(tensor, "detach") else tensor, np.float64)


def _largest(values: Doubles) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _last_places(dtype: Any) -> float:
    """The share of the largest value that the rule forgives."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if "float" not in name:
        return 0
    unit = np.spacing(np.ones((), getattr(ml_dtypes, name, name)))
    return (16 if name == "float32" else 2) * float(unit)


def _default_tile(shape: Sequence[int]) -> list[int]:
    """A matrix that lies along the last axis and the longest other one."""
    rows = max(range(len(shape) - 1), key=shape.__getitem__, default=None)
    return [
        128 if axis == len(shape) - 1 else 64 if axis == rows and size > 32 else 1 for axis, size in enumerate(shape)
    ]


def _describe(label: str, actual: Doubles, truth: Doubles, errors: Doubles, allowed: float, tile: Sequence[int]) -> str:
    wrong = errors > allowed
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    box = [
        slice(i - i % size, min(i - i % size + size, extent))
        for i, size, extent in zip(worst, tile, errors.shape, strict=True)
    ]
    words = [
        str(part.start) if size == 1 else f"{part.start}:{part.stop}" for part, size in zip(box, tile, strict=True)
    ]
    tiles = wrong
    for axis, size in enumerate(tile):
        tiles = np.logical_or.reduceat(tiles, range(0, errors.shape[axis], size), axis)
    return (
        f"{label} is off by {errors[worst]:.3g}, but {allowed:.3g} is allowed\n"
        f"  worst element: {label}{list(worst)} is {actual[worst]:.6g}, not {truth[worst]:.6g}\n"
        f"  worst tile:    {label}[{', '.join(words)}], where {wrong[*box].sum()} of {wrong[*box].size} elements fail\n"
        f"  {tiles.sum()} of {tiles.size} tiles fail"
    )


def _by_name(tensors: Any) -> dict[str, Any]:
    if isinstance(tensors, Mapping):
        return dict(tensors)
    if isinstance(tensors, tuple | list):
        return {f"result{i}": tensor for i, tensor in enumerate(tensors)}
    return {"result": tensors}


def assert_close(
    actual: Any,
    truth: Any,
    plain: Any = None,
    *,
    gradients: bool = False,
    e4m3: bool = False,
    scale: float | None = None,
    dtype: Any = None,
    tile: Sequence[int] | None = None,
) -> None:
    """Holds `actual` to twice the error of `plain`, plus 2 units in the last place (16 in f32) of the largest value.

    `truth` is the answer computed in float64, and `plain` the answer of ordinary code in the inputs' type. Each of the
    three is a tensor of NumPy, PyTorch or JAX, or a tuple or a dict of tensors; a dict's keys name those of `actual`.
    Integers, bools and infinities must be equal, and NaN is never close.

    gradients: allows three times the error of `plain`, and takes the largest value across all the tensors.
    e4m3: the inputs were e4m3, and `truth` is from their values. The error's norm may then be 5% of that of `truth`.
    scale: stands for the largest value.
    dtype: the type whose last place counts, if not that of `actual`.
    tile: a size for each axis, by which a failure is located.
    """
    __tracebackhide__ = True
    results = _by_name(actual)

    def matching(tensors: Any, what: str) -> list[Doubles]:
        named = _by_name(tensors)
        if len(named) != len(results):
            raise AssertionError(f"there are {len(results)} results, but {what} has {len(named)}")
        keys = results if isinstance(actual, Mapping) and isinstance(tensors, Mapping) else named
        values = [_doubles(named[key]) for key in keys]
        for (label, result), value in zip(results.items(), values, strict=True):
            if tuple(result.shape) != value.shape:
                raise AssertionError(f"{label} has shape {tuple(result.shape)}, but {what} has {value.shape}")
        return values

    truths = matching(truth, "the truth")
    plains = truths if plain is None else matching(plain, "the plain answer")
    if gradients and scale is None:
        scale = max(map(_largest, truths), default=0)
    for (label, result), right, ordinary in zip(results.items(), truths, plains, strict=True):
        values = _doubles(result)
        with np.errstate(invalid="ignore"):
            allowed = (3 if gradients else 2) * _largest(ordinary - right)
            errors = np.where(values == right, 0, np.abs(values - right))
        errors[np.isnan(errors)] = np.inf
        boxes = tile or _default_tile(errors.shape)
        if e4m3:
            error, norm = np.linalg.norm(errors), np.linalg.norm(right[np.isfinite(right)])
            if error > 0.05 * norm:
                # Some element must be off by more than its even share.
                where = _describe(label, values, right, errors, 0.05 * float(norm) / errors.size**0.5, boxes)
                heading = f"{label}'s error has a norm of {error:.3g}, but {0.05 * norm:.3g} is allowed"
                raise AssertionError("\n".join([heading, *where.splitlines()[1:]]))
            continue
        allowed += _last_places(result.dtype if dtype is None else dtype) * (scale or _largest(right))
        if not errors.max(initial=0) <= allowed:
            raise AssertionError(_describe(label, values, right, errors, allowed, boxes))
