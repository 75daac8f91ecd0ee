"""One family of errors. Each carries its HTTP status and its gRPC code."""

import re
from collections.abc import Iterable, Mapping


def install_hint(extra: str) -> str:
    return f"which the {extra} extra installs: pip install '.[{extra}]' in a clone of sagemaker-tfs"


NEEDS_TENSORFLOW = f"needs TensorFlow, {install_hint('embedded')}"
_QUOTED_CHARACTERS = 60
_LISTED_NAMES = 20
_SECRET_IN_URL = re.compile(r"(?:^|(?<=://))[^/]*(?=@)|(?<=\?).+")


class SetupError(Exception):
    """A command cannot go on. The message is printed as its last line."""


class ServingError(Exception):
    """A request failed, and the client is told why."""

    status = 500
    code = "INTERNAL"
    fields: Mapping[str, object] = {}  # facts for programs, which a JSON reply has beside "error"

    def __copy__(self) -> "ServingError":
        """The same error with no traceback, for another request to raise."""
        twin = type(self).__new__(type(self), *self.args)
        twin.__dict__ |= self.__dict__
        return twin


class InvalidInput(ServingError):
    status = 400
    code = "INVALID_ARGUMENT"


class BadRecord(InvalidInput):
    """A fault in one record. Lines and numbered columns count from 1, and instances from 0."""

    def __init__(
        self,
        reason: str,
        *,
        line: int | None = None,
        instance: int | None = None,
        column: int | str | None = None,
        subject: str | None = None,  # what the value was for, such as "input 'age'"
        noun: str = "line",
    ) -> None:
        self.reason, self.line, self.instance = reason, line, instance
        self.column, self.subject = column, subject
        self.fields = {name: value for name, value in vars(self).items() if value is not None}
        super().__init__(self.at(f"instance {instance}" if line is None else f"{noun} {line}"))

    def at(self, place: str) -> str:
        """Word the fault under another name for its record, such as its line in a whole file."""
        if self.column is not None:
            place += f", column {self.column!r}"
        if self.subject:
            place += f" ({self.subject})"
        return f"{place}: {self.reason}"


class FailedPrecondition(InvalidInput):
    code = "FAILED_PRECONDITION"


class NotFound(ServingError):
    status = 404
    code = "NOT_FOUND"


class Conflict(ServingError):
    status = 409
    code = "ALREADY_EXISTS"


class TooLarge(ServingError):
    status = 413
    code = "RESOURCE_EXHAUSTED"


class UnsupportedMedia(ServingError):
    status = 415
    code = "INVALID_ARGUMENT"


class Overloaded(ServingError):
    status = 429
    code = "RESOURCE_EXHAUSTED"


class Unimplemented(ServingError):
    status = 501
    code = "UNIMPLEMENTED"


class Unavailable(ServingError):
    status = 503
    code = "UNAVAILABLE"


class DeadlineExceeded(ServingError):
    status = 504
    code = "DEADLINE_EXCEEDED"


class Expired(DeadlineExceeded):
    """The request's own deadline has passed."""

    def __init__(self, message: str = "the deadline has passed") -> None:
        super().__init__(message)


class Cancelled(ServingError):
    status = 499
    code = "CANCELLED"

    def __init__(self, message: str = "the client has gone") -> None:
        super().__init__(message)


class OutOfResources(ServingError):
    status = 507
    code = "RESOURCE_EXHAUSTED"


class ModelFault(ServingError):
    """The model lacks an op or a variable, so no request could have worked.

    From an engine it keeps that engine's status and words, for the routes that must repeat them.
    """

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy

    def as_ours(self) -> ServingError:
        return ServingError(f"the model cannot answer: {self.remedy}. The engine said: {self}")


class CannotRun(ServingError):
    """A load met such a fault in everything that it was to add."""


class RequestError(ServingError):
    """Raise this in inference.py to answer with a 4xx status and `{"error": message}`."""

    code = "INVALID_ARGUMENT"

    def __init__(self, message: str, status: int = 400) -> None:
        if not 400 <= status <= 499:
            raise ValueError(f"RequestError needs a status from 400 to 499, got {status}")
        super().__init__(message)
        self.status = status


_BY_CODE = {
    kind.code: kind
    for kind in (
        InvalidInput,
        FailedPrecondition,
        NotFound,
        Conflict,
        Overloaded,
        Unimplemented,
        Unavailable,
        DeadlineExceeded,
    )
}
_BY_STATUS = {kind.status: kind for kind in reversed(_BY_CODE.values())}
_OTHER_STATUSES = {
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "ABORTED": 409,
    "CANCELLED": 499,
}


def from_code(code: str, message: str) -> ServingError:
    """Build the error for a gRPC code, with the HTTP status that TF Serving gives it."""
    error = _BY_CODE.get(code, ServingError)(message)
    error.code = code
    error.status = _OTHER_STATUSES.get(code, error.status)
    return error


def from_status(status: int, message: str) -> ServingError:
    error = _BY_STATUS.get(status, ServingError)(message)
    error.status = status
    return error


def quoted(value: object) -> str:
    """Show a client's value in a message: escaped, and cut short."""
    if isinstance(value, str | bytes):
        shown = repr(value[:_QUOTED_CHARACTERS])
    else:
        value = repr(value)
        shown = value[:_QUOTED_CHARACTERS]
    return f"{shown}..." if len(value) > _QUOTED_CHARACTERS else shown


def printable(line: str) -> str:
    """Others' text must not be able to add a line, or steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def shown_url(url: str) -> str:
    """Hide the login and the query, which may hold a password or a token."""
    return _SECRET_IN_URL.sub("***", url)


def listed(values: Iterable[str] | Iterable[int]) -> str:
    ordered = sorted(values)
    shown = ", ".join(map(quoted, ordered[:_LISTED_NAMES])) or "none"
    hidden = len(ordered) - _LISTED_NAMES
    return f"{shown} and {hidden} more" if hidden > 0 else shown
