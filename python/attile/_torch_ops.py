"""Every operation as one of PyTorch's custom operators, for torch.compile, torch.export and dispatch modes.

An operator takes a text that describes the call, and then the tensors and the numbers that the text leaves out.
`attile::attention` is the forward pass of attention, so that a checkpointing policy can choose it; `attile::call` is
any other. A kernel that has InOut arguments is `attile::allocate`, for its results, and then `attile::mutate`.
"""

import ast
import functools
from typing import Any

import torch

from attile import _core, functions, kernels
from attile._frameworks import Named, leaves, map_leaves
from attile._torch_autograd import pull_back, remember
from attile._tracing import FORMAT, Returned, Trace, assemble
from attile._values import dtype_in
from attile.autograd import Recipe, operation_of
from attile.errors import ArgumentTypeError, ArgumentValueError

Tensors = list[torch.Tensor]
# What the host part takes a size to be when that depends on data.
_UNKNOWN_SIZE = 128


def _hint(size: int | torch.SymInt) -> int:
    hint = size if isinstance(size, int) else size.node.hint
    return _UNKNOWN_SIZE if hint is None else int(hint)


class _Call:
    """What one text describes."""

    def __init__(self, text: str) -> None:
        version, recipe, self.sketches = ast.literal_eval(text)
        if version != FORMAT:
            raise ArgumentValueError(f"this program calls attile in format {version}, but this release reads {FORMAT}")
        self.operation = operation_of(recipe)
        # Of the latest run, real or fake.
        self.returned: Returned

    def arguments(self, tensors: Tensors, integers: list[int], reals: list[float], mutated: Any = ()) -> Named:
        holes = {"tensor": iter(tensors), "integer": iter(integers), "real": iter(reals), "mutated": iter(mutated)}
        return {name: functions.unsketch(drawn, holes) for name, drawn in self.sketches}

    def run(self, arguments: Named, memory: Tensors | None = None) -> Tensors:
        given = [leaf for leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)]
        self.returned = returned = Returned(*self.operation.forward(arguments, tuple(memory or ())), given)
        return returned.release()

    def trace(self, arguments: Named) -> tuple[Trace, torch.device]:
        devices = {leaf.device for leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)}
        if len(devices) != 1:
            raise ArgumentValueError(f"the tensors must be on one device, but are on {sorted(map(str, devices))}")
        (device,) = devices
        compiled_in = {name for name, kind, _ in self.operation.version.parameters if kind == "Const"}

        def stand_in(name: str, leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return _core.TensorSpec([*map(_hint, leaf.shape)], leaf.dtype)
            if isinstance(leaf, torch.SymInt):
                return int(leaf) if name in compiled_in else _hint(leaf)
            return leaf

        specs = {name: map_leaves(functools.partial(stand_in, name), value) for name, value in arguments.items()}
        gpu = device.index or 0 if device.type == "cuda" and torch.cuda.is_available() else -1
        return Trace(self.operation, specs, gpu), device

    def allocate(self, arguments: Named) -> Tensors:
        """The new tensors, with nothing in them."""
        trace, device = self.trace(arguments)
        shapes = trace.symbolic_shapes(arguments, torch.sym_min, torch.sym_max)
        self.returned = trace.returned
        return [
            torch.empty(shape, dtype=dtype_in("torch", spec.dtype), device=device)
            for shape, spec in zip(shapes, trace.returned.made, strict=True)
        ]


_call_of = functools.cache(_Call)


def _run(text: str, *operands: Any) -> Tensors:
    call = _call_of(text)
    return call.run(call.arguments(*operands))


def _allocate(text: str, *operands: Any) -> Tensors:
    call = _call_of(text)
    return call.allocate(call.arguments(*operands))


def _mutate(text: str, tensors: Tensors, integers: Any, reals: Any, mutated: Tensors, results: Tensors) -> None:
    call = _call_of(text)
    arguments = call.arguments(tensors, integers, reals, mutated)
    call.run(arguments, [results[index] for index in call.trace(arguments)[0].mentions] if results else None)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    call = _call_of(inputs[0])
    # PyTorch takes an empty list for one of tensors, and wants a list of gradients for that.
    ctx.unused = [None if numbers else [] for numbers in inputs[2:]]
    remember(ctx, call.operation, call.arguments(*inputs[1:]), call.returned.made_names, output)


def _backward(ctx: Any, upstream: list[torch.Tensor | None]) -> tuple[Any, ...]:
    return None, list(pull_back(ctx, *upstream)), *ctx.unused


_library = torch.library.Library("attile", "DEF")
_OPERANDS = "str call, Tensor[] tensors, SymInt[] integers, float[] reals"


def _define(name: str, schema: str, real: Any, fake: Any) -> None:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"attile::{name}", fake, lib=_library)


for _name in "attention", "call":
    _define(_name, f"({_OPERANDS}) -> Tensor[]", _run, _allocate)
    torch.library.register_autograd(f"attile::{_name}", _backward, setup_context=_setup_context, lib=_library)
_define("allocate", f"({_OPERANDS}, Tensor[] mutated) -> Tensor[]", _allocate, _allocate)
_define("mutate", f"({_OPERANDS}, Tensor(a!)[] mutated, Tensor(b!)[] results) -> ()", _mutate, lambda *_: None)


def _traits(recipe: Recipe) -> tuple[bool, tuple[str, ...]]:
    """Whether the operation has gradients, and its InOut parameters."""
    operation = operation_of(recipe)
    return bool(operation.wrt), tuple(name for _, name in operation.version.mutated)


def _text(recipe: Recipe, sketches: Any) -> str:
    return repr((FORMAT, recipe, sketches))


def _outline(text: str) -> tuple[Any, tuple[str, ...]]:
    """Where each tensor goes in the result of the call that has just been made, and their names."""
    call = _call_of(text)
    if call.returned.numbers:
        name = call.operation.version.parsed.name
        raise ArgumentTypeError(f"PyTorch cannot trace {name}, which returns a number; return only tensors")
    return call.returned.places, tuple(call.returned.names)


# torch.compile calls these while it traces, and takes their results as constants.
for _folded in *functions.FOLDED, kernels.parameter_names, _traits, _text, _outline:
    torch.compiler.assume_constant_result(_folded)


def run(recipe: Recipe, arguments: Named) -> tuple[Any, tuple[str, ...]]:
    """The operation's result, and the name of each tensor in it."""
    differentiable, written = _traits(recipe)
    given: Tensors = []
    taken: dict[str, list[Any]] = {"tensor": [], "integer": [], "real": [], "mutated": []}

    def take(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            given.append(value)
            tag = "mutated" if name in written else "tensor"
            if value.requires_grad and not differentiable:
                value = value.detach()
        elif isinstance(value, torch.SymBool):
            return bool(value)
        elif isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
            tag = "integer"
        elif isinstance(value, (float, torch.SymFloat)):
            tag = "real"
        else:
            return None
        taken[tag].append(value)
        return (tag,)

    text = _text(recipe, functions.sketch_arguments(arguments, take))
    operands = text, taken["tensor"], taken["integer"], taken["real"]
    if taken["mutated"]:
        if differentiable and torch.is_grad_enabled() and any(x.requires_grad for x in given):
            raise ArgumentValueError("PyTorch cannot trace the gradient of a kernel that has an InOut argument")
        made = torch.ops.attile.allocate.default(*operands, taken["mutated"])
        torch.ops.attile.mutate.default(*operands, taken["mutated"], made)
    elif recipe[0] == "attention":
        made = torch.ops.attile.attention.default(*operands)
    else:
        made = torch.ops.attile.call.default(*operands)
    places, names = _outline(text)
    return assemble(places, [*given, *made]), names


def apply(recipe: Recipe, arguments: Named) -> Any:
    return run(recipe, arguments)[0]
