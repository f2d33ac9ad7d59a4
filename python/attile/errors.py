"""What attile raises. Each error is also the built-in exception that Python would raise in its place."""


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


class _NoSuchFunctionError(SourceError, AttributeError):
    """A module lacks an attribute."""


# In the order of C++'s ErrorKind.
_KINDS = (SourceError, ArgumentTypeError, ArgumentValueError, BoundsError, ScheduleError, DeviceError, FileError)
