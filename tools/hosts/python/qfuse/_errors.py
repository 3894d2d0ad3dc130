"""The exceptions that qfuse raises."""


class Error(Exception):
    """The base of qfuse's exceptions. Unless it is a BackendError, no output was written.

    `argument` names the input, output or option at fault. It is empty if there is none.
    """

    def __init__(self, message: str, argument: str = "") -> None:
        super().__init__(message)
        self.argument = argument


class InvalidArgumentError(Error, ValueError):
    """The call breaks a rule of the op."""


class ArgumentTypeError(InvalidArgumentError, TypeError):
    """An argument is of the wrong Python type, or an array of a type that qfuse does not have."""


class UnsupportedError(Error, NotImplementedError):
    """The call is valid, but qfuse lacks it, or a limit or an option rules it out."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed. The context stays usable."""


class BackendError(Error, RuntimeError):
    """oneDNN or TBB failed, or a host could not load one of qfuse's plug-ins."""
