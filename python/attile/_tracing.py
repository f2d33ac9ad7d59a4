"""What a framework that traces a program must know of a call before it has data."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from attile import _core
from attile._frameworks import Named, is_tensor, leaves, map_leaves
from attile.autograd import Operation

# Of the texts that describe calls, which exported programs hold.
FORMAT = 1


class Returned:
    """How a kernel's result is put together from the call's tensors and the new ones."""

    def __init__(self, result: Any, names: Sequence[str], given: Sequence[Any]) -> None:
        places = {id(tensor): place for place, tensor in enumerate(given)}
        self.made: list[Any] = []
        self.names = list(names)
        # The variable that holds each new tensor.
        self.made_names: list[str] = []
        self.numbers: list[Any] = []
        labels = iter(names)

        def place(leaf: Any) -> int | None:
            if leaf is None:
                return None
            if isinstance(leaf, (int, float)):
                self.numbers.append(leaf)
                return -len(self.numbers)
            name = next(labels)
            if id(leaf) not in places:
                places[id(leaf)] = len(given) + len(self.made)
                self.made.append(leaf)
                self.made_names.append(name)
            return places[id(leaf)]

        self.places = map_leaves(place, result)

    def release(self) -> list[Any]:
        """The new tensors, which this then no longer holds."""
        made, self.made = self.made, []
        return made

    def assemble(self, given: Sequence[Any], made: Sequence[Any]) -> Any:
        return assemble(self.places, [*given, *made, *reversed(self.numbers)])


def assemble(places: Any, values: Sequence[Any]) -> Any:
    return map_leaves(lambda place: None if place is None else values[place], places)


class Trace:
    """A call on TensorSpecs, checked by the kernel's host part."""

    def __init__(self, operation: Operation, arguments: Named, gpu: int) -> None:
        self.operation = operation
        result, names, origins, self.instructions, self.registers = operation.version.native.trace(arguments, gpu)

        # A tensor that is returned twice is one tensor.
        first: dict[int, Any] = {}
        self.shape_registers: dict[int, list[int]] = {}
        remaining = iter(origins)

        def unify(leaf: Any) -> Any:
            if not isinstance(leaf, _core.TensorSpec) or (origin := next(remaining)) is None:
                return leaf
            leaf = first.setdefault(origin[0], leaf)
            self.shape_registers[id(leaf)] = origin[1]
            return leaf

        given = [leaf for leaf in leaves(arguments) if isinstance(leaf, _core.TensorSpec)]
        result = map_leaves(unify, result)
        self.returned = Returned(result, names, given)
        # For each mention of a new tensor, its index. `CallOptions::results` takes memory for each.
        indices = {id(spec): index for index, spec in enumerate(self.returned.made)}
        self.mentions = [indices[id(leaf)] for leaf in leaves(result) if id(leaf) in indices]

    def symbolic_shapes(self, arguments: Named, minimum: Any, maximum: Any) -> list[list[Any]]:
        """The new tensors' shapes, as the host part computes them from arguments whose integers are symbolic.

        Where the host part decides on an integer, this does too, and so the framework guards it.
        """
        inputs = [
            leaf
            for name, kind, default in self.operation.version.parameters
            if kind != "Const"
            for leaf in leaves(arguments.get(name, default))
            if leaf is not None and (is_tensor(leaf) or hasattr(leaf, "__float__"))
        ]
        arithmetic: dict[str, Callable[..., Any]] = {"min": minimum, "max": maximum}
        arithmetic |= {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv")}
        constants = len(self.registers) - len(self.instructions)

        @functools.cache
        def value(register: int) -> Any:
            known = self.registers[register]
            if register < constants:
                return known
            name, reads, (a, b, c) = self.instructions[register - constants]
            if name == "input":
                return known if isinstance(inputs[a], (int, float)) else inputs[a]
            if name == "extent":
                return inputs[a].shape[b]
            if name == "select":
                return value(b if value(a) else c)
            operands = [value(source) for source in (a, b, c)[:reads]]
            if all(isinstance(operand, int) for operand in operands):
                return known
            if name in arithmetic:
                return arithmetic[name](*operands)
            if name in ("eq", "lt"):
                return int(bool(getattr(operator, name)(*operands)))
            for operand in operands:
                int(operand)
            return known

        # The library's branches choose how to compute, and only the numbers that it compiles in reach its shapes.
        branches_matter = "#" in self.operation.name
        for name, _, (condition, _, _) in self.instructions:
            if name == "guard" and (branches_matter or self.instructions[condition - constants][0] == "eq"):
                value(condition)
        return [[value(register) for register in self.shape_registers[id(spec)]] for spec in self.returned.made]
