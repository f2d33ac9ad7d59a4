"""What attile raises. Each error is also the built-in exception that Python would raise in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, field


class Error(Exception):
    """Any failure. Its text gives the place in the kernel, the line, and the calls that led there."""


class SourceError(Error):
    """The kernel's text is wrong, or does not fit the target."""


class ArgumentTypeError(Error, TypeError):
    """An argument is missing, unknown, or of the wrong type."""


class ArgumentValueError(Error, ValueError):
    """A shape or a value is wrong, or an `assert` in the kernel failed."""


class BoundsError(Error, IndexError):
    """The kernel reached outside a tensor."""


class ScheduleError(Error, RuntimeError):
    """The scheduled IR has a race or a deadlock."""


class DeviceError(Error, RuntimeError):
    """The GPU or its driver is missing, or failed."""


class FileError(Error, OSError):
    """A file cannot be read."""


@dataclass(frozen=True)
class Finding:
    """One thing that the checker or diff found. `report` has all the rest, ready to show."""

    kind: str
    message: str
    report: str = field(repr=False)
    file: str | None = None
    line: int | None = None
    launch: int | None = None
    point: tuple[int, ...] | None = None
    # The variables of the grid and of the loops; for a range, its start.
    indices: dict[str, int] = field(default_factory=dict)
    element: str = ""
    # The shell command that opens the debugger there.
    command: str = ""


class CheckError(Error):
    """The checker or diff found something."""

    def __init__(self, report: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(report)
        self.findings = list(findings)


# A failure that stops any run is the same error under the checker.
class _AssertionFoundError(CheckError, ArgumentValueError):
    pass


class _BoundsFoundError(CheckError, BoundsError):
    pass


class _ScheduleFoundError(CheckError, ScheduleError):
    pass


class _NoSuchFunctionError(SourceError, AttributeError):
    """A module lacks an attribute."""


# In the order of C++'s ErrorKind.
_KINDS = (SourceError, ArgumentTypeError, ArgumentValueError, BoundsError, ScheduleError, DeviceError, FileError)
_FOUND = {"assert": _AssertionFoundError, "bounds": _BoundsFoundError, "schedule": _ScheduleFoundError}


def _make(kind: int, report: str, findings: list[Finding]) -> Error:
    return _FOUND.get(findings[-1].kind, CheckError)(report, findings) if findings else _KINDS[kind](report)
