"""Tells whose tensors a call has, and who is watching it. It imports no framework that the program has not."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from attile.errors import ArgumentValueError

Named = dict[str, Any]
_SEQUENCES = tuple, list


def leaves(value: Any) -> list[Any]:
    """The items of nested tuples, or of a dict of them."""
    found = []
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, _SEQUENCES) else [value]:
        if isinstance(item, _SEQUENCES):
            found += leaves(item)
        else:
            found.append(item)
    return found


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, _SEQUENCES):
        return tuple([map_leaves(function, item) for item in value])
    if isinstance(value, dict):
        return {name: map_leaves(function, item) for name, item in value.items()}
    return function(value)


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: Any) -> bool:
    if is_torch(value):
        return True
    numpy, jax = sys.modules.get("numpy"), sys.modules.get("jax")
    return (numpy is not None and isinstance(value, numpy.ndarray)) or (
        jax is not None and isinstance(value, jax.Array)
    )


def is_compiling() -> bool:
    """Whether torch.compile is reading this code."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def prepare_compiling() -> None:
    """Tells torch.compile, if it is reading this code, which of attile's functions to call rather than read."""
    if is_compiling():
        import attile._torch_ops  # noqa: F401


def constant(number: Any) -> Any:
    """Makes torch.compile specialise on `number`."""
    return sys.modules["torch"].fx.experimental.symbolic_shapes.guard_scalar(number) if is_compiling() else number


# What a value may be. A plain tensor of PyTorch's counts only if it requires a gradient.
_PLAIN, _NESTED, _SUBCLASS, _JAX = 1, 2, 4, 8
_kinds: dict[type, int] = {}


def _classify(value: Any) -> int:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(value, torch.Tensor):
        return _PLAIN if type(value) in (torch.Tensor, torch.nn.Parameter) else _SUBCLASS
    if jax and isinstance(value, jax.Array | jax.core.Tracer):
        return _JAX
    return _NESTED if isinstance(value, _SEQUENCES) else 0


def _kinds_among(values: Iterable[Any]) -> int:
    found = 0
    for value in values:
        kind = _kinds.get(type(value))
        if kind is None:
            kind = _kinds[type(value)] = _classify(value)
        if kind == _NESTED:
            found |= _kinds_among(value)
        elif kind != _PLAIN or value.requires_grad:
            found |= kind
    return found


def _refuse_tangents(torch: Any, values: list[Any]) -> None:
    if any(is_torch(x) and torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in values):
        raise ArgumentValueError("kernels have no forward-mode derivatives")


def survey(values: Iterable[Any]) -> tuple[ModuleType | None, bool]:
    """The module that must make a call on `values` if that is being traced; or else whether autograd records it.

    An eager call on plain tensors skips PyTorch's dispatcher, which would take longer than all the rest of it.
    """
    torch = sys.modules.get("torch")
    if torch is None or not torch.compiler.is_dynamo_compiling():
        found = _kinds_among(values)
        if found & _JAX:
            from attile import _jax

            return _jax, False
        if torch is None:
            return None, False
        if torch.autograd.forward_ad._current_level >= 0:
            _refuse_tangents(torch, leaves([*values]))
        watched = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
        if not (found & _SUBCLASS or (watched and any(map(is_torch, leaves([*values]))))):
            return None, found == _PLAIN and torch.is_grad_enabled()
    from attile import _torch_ops

    return _torch_ops, False


def autocast(arguments: Named, names: tuple[str, ...]) -> None:
    """Converts these arguments as PyTorch's autocast would those of a matrix product."""
    torch = sys.modules.get("torch")
    if torch is None or not (torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")):
        return
    for name in names:
        x: Any = arguments.get(name)
        castable = isinstance(x, torch.Tensor) and x.dtype in (torch.float32, torch.float16, torch.bfloat16)
        if castable and x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type):
            arguments[name] = x.to(torch.get_autocast_dtype(x.device.type))
