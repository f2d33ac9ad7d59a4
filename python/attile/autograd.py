"""Joins a forward kernel and a backward kernel into one operation that PyTorch and JAX can differentiate."""

import ast
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from attile._frameworks import Named, autocast, is_tensor, leaves, prepare_compiling, survey
from attile._syntax import syntax_of
from attile.errors import ArgumentValueError
from attile.functions import identify, name_without_tensors
from attile.kernels import Kernel, by_name, kernel_named

# The name of a kind of Operation, then the literals that make one.
Recipe = tuple[Any, ...]


class Operation:
    """A kernel, and how to differentiate it, in terms of no framework. This one has no gradients.

    Results go by the names of the variables that the kernel returns.
    """

    kinds: ClassVar[dict[str, type["Operation"]]] = {}

    # The arguments that get gradients.
    wrt: Sequence[str] = ()
    # The results whose gradients `backward` takes, and those of them that it takes even if they are zero.
    accepted: Collection[str] = ()
    required: Collection[str] = ()
    # The results that only `backward` sees.
    inner: Collection[str] = ()

    def __init_subclass__(cls, kind: str) -> None:
        cls.kinds[kind] = cls

    def __init__(self, name: str) -> None:
        self.name = name
        self.version = kernel_named(name)._current({})

    def forward(self, arguments: Named, memory: tuple[Any, ...] = ()) -> tuple[Any, list[str]]:
        """Runs on real tensors. Returns the kernel's result, and the name of each tensor in that."""
        self.version.follow_torch((), arguments)
        return self.version.native.call_with_names(arguments, memory)

    def keep(self, known: Named) -> Named:
        """What `backward` needs of the arguments and the results."""
        return known

    def backward(self, kept: Named, upstream: Named, needs: Named) -> Named:
        """The gradients of `wrt`, from those of the results. `needs` has a bool for each leaf of each argument."""
        return {}

    def check_needs(self, needs: Named, remedy: str) -> None:
        for name, wanted in needs.items():
            if wanted and name not in self.wrt and any(leaves(wanted)):
                only = ", ".join(self.wrt)
                raise ArgumentValueError(f"'{name}' requires a gradient, but only {only} get one; {remedy}")

    def refusal(self, result: str) -> str:
        return f"cannot differentiate '{result}': the backward kernel has no 'd{result}'"

    def gradients(self, kept: Named, upstream: Named, needs: Named) -> list[Any]:
        """One for each leaf of `needs`, or None."""
        for name in upstream:
            if name not in self.accepted:
                raise ArgumentValueError(self.refusal(name))
        found, gradients = self.backward(kept, upstream, needs), []
        for name, tree in needs.items():
            wanted = leaves(tree)
            given = leaves(found[name]) if any(wanted) else wanted
            gradients += [one if want else None for one, want in zip(given, wanted, strict=True)]
        return gradients


Operation.kinds["kernel"] = Operation


@functools.cache
def operation_of(recipe: Recipe) -> Operation:
    return Operation.kinds[recipe[0]](*recipe[1:])


def apply(recipe: Recipe, arguments: Named) -> Any:
    """Calls an operation, in the way that its arguments' framework needs."""
    tracer, recorded = survey(arguments.values())
    if tracer:
        return tracer.apply(recipe, arguments)
    operation = operation_of(recipe)
    if recorded and operation.wrt:
        from attile._torch_autograd import record

        return record(operation, arguments)
    return operation.forward(arguments)[0]


def _tile_sizes(kernel: Kernel) -> set[str]:
    """The names that `kernel` gives as the size of a range."""
    parsed = kernel._current({}).parsed
    source = parsed.sources[0][2].decode("utf-8-sig")
    tree = syntax_of(f"if True:\n{source}" if source[0] in " \t" else source)
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == parsed.name]
    sizes = []
    for call in (node for definition in definitions for node in ast.walk(definition) if isinstance(node, ast.Call)):
        place = {"tiles": -1, "ragged": 1, "span": 1}.get(ast.unparse(call.func).rpartition(".")[2])
        if place is not None and len(call.args) > 1:
            sizes.append(ast.unparse(call.args[place]))
    return set(sizes)


class _Pair(Operation, kind="differentiable"):
    def __init__(self, forward: str, backward: str, wrt: tuple[str, ...]) -> None:
        super().__init__(forward)
        self.wrt, self.reverse_name, self.reverse = wrt, backward, kernel_named(backward)
        parameters = self.reverse._current({}).parameters
        optional = {name for name, _, default in parameters if default}
        self.bound = {name for name, _, _ in parameters} - (_tile_sizes(self.reverse) & optional)
        self.accepted = {name[1:] for name in self.bound if name.startswith("d")}
        self.required = {name for name in self.accepted if f"d{name}" not in optional}
        self.defaults = {name: default[0] for name, _, default in self.version.parameters if default}

    def keep(self, known: Named) -> Named:
        return {name: value for name, value in (self.defaults | known).items() if name in self.bound}

    def backward(self, kept: Named, upstream: Named, needs: Named) -> Named:
        arguments = kept | {f"d{name}": gradient for name, gradient in upstream.items()}
        tracer, _ = survey(arguments.values())
        recipe = "kernel", self.reverse_name
        result, names = tracer.run(recipe, arguments) if tracer else operation_of(recipe).forward(arguments)
        returned = dict(zip(names, filter(is_tensor, leaves(result)), strict=True))
        if any(f"d{name}" in returned for name in self.wrt):
            return {name: returned.get(f"d{name}") for name in self.wrt}
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(self.wrt):
            raise ArgumentValueError(
                f"{self.reverse.__name__} must return a gradient for each of {', '.join(self.wrt)}"
            )
        return dict(zip(self.wrt, results, strict=True))


def differentiable(
    forward: Kernel, backward: Kernel, wrt: Sequence[str] | str, cast: Sequence[str] | str = ()
) -> Callable[..., Any]:
    """An operation that calls `forward`, and under PyTorch's or JAX's gradients calls `backward` for those of `wrt`.

    `backward`'s parameters are bound by name: to `forward`'s arguments, to the variables that it returns, and, as `d`
    plus such a variable, to its gradient. A parameter that is the size of a range keeps `backward`'s own default.
    `backward` returns `d` plus each name of `wrt`, or else gradients in the order of `wrt`.

    PyTorch's autocast converts the arguments `cast`. The operation's `check` takes the same arguments, runs both
    kernels under the checker, and compares the gradients with finite differences.
    """
    wanted, converted = ((names,) if isinstance(names, str) else tuple(names) for names in (wrt, cast))
    for option, names in ("wrt", wanted), ("cast", converted):
        for name in names:
            if name not in forward._current({}).names:
                raise ArgumentValueError(f"{option} names '{name}', which is not a parameter of {forward.__name__}")

    def operation(*args: Any, **kwargs: Any) -> Any:
        prepare_compiling()
        name, captured = identify(forward)
        arguments = by_name(name, args, kwargs) | captured
        autocast(arguments, converted)
        return apply(("differentiable", name, name_without_tensors(backward), wanted), arguments)

    def check(*args: Any, **kwargs: Any) -> Any:
        from attile._gradients import check_gradients

        name, captured = identify(forward)
        pair = _Pair(name, name_without_tensors(backward), wanted)
        check_gradients(pair, by_name(name, args, kwargs) | captured)
        return forward.check(*args, **kwargs)

    vars(operation)["check"] = check
    operation.__name__, operation.__doc__ = forward.__name__, forward.__doc__
    return operation
