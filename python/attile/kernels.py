"""Kernels, from `.tile` files and from Python functions."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from attile import _core
from attile._frameworks import is_compiling, is_tensor, survey
from attile.errors import ArgumentTypeError, ArgumentValueError, CheckError, SourceError, _NoSuchFunctionError
from attile.functions import Function, identify, parsed_by_name, resolve


@dataclass(frozen=True, repr=False)
class Compiled:
    """A kernel compiled for a GPU. `sched`, `llvm` and `ptx` join the texts of its launches."""

    tile: str
    launches: list[_core.CompiledLaunch]

    @property
    def sched(self) -> str:
        return "\n".join(launch.sched for launch in self.launches)

    @property
    def llvm(self) -> str:
        return "\n".join(launch.llvm for launch in self.launches)

    @property
    def ptx(self) -> str:
        return "\n".join(launch.ptx for launch in self.launches)

    @property
    def remarks(self) -> list[str]:
        """Each slower route that the compiler took, and why."""
        return [remark for launch in self.launches for remark in launch.remarks]


class _Version:
    """A kernel with one set of values for the names that it captures."""

    def __init__(self, parsed: _core.Function) -> None:
        self.parsed = parsed
        self.native = _core.Kernel(parsed)
        self.parameters = self.native.parameters()
        self.mutated = [(i, name) for i, (name, kind, _) in enumerate(self.parameters) if kind == "InOut"]
        self.names = tuple(name for name, _, _ in self.parameters)
        self.can_repeat = "deterministic" in self.names

    def follow_torch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Tells PyTorch what the call overwrites, and the call whether PyTorch wants results that repeat."""
        if self.mutated:
            self.mark_mutated(args, kwargs)
        torch = self.can_repeat and sys.modules.get("torch")
        if torch and torch.are_deterministic_algorithms_enabled() and "deterministic" not in self.names[: len(args)]:
            kwargs["deterministic"] = True

    def mark_mutated(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Lets autograd notice if a tensor that it has saved is overwritten."""
        torch = sys.modules.get("torch")
        for i, name in self.mutated:
            tensor = args[i] if i < len(args) else kwargs.get(name)
            if torch and isinstance(tensor, torch.Tensor):
                torch.autograd.graph.increment_version(tensor)


class Kernel(Function):
    """A whole operation. It takes the arrays of NumPy, PyTorch or JAX, and returns the same kind."""

    def __init__(self, definition: Callable[..., Any] | _core.Function) -> None:
        super().__init__(definition)
        self._fixed = _Version(definition) if isinstance(definition, _core.Function) else None
        self._versions: dict[_core.Function, _Version] = {}

    def _current(self, kwargs: dict[str, Any]) -> _Version:
        """The version to call now. The tensors that it captures are added to `kwargs`."""
        if self._fixed:
            return self._fixed
        parsed, tensors = resolve(self)
        kwargs.update(tensors)
        return self._version_of(parsed)

    def _version_of(self, parsed: _core.Function) -> _Version:
        return self._versions.get(parsed) or self._versions.setdefault(parsed, _Version(parsed))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs where the tensors are: in the interpreter, or on the framework's current stream."""
        if not is_compiling() and self._fixed and not self._fixed.mutated:
            result = self._fixed.native.call_plainly(args, kwargs, None)
            if result is not NotImplemented:
                return result
        name, captured = identify(self)
        if tracer := survey((*args, *kwargs.values(), *captured.values()))[0]:
            return tracer.apply(("kernel", name), by_name(name, args, kwargs) | captured)
        version = self._fixed or self._version_of(parsed_by_name[name])
        kwargs.update(captured)
        version.follow_torch(args, kwargs)
        return version.native.call(args, kwargs)

    def interpret(
        self, /, *args: Any, arch: str | None = None, schedule_blocks: int = 2, schedule_seed: int = 0, **kwargs: Any
    ) -> Any:
        """Runs in the interpreter, wherever the tensors are.

        With an `arch`, it runs that GPU's scheduled IR and reports races and deadlocks: `schedule_blocks` blocks share
        the work, and `schedule_seed` chooses the order in which their roles run.
        """
        version = self._current(kwargs)
        version.mark_mutated(args, kwargs)
        return version.native.interpret(args, kwargs, arch or "", schedule_blocks, schedule_seed, False)

    def check(
        self, /, *args: Any, arch: str | None = None, schedule_blocks: int = 2, schedule_seed: int = 0, **kwargs: Any
    ) -> Any:
        """Like `interpret`, under the checker: raises a `CheckError` if that finds anything."""
        version = self._current(kwargs)
        version.mark_mutated(args, kwargs)
        return version.native.interpret(args, kwargs, arch or "", schedule_blocks, schedule_seed, True)

    def debug(self, /, *args: Any, commands: Sequence[str] | str = (), **kwargs: Any) -> Any:
        """Opens the debugger on the terminal, or runs `commands` in it. Then makes the call in the interpreter."""
        version = self._current(kwargs)
        version.mark_mutated(args, kwargs)
        sys.stdout.flush()
        return version.native.debug(args, kwargs, [commands] if isinstance(commands, str) else list(commands))

    def diff(
        self,
        /,
        *args: Any,
        against: "Kernel | Mapping[str, Any] | None" = None,
        arch: str | None = None,
        tolerance: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """Raises a `CheckError` that names the first line at which this kernel parts from a reference.

        That is another kernel, or the expected results by name, or else this kernel in the interpreter. The kernel
        itself runs where the tensors are; on the CPU, an `arch` runs that GPU's scheduled IR.
        """
        arguments = by_name(identify(self)[0], args, kwargs)
        version = self._current(arguments)
        expected = dict(against) if isinstance(against, Mapping) else {}
        reference = against._current({}).native if isinstance(against, Kernel) else None
        if (against is not None and not (expected or reference)) or not all(map(is_tensor, expected.values())):
            raise ArgumentTypeError("'against' must be a kernel, or a dict of tensors by their names")
        if finding := version.native.diff(arguments, reference, expected, arch or "", tolerance):
            raise CheckError(finding.report, [finding])

    def compile(self, /, *args: Any, arch: str = "sm_90a", **kwargs: Any) -> Compiled:
        """Compiles for a GPU, which need not be present. A `TensorSpec` may stand for a tensor."""
        return Compiled(*self._current(kwargs).native.compile(args, kwargs, arch))

    def shapes(self, /, *args: Any, **kwargs: Any) -> Any:
        """What a call would return, with a `TensorSpec` for each new tensor. It reads no data."""
        return self._current(kwargs).native.shapes(args, kwargs)[0]

    def workspace_bytes(self, /, *args: Any, **kwargs: Any) -> int:
        """The memory that a call would take besides its results."""
        return self._current(kwargs).native.shapes(args, kwargs)[1]

    @property
    def __signature__(self) -> inspect.Signature:
        captured: dict[str, Any] = {}
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        described: list[inspect.Parameter] = []
        for name, annotation, default in self._current(captured).parameters:
            if name in captured:
                continue
            if not default and described and described[-1].default is not inspect.Parameter.empty:
                kind = inspect.Parameter.KEYWORD_ONLY
            value = default[0] if default else inspect.Parameter.empty
            described.append(inspect.Parameter(name, kind, default=value, annotation=annotation))
        return inspect.Signature(described)


def kernel(definition: Callable[..., Any]) -> Kernel:
    """Compiles a `def` as a kernel. Python never runs its body."""
    return Kernel(definition)


class Module:
    """The kernels and functions of a `.tile` file, as attributes."""

    def __init__(self, native: _core.Module) -> None:
        self._native = native

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            parsed = self._native.function(name)
        except SourceError as error:
            raise _NoSuchFunctionError(*error.args) from None
        found = Kernel(parsed) if name in self._native.kernel_names() else Function(parsed)
        return vars(self).setdefault(name, found)

    def __dir__(self) -> list[str]:
        return self._native.kernel_names()


def load(path: str | os.PathLike[str]) -> Module:
    """Reads a `.tile` file, and those that it imports."""
    return Module(_core.Module.load(os.fspath(path)))


def parse(text: str, file: str | os.PathLike[str] = "<string>") -> Module:
    """Like `load`, for text that is not in a file. Errors name `file`, and imports are read beside it."""
    return Module(_core.Module.parse(os.fspath(file), text))


@functools.cache
def library(name: str) -> Module:
    """One of the files of attile's own library, such as "multi_head"."""
    return Module(_core.Module.library(name))


@functools.cache
def kernel_named(name: str) -> Kernel:
    """The kernel that `identify` gave this name, with its captured tensors as parameters."""
    if name in parsed_by_name and "#" in name:
        return Kernel(parsed_by_name[name])
    if "#" in name:
        raise ArgumentValueError(f"this process has not loaded the kernel {name}")
    file, _, own = name.partition(".")
    found: Kernel = getattr(library(file), own)
    return found


def parameter_names(name: str) -> tuple[str, ...]:
    return kernel_named(name)._current({}).names


def by_name(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, with the positional ones named too."""
    named = dict(zip(parameter_names(name), args, strict=False))
    if len(named) < len(args) or any(key in named for key in kwargs):
        raise ArgumentTypeError(f"{name.partition('#')[0]}() was given too many positional arguments")
    return named | kwargs
