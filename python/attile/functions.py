"""Hands the source of a Python function, and the values that it captures, to the compiler.

A function with one set of captured values has a name, which is the same in every process. A *sketch* is any value as
nested tuples of Python's literals, with functions by name. It serves as a key, and as text in a traced program.

torch.compile traces `identify` and `sketch`, and so guards all that they read. It calls those of `FOLDED` instead.
"""

import ast
import dis
import functools
import hashlib
import linecache
import math
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from attile import _core
from attile._frameworks import constant, is_tensor, prepare_compiling
from attile._syntax import syntax_of
from attile.errors import ArgumentTypeError, SourceError

_Definition = ast.FunctionDef | ast.Lambda
_LIBRARY = b"<attile>/kernels/"


class Function:
    """A function in the kernel language, for kernels to call or to take as a `Const` argument."""

    def __init__(self, definition: Callable[..., Any] | _core.Function) -> None:
        # The `def`, or the name of what was read from a file.
        self._definition: types.FunctionType | str
        if isinstance(definition, _core.Function):
            self._definition = _register(definition)
            self.__name__, self.__doc__ = definition.name, definition.documentation or None
        elif isinstance(definition, types.FunctionType):
            self._definition = definition
            self.__name__, self.__doc__ = definition.__name__, definition.__doc__
            # The file may be edited later.
            _text_of(definition.__code__)
        else:
            raise TypeError(f"expected a def or a lambda, not {type(definition).__name__}")

    def __deepcopy__(self, memo: Any) -> "Function":
        """As for any function, so that a model that holds one can be copied."""
        return self

    def __repr__(self) -> str:
        return f"<attile.{type(self).__name__} {self.__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise SourceError(f"{self.__name__} is not a kernel, so only a kernel can call it")


class Reference:
    """A function by its name, which stays as it is when the variables that the function captured change."""

    def __init__(self, name: str) -> None:
        self.name = name


def function(definition: Callable[..., Any]) -> Function:
    """Marks a `def` as being in the kernel language."""
    return Function(definition)


class _Text(NamedTuple):
    text: str
    line: int
    # What the body and the signature take from their surroundings.
    names: tuple[str, ...]
    # Names that are a parameter's whole default, and where Python put their values.
    defaults: tuple[tuple[str, int | str], ...]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _nested(inner)


def _find(code: types.CodeType, source: str) -> _Definition | None:
    """The syntax that `code` was compiled from."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    found: list[_Definition] = []
    for node in ast.walk(syntax_of(source)):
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


def _text_of(code: types.CodeType) -> _Text:
    if known := _texts.get(id(code)):
        return known[1]
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)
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
    if isinstance(value, (types.FunctionType, type)) and value.__module__ == "attile.language":
        return value.__name__
    # As an annotation, a framework's type of tensor says no more than Any.
    is_tensor_type = isinstance(value, type) and value.__name__ in ("Tensor", "Array", "ndarray")
    return "Any" if value is Any or is_tensor_type else None


def _captures(definition: types.FunctionType, text: _Text) -> dict[str, Any]:
    values = {name: definition.__globals__[name] for name in text.names if name in definition.__globals__}
    for name, place in text.defaults:
        holder: Any = definition.__defaults__ if isinstance(place, int) else definition.__kwdefaults__
        values[name] = holder[place]
    for place, name in enumerate(definition.__code__.co_freevars):
        values[name] = definition.__closure__[place].cell_contents  # type: ignore[index]
    return values


# What each name stands for. A traced program may call it at any time.
parsed_by_name: dict[str, _core.Function] = {}
_name_by_parsed: dict[_core.Function, str] = {}


def _register(parsed: _core.Function, captured: Any = ()) -> str:
    if parsed in _name_by_parsed:
        return _name_by_parsed[parsed]
    sources = parsed.sources
    if (file := sources[0][0]).startswith(_LIBRARY):
        name = f"{file.removeprefix(_LIBRARY).decode().removesuffix('.tile')}.{parsed.name}"
    else:
        name = f"{parsed.name}#{hashlib.blake2b(repr((sources, captured)).encode(), digest_size=10).hexdigest()}"
    _name_by_parsed[parsed_by_name.setdefault(name, parsed)] = name
    return name


_names: dict[Any, str] = {}


def _define(code: types.CodeType, constants: tuple[tuple[str, Any], ...], tensors: tuple[str, ...]) -> str:
    key = id(code), constants, tensors
    if key not in _names:
        text, values = _text_of(code), {name: unsketch(value) for name, value in constants}
        parsed = _core.Function.parse(code.co_filename, text.text, text.line, values, tensors)
        _names[key] = _register(parsed, (constants, tensors))
    return _names[key]


def identify(value: Function | Callable[..., Any], within: tuple[Any, ...] = ()) -> tuple[str, dict[str, Any]]:
    """The function's name as its captures stand now, and the tensors among them, which it takes as further parameters.

    The same code with the same constants has the same name, so a kernel that takes it does not recompile.
    """
    definition = value._definition if isinstance(value, Function) else value
    if isinstance(definition, str):
        return definition, {}
    assert isinstance(definition, types.FunctionType)
    prepare_compiling()
    code, text = definition.__code__, _text_of(definition.__code__)
    if any(definition is outer for outer in within):
        raise SourceError(f"{code.co_filename}:{text.line}: error: {code.co_name} calls itself, but calls are inlined")
    constants, tensors = [], {}
    for name, item in _captures(definition, text).items():
        if is_tensor(item):
            tensors[name] = item
            continue
        try:
            constants.append((name, sketch(item, within=(*within, definition))))
        except _UnknownTypeError as error:
            place = f"{code.co_filename}:{text.line}"
            raise ArgumentTypeError(f"{place}: error: the captured name '{name}' {error}") from None
    return _define(code, tuple(constants), tuple(tensors)), tensors


def resolve(value: Function | Callable[..., Any]) -> tuple[_core.Function, dict[str, Any]]:
    """Like `identify`, with the parsed function in place of its name."""
    name, tensors = identify(value)
    return parsed_by_name[name], tensors


def name_without_tensors(value: Function | Callable[..., Any], within: tuple[Any, ...] = ()) -> str:
    name, tensors = identify(value, within)
    if tensors:
        raise ArgumentTypeError(f"{value.__name__} captures the tensor '{next(iter(tensors))}'; pass it as an argument")
    return name


class _UnknownTypeError(Exception):
    """Its text continues a sentence that starts with the value's name."""


@functools.cache
def _type_names() -> dict[int, str]:
    from attile import language

    return {id(value): value.name for value in vars(language).values() if isinstance(value, _core.Builtin)}


def _type_name(address: int) -> str | None:
    """torch.compile cannot look inside an element type, but it can tell which object one is."""
    return _type_names().get(address)


def _sketch_rare(value: Any) -> Any:
    from attile._values import simplify

    simpler = simplify(value)
    if simpler is value:
        raise _UnknownTypeError(f"is of type {type(value).__name__}, which a kernel cannot take")
    return sketch(simpler)


def sketch(value: Any, take: Callable[[Any], Any] | None = None, within: tuple[Any, ...] = ()) -> Any:
    """`take` may keep a tensor or a number out of the sketch, by returning what stands for it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (tuple, list)):
        return "tuple", *[sketch(item, take, within) for item in value]
    if take is not None and (hole := take(value)) is not None:
        return hole
    if isinstance(value, bool):
        return constant(value)
    # The tags keep 1, 1.0 and True apart, and the text 0.0 and -0.0.
    if isinstance(value, int):
        return "int", constant(int(value))
    if isinstance(value, float):
        return "float", repr(constant(float(value)))
    if isinstance(value, _core.Builtin):
        return "builtin", _type_name(id(value)) or value.name
    if isinstance(value, Reference):
        return "function", value.name
    if name := builtin_name(value):
        return "builtin", name
    if isinstance(value, (Function, types.FunctionType)):
        return "function", name_without_tensors(value, within)
    return _sketch_rare(value)


def sketch_arguments(arguments: dict[str, Any], take: Callable[[str, Any], Any]) -> tuple[tuple[str, Any], ...]:
    """`take` is told the parameter too."""
    sketches = []
    for name, value in arguments.items():
        try:
            sketches.append((name, sketch(value, functools.partial(take, name))))
        except _UnknownTypeError as error:
            raise ArgumentTypeError(f"'{name}' {error}") from None
    return tuple(sketches)


def unsketch(drawn: Any, holes: dict[str, Iterator[Any]] | None = None) -> Any:
    """The value again. `holes` has, for each tag that `take` returned, the values that it took."""
    if not isinstance(drawn, tuple):
        return drawn
    tag, *rest = drawn
    if tag == "tuple":
        return tuple(unsketch(item, holes) for item in rest)
    if holes and not rest:
        return next(holes[tag])
    makers: dict[str, Callable[..., Any]] = {"int": int, "float": float, "builtin": _core.Builtin}
    return makers.get(tag, Reference)(*rest)


FOLDED = _text_of, _define, _type_name, _sketch_rare, builtin_name
