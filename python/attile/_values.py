"""The rarer arguments, which the extension hands here to be put in terms that it knows."""

import importlib
import math
import sys
import types
from typing import Any

from attile import _core, functions

# The language's name for each element type, then NumPy's and PyTorch's. In the order of C++'s DType.
_DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
}
_ML_DTYPES = {_DTYPES[name] for name in ("f8e4m3", "f8e5m2", "bf16")}


def dtypes_of(library: str, eager: bool = True) -> tuple[Any, ...]:
    """Unless `eager`, those that NumPy lacks are None: ml_dtypes takes longer to import than a kernel to compile."""
    module = importlib.import_module(library)
    if library == "torch":
        return tuple(getattr(module, name) for name in _DTYPES.values())
    extra = importlib.import_module("ml_dtypes") if eager else None
    kinds = (getattr(extra, name, None) if name in _ML_DTYPES else name for name in _DTYPES.values())
    return tuple(kind and module.dtype(kind) for kind in kinds)


def dtype_in(library: str, dtype: _core.Builtin) -> Any:
    return dtypes_of(library)[[*_DTYPES].index(dtype.name)]


def _dtype_name(value: Any) -> str | None:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.dtype):
        return dict(zip(dtypes_of("torch"), _DTYPES, strict=True)).get(value)
    # JAX's types are classes that have a `dtype`.
    if numpy and (isinstance(value, numpy.dtype) or (isinstance(value, type) and hasattr(value, "dtype"))):
        return dict(zip(dtypes_of("numpy"), _DTYPES, strict=True)).get(numpy.dtype(value))
    return "bool" if value is bool else None


def simplify(value: Any) -> Any:
    """A simpler stand-in for `value`, or `value` itself if it has none."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, functions.Reference):
        return functions.parsed_by_name[value.name]
    if isinstance(value, list):
        return tuple(value)
    if numpy and isinstance(value, numpy.generic):
        # A long double is its own item.
        return float(value) if isinstance(value, numpy.floating) else value.item()
    if name := _dtype_name(value) or functions.builtin_name(value):
        return _core.Builtin(name)
    if isinstance(value, types.BuiltinFunctionType) and value.__self__ is math:
        return _core.Builtin(value.__name__)
    if isinstance(value, functions.Function | types.FunctionType):
        return functions.parsed_by_name[functions.name_without_tensors(value)]
    return value
