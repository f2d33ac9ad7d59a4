"""Hands the source of a Python function, and the values that it captures, to the compiler."""

import ast
import dis
import linecache
import math
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from attile import _core
from attile.errors import SourceError

_Definition = ast.FunctionDef | ast.Lambda


class Function:
    """A function in the kernel language, for kernels to call or to take as a `Const` argument."""

    def __init__(self, definition: Callable[..., Any] | _core.Function) -> None:
        self._definition = definition
        if isinstance(definition, _core.Function):
            self.__name__, self.__doc__ = definition.name, definition.documentation or None
        elif isinstance(definition, types.FunctionType):
            self.__name__, self.__doc__ = definition.__name__, definition.__doc__
            # The file may be edited later.
            _text_of(definition)
        else:
            raise TypeError(f"expected a def or a lambda, not {type(definition).__name__}")

    def __repr__(self) -> str:
        return f"<attile.{type(self).__name__} {self.__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise SourceError(f"{self.__name__} is not a kernel, so only a kernel can call it")


def function(definition: Callable[..., Any]) -> Function:
    """Marks a `def` as being in the kernel language."""
    return Function(definition)


@dataclass(frozen=True)
class _Text:
    text: str
    line: int
    # What the body and the signature take from their surroundings.
    names: tuple[str, ...]
    # Names that are a parameter's whole default, and where Python put their values.
    defaults: tuple[tuple[str, int | str], ...]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _find(code: types.CodeType, source: str) -> _Definition | None:
    """The syntax that `code` was compiled from."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    found: list[_Definition] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            if (
                node.name == code.co_name
                and code.co_firstlineno == (node.decorator_list[0] if node.decorator_list else node).lineno
            ):
                found.append(node)
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            # One line may hold several.
            start, end = (node.body.lineno, node.body.col_offset), (node.end_lineno, node.end_col_offset)
            if all(start <= first and last <= end for first, last in spans):
                found.append(node)
    return found[-1] if found else None


# By identity, because code objects from different files can be equal. Each value keeps its code alive.
_texts: dict[int, tuple[types.CodeType, _Text]] = {}


def _text_of(definition: types.FunctionType) -> _Text:
    code = definition.__code__
    if known := _texts.get(id(code)):
        return known[1]
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, definition.__globals__)
    node = _find(code, "".join(lines))
    if node is None:
        raise SourceError(f"cannot find the source of {code.co_name} in {code.co_filename}; see attile.parse")

    # Columns count bytes. What precedes a lambda becomes blanks, so that errors point to the right place.
    own = [line.encode() for line in lines[node.lineno - 1 : node.end_lineno]]
    own[-1] = own[-1][: node.end_col_offset]
    before = own[0][: node.col_offset].decode()
    text = "".join(c if c == "\t" else " " for c in before) + b"".join(own)[node.col_offset :].decode()

    names = [*code.co_freevars]
    names += [i.argval for part in _nested(code) for i in dis.get_instructions(part) if i.opname == "LOAD_GLOBAL"]
    names += [name.id for name in ast.walk(node.args) if isinstance(name, ast.Name)]
    places: list[tuple[ast.expr | None, int | str]] = [(value, i) for i, value in enumerate(node.args.defaults)]
    places += [(value, name.arg) for name, value in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)]
    defaults = tuple((value.id, place) for value, place in places if isinstance(value, ast.Name))
    _texts[id(code)] = code, _Text(text + "\n", node.lineno, tuple(dict.fromkeys(names)), defaults)
    return _texts[id(code)][1]


def builtin_name(value: Any) -> str | None:
    """What the compiler calls `value`, if that is a part of `attile.language` or a module that it knows."""
    if isinstance(value, types.ModuleType):
        return "math" if value is math else "language" if value.__name__ == "attile.language" else None
    if isinstance(value, types.FunctionType | type) and value.__module__ == "attile.language":
        return value.__name__
    return "Any" if value is Any else None


def is_tensor(value: Any) -> bool:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    return bool((torch and isinstance(value, torch.Tensor)) or (numpy and isinstance(value, numpy.ndarray)))


def _captures(definition: types.FunctionType, text: _Text) -> dict[str, Any]:
    scope = definition.__globals__
    values = {name: scope[name] for name in text.names if name in scope}
    for name, place in text.defaults:
        holder: Any = definition.__defaults__ if isinstance(place, int) else definition.__kwdefaults__
        values[name] = holder[place]
    for name, cell in zip(definition.__code__.co_freevars, definition.__closure__ or (), strict=True):
        values[name] = cell.cell_contents
    return values


def _freeze(value: Any, within: tuple[types.FunctionType, ...]) -> Any:
    """A key that is equal for two values only if they compile alike."""
    if isinstance(value, tuple | list):
        return tuple(_freeze(item, within) for item in value)
    if isinstance(value, types.FunctionType) and value.__module__ == "attile.language":
        return value
    if isinstance(value, Function | types.FunctionType):
        return resolve(value, within)[0]
    # 1, 1.0 and True are equal, as are 0.0 and -0.0.
    return type(value), repr(value) if isinstance(value, float) or not value.__hash__ else value


_parsed: dict[Any, _core.Function] = {}


def resolve(
    value: Function | Callable[..., Any], within: tuple[types.FunctionType, ...] = ()
) -> tuple[_core.Function, dict[str, Any]]:
    """The function as its captured names stand now, and the tensors among them, which it takes as further parameters.

    The same code with the same constants gives the same object, so a kernel that takes it does not recompile.
    """
    definition = value._definition if isinstance(value, Function) else value
    if isinstance(definition, _core.Function):
        return definition, {}
    assert isinstance(definition, types.FunctionType)
    code, text = definition.__code__, _text_of(definition)
    if definition in within:
        raise SourceError(f"{code.co_filename}:{text.line}: error: {code.co_name} calls itself, but calls are inlined")
    constants = _captures(definition, text)
    tensors = {name: constants.pop(name) for name in [*constants] if is_tensor(constants[name])}
    key = (id(code), *tensors, *((name, _freeze(item, (*within, definition))) for name, item in constants.items()))
    if key not in _parsed:
        parsed = _core.Function.parse(code.co_filename, text.text, text.line, constants, [*tensors])
        _parsed.setdefault(key, parsed)
    return _parsed[key], tensors
