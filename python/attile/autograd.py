"""Joins a forward kernel and a backward kernel into one operation that PyTorch can differentiate."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attile.errors import ArgumentValueError
from attile.kernels import Kernel

Named = dict[str, Any]
# From the arguments, the results and what to keep for the backward pass.
Forward = Callable[[Named], tuple[Any, Named]]
# From what was kept, each result's gradient or None, and which arguments need a gradient: those gradients.
Backward = Callable[[Named, tuple[Any, ...], Named], Named]


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | tuple | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _rebuild(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return {name: _rebuild(item, leaves) for name, item in like.items()}
    return tuple(_rebuild(item, leaves) for item in like) if isinstance(like, tuple | list) else next(leaves)


def _any_requires_grad(values: Any) -> bool:
    for value in values:
        if _any_requires_grad(value) if type(value) in (tuple, list) else getattr(value, "requires_grad", False):
            return True
    return False


def is_recorded(*values: Any) -> bool:
    """Whether PyTorch's autograd would record an operation on these."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.is_grad_enabled()) and _any_requires_grad(values)


@functools.cache
def _autograd_function() -> Any:
    import torch

    class Attile(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, forward: Forward, backward: Backward, arguments: Named, *leaves: Any) -> Any:
            results, kept = forward(arguments)
            # Only autograd may hold the tensors, so that it can check them, move them or recompute them.
            ctx.save_for_backward(*(leaf if isinstance(leaf, torch.Tensor) else None for leaf in _leaves(kept)))
            ctx.kept = _rebuild(kept, (None if isinstance(leaf, torch.Tensor) else leaf for leaf in _leaves(kept)))
            ctx.needs = _rebuild(arguments, (getattr(leaf, "requires_grad", False) for leaf in leaves))
            ctx.compute = backward
            ctx.set_materialize_grads(False)
            return results

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *upstream: Any) -> Any:
            both = zip(ctx.saved_tensors, _leaves(ctx.kept), strict=True)
            kept = _rebuild(ctx.kept, (other if tensor is None else tensor for tensor, other in both))
            found = ctx.compute(kept, upstream, ctx.needs)
            gradients = []
            for name, needs in ctx.needs.items():
                wanted = _leaves(needs)
                given = _leaves(found[name]) if any(wanted) else wanted
                gradients += [one if want else None for one, want in zip(given, wanted, strict=True)]
            return None, None, None, *gradients

    return Attile


def record(forward: Forward, backward: Backward, arguments: Named, wrt: Sequence[str]) -> Any:
    """Calls `forward` under autograd. `backward` gives gradients for the arguments `wrt`, which may hold tuples."""
    for name, value in arguments.items():
        if name not in wrt and _any_requires_grad([value]):
            raise ArgumentValueError(f"'{name}' requires a gradient, but only {', '.join(wrt)} get one; detach it")
    return _autograd_function().apply(forward, backward, arguments, *_leaves(arguments))


def _tile_sizes(kernel: Kernel) -> set[str]:
    """The names that `kernel` gives as the size of a range."""
    parsed = kernel._current({}).parsed
    source = parsed.source.removeprefix("\ufeff")
    tree = ast.parse(f"if True:\n{source}" if source[0] in " \t" else source)
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == parsed.name]
    sizes = []
    for call in (node for definition in definitions for node in ast.walk(definition) if isinstance(node, ast.Call)):
        place = {"tiles": -1, "ragged": 1, "span": 1}.get(ast.unparse(call.func).rpartition(".")[2])
        if place is not None and len(call.args) > 1:
            sizes.append(ast.unparse(call.args[place]))
    return set(sizes)


def _call(kernel: Kernel, arguments: Named) -> tuple[Any, Named]:
    """The kernel's result, and its tensors by the names of their variables."""
    arguments = dict(arguments)
    version = kernel._current(arguments)
    version.mark_mutated((), arguments)
    result, names = version.native.call_with_names((), arguments)
    tensors = [leaf for leaf in _leaves(result) if isinstance(leaf, sys.modules["torch"].Tensor)]
    return result, dict(zip(names, tensors, strict=True))


def differentiable(forward: Kernel, backward: Kernel, wrt: Sequence[str] | str) -> Callable[..., Any]:
    """An operation that calls `forward`, and under PyTorch's autograd calls `backward` for the gradients of `wrt`.

    `backward`'s parameters are bound by name: to `forward`'s arguments, to the variables that it returns, and, as `d`
    plus such a variable, to its gradient. A parameter that is the size of a range keeps `backward`'s own default.
    `backward` returns `d` plus each name of `wrt`, or else gradients in the order of `wrt`.
    """
    names = (wrt,) if isinstance(wrt, str) else tuple(wrt)
    signature, needed = inspect.signature(forward), inspect.signature(backward).parameters
    optional = {name for name, parameter in needed.items() if parameter.default is not parameter.empty}
    bound_names = needed.keys() - (_tile_sizes(backward) & optional)
    for name in names:
        if name not in signature.parameters:
            raise ArgumentValueError(f"wrt names '{name}', which is not a parameter of {forward.__name__}")

    def run_forward(arguments: Named) -> tuple[Any, Named]:
        result, returned = _call(forward, arguments)
        outputs = [*map(id, result if isinstance(result, tuple) else [result])]
        if not set(map(id, returned.values())) <= set(outputs):
            raise ArgumentValueError(f"cannot differentiate {forward.__name__}, which returns nested tuples")
        known = {name: value for name, value in (arguments | returned).items() if name in bound_names}
        places = {name: (outputs.index(id(x)), x.shape, x.dtype, x.device) for name, x in returned.items()}
        return result, {"known": known, "places": places}

    def run_backward(kept: Named, upstream: tuple[Any, ...], _needs: Named) -> Named:
        arguments = kept["known"]
        for name, (place, shape, dtype, device) in kept["places"].items():
            if upstream[place] is not None:
                if f"d{name}" not in needed:
                    raise ArgumentValueError(f"cannot differentiate '{name}': {backward.__name__} has no 'd{name}'")
                arguments[f"d{name}"] = upstream[place]
            elif f"d{name}" in needed.keys() - optional:
                arguments[f"d{name}"] = sys.modules["torch"].zeros(shape, dtype=dtype, device=device)
        result, returned = _call(backward, arguments)
        if any(f"d{name}" in returned for name in names):
            return {name: returned.get(f"d{name}") for name in names}
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(names):
            raise ArgumentValueError(f"{backward.__name__} must return a gradient for each of {', '.join(names)}")
        return dict(zip(names, results, strict=True))

    def operation(*args: Any, **kwargs: Any) -> Any:
        if not is_recorded(*args, *kwargs.values()):
            return forward(*args, **kwargs)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            # The kernel says what is wrong, with its source line.
            return forward(*args, **kwargs)
        bound.apply_defaults()
        return record(run_forward, run_backward, dict(bound.arguments), names)

    operation.__name__, operation.__doc__ = forward.__name__, forward.__doc__
    return operation
