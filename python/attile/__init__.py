"""attile compiles kernels, written once on tiles, for NVIDIA GPUs and for a checking CPU interpreter."""

from attile._core import CompiledLaunch, TensorSpec, synchronize
from attile._core import version as __version__
from attile.autograd import differentiable
from attile.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BoundsError,
    CheckError,
    DeviceError,
    Error,
    FileError,
    Finding,
    ScheduleError,
    SourceError,
)
from attile.functions import Function, function
from attile.kernels import Compiled, Kernel, Module, kernel, library, load, parse
from attile.operations import append_to_cache, attention, dropout_mask, merge, multi_head_attention

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "BoundsError",
    "CheckError",
    "Compiled",
    "CompiledLaunch",
    "DeviceError",
    "Error",
    "FileError",
    "Finding",
    "Function",
    "Kernel",
    "Module",
    "ScheduleError",
    "SourceError",
    "TensorSpec",
    "__version__",
    "append_to_cache",
    "attention",
    "differentiable",
    "dropout_mask",
    "function",
    "kernel",
    "library",
    "load",
    "merge",
    "multi_head_attention",
    "parse",
    "synchronize",
]
