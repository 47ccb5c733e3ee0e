"""What can go wrong."""

from __future__ import annotations

import contextlib
import http.client
import inspect
import json
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._replies import Result


class SandboxError(Exception):
    """The base of this package's errors."""


class TransportError(SandboxError):
    """The daemon could not be reached, or its reply was cut or made no sense."""


@contextlib.contextmanager
def transport(action: str) -> Iterator[None]:
    """Turn the many errors of sockets and HTTP into one."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise TransportError(f"{action}: {error}") from error


class APIError(SandboxError):
    """The daemon refused. `code` is the kind, such as "path_not_found", and is empty if a proxy spoke."""

    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(status, body)
        try:
            error = json.loads(body)
            detail = error["detail"]
            if isinstance(detail, list):
                detail = "; ".join(f"{'.'.join(fault['loc'])}: {fault['msg']}" for fault in detail)
        except (ValueError, LookupError, TypeError):
            error, detail = {}, repr(body[:200])
        self.status = status
        self.code: str = error.get("code", "")
        self.detail: str = detail
        self.reason: str | None = error.get("reason")

    def __str__(self) -> str:
        return f"{self.code or f'HTTP {self.status}'}: {self.detail}"


class QuotaError(APIError):
    """The key has all the sessions, memory or snapshot disk that it may have."""


class NotAllowedError(APIError):
    """The key has no right to that image, profile, network, data set or service."""


def api_error(status: int, body: bytes) -> APIError:
    """Give the exception that fits a refusal."""
    error = APIError(status, body)
    if error.code == "quota_exceeded":
        return QuotaError(status, body)
    return NotAllowedError(status, body) if error.code == "not_allowed" else error


class CommandError(SandboxError):
    """Raised by `Result.check` for a command that did not succeed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        # Quoted, since a sandbox wrote it and a terminal may show it.
        end = (self.result.stderr or self.result.stdout)[-2000:]
        return f"{self.result.status} with code {self.result.exit_code}: {end!r}"


class SandboxWarning(UserWarning):
    """The daemon did the call, but ignored one of its fields or clamped one of its numbers."""


def warn(text: str) -> None:
    """Issue a SandboxWarning at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, SandboxWarning, stacklevel=level)
