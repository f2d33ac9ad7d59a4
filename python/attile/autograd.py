"""Joins a forward kernel and a backward kernel into one operation that PyTorch can differentiate."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from attile.errors import ArgumentTypeError, ArgumentValueError
from attile.kernels import Kernel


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


class _Pair:
    def __init__(self, forward: Kernel, backward: Kernel, wrt: Sequence[str]) -> None:
        self.forward, self.backward, self.wrt = forward, backward, wrt
        self.signature = inspect.signature(forward)
        self.needs = inspect.signature(backward).parameters
        self.own = {name for name in _tile_sizes(backward) & self.needs.keys() if self.is_optional(name)}
        for name in wrt:
            if name not in self.signature.parameters:
                raise ArgumentValueError(f"wrt names '{name}', which is not a parameter of {forward.__name__}")

    def is_optional(self, name: str) -> bool:
        return self.needs[name].default is not inspect.Parameter.empty

    def gradients(self, known: dict[str, Any], upstream: dict[str, Any]) -> dict[str, Any]:
        """`known` holds the forward pass's arguments and results; `upstream`, each result's gradient and type."""
        torch = sys.modules["torch"]
        for name, (gradient, like) in upstream.items():
            if f"d{name}" in self.needs:
                if gradient is None and not self.is_optional(f"d{name}"):
                    gradient = torch.zeros(**like)
                known[f"d{name}"] = gradient
            elif gradient is not None:
                raise ArgumentValueError(f"cannot differentiate '{name}': {self.backward.__name__} has no 'd{name}'")
        arguments = {name: known[name] for name in self.needs if name in known and name not in self.own}
        results, names = _call(self.backward, arguments)
        found = dict(zip(names, _tensors(results), strict=True))
        if any(f"d{name}" in found for name in self.wrt):
            return {name: found.get(f"d{name}") for name in self.wrt}
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != len(self.wrt):
            raise ArgumentValueError(f"{self.backward.__name__} must return a gradient for each of {self.wrt}")
        return dict(zip(self.wrt, results, strict=True))


def _call(kernel: Kernel, arguments: dict[str, Any]) -> tuple[Any, list[str]]:
    """The kernel's result, and the variable that held each tensor in it."""
    arguments = dict(arguments)
    version = kernel._current(arguments)
    version.mark_mutated((), arguments)
    return version.native.call_with_names((), arguments)


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, sys.modules["torch"].Tensor) else []


@functools.cache
def _autograd_function() -> Any:
    import torch

    class Differentiable(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, pair: _Pair, names: tuple[str, ...], *values: Any) -> Any:
            known = dict(zip(names, values, strict=True))
            result, variables = _call(pair.forward, known)
            outputs = result if isinstance(result, tuple) else (result,)
            if any(isinstance(output, tuple) for output in outputs):
                raise ArgumentTypeError(f"cannot differentiate {pair.forward.__name__}, which returns nested tuples")
            returned = dict(zip(variables, _tensors(result), strict=True))
            known = {name: value for name, value in (known | returned).items() if name in pair.needs}
            saved = {name: value for name, value in known.items() if isinstance(value, torch.Tensor)}
            ctx.save_for_backward(*saved.values())
            ctx.set_materialize_grads(False)
            ctx.pair, ctx.names, ctx.saved_names = pair, names, [*saved]
            ctx.others = {name: value for name, value in known.items() if name not in saved}
            places = [i for i, output in enumerate(outputs) if isinstance(output, torch.Tensor)]
            ctx.outputs = [
                (name, i, {"size": outputs[i].shape, "dtype": outputs[i].dtype, "device": outputs[i].device})
                for name, i in zip(variables, places, strict=True)
            ]
            return result

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *gradients: Any) -> Any:
            known = ctx.others | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
            found = ctx.pair.gradients(known, {name: (gradients[i], like) for name, i, like in ctx.outputs})
            needed = zip(ctx.names, ctx.needs_input_grad[2:], strict=True)
            return None, None, *(found.get(name) if needs else None for name, needs in needed)

    return Differentiable


def differentiable(forward: Kernel, backward: Kernel, wrt: Sequence[str] | str) -> Callable[..., Any]:
    """An operation that calls `forward`, and under PyTorch's autograd calls `backward` for the gradients of `wrt`.

    `backward`'s parameters are bound by name: to `forward`'s arguments, to the variables that it returns, and, as `d`
    plus such a variable, to its gradient. A parameter that is the size of a range keeps `backward`'s own default.
    `backward` returns `d` plus each name of `wrt`, or else gradients in the order of `wrt`.
    """
    pair = _Pair(forward, backward, (wrt,) if isinstance(wrt, str) else tuple(wrt))

    def operation(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        values = (*args, *kwargs.values())
        if not (torch and torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values)):
            return forward(*args, **kwargs)
        try:
            bound = pair.signature.bind(*args, **kwargs)
        except TypeError:
            # The kernel says what is wrong, with its source line.
            return forward(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if getattr(value, "requires_grad", False) and name not in pair.wrt:
                raise ArgumentValueError(f"'{name}' requires a gradient, but wrt is {pair.wrt}; detach it")
        return _autograd_function().apply(pair, tuple(bound.arguments), *bound.arguments.values())

    operation.__name__, operation.__doc__ = forward.__name__, forward.__doc__
    return operation
