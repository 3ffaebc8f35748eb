"""The exceptions, which carry gRPC's status codes on every transport."""

from __future__ import annotations

from grpc import StatusCode

STATUS_BY_NUMBER = {code.value[0]: code for code in StatusCode}


class Error(Exception):
    """A call failed, and retries, where they could help, did not."""

    def __init__(self, message: str, code: StatusCode = StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


class InvalidArgumentError(Error, ValueError):
    """The call was malformed. The message names the argument."""

    def __init__(self, message: str) -> None:
        super().__init__(message, StatusCode.INVALID_ARGUMENT)


# What Python itself raises when it cannot convert a value.
CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, MemoryError)


def error_for(code: StatusCode, message: str) -> Error:
    if code is StatusCode.INVALID_ARGUMENT:
        return InvalidArgumentError(message)
    return Error(message, code)
