"""What the daemon answers. api/openapi.yaml describes each field."""

from __future__ import annotations

import base64
import inspect
import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from email.message import Message
from typing import Any, TypeVar

from ._errors import CommandError, TransportError

T = TypeVar("T")


def parse(data: bytes) -> Any:
    """Read the JSON of a reply."""
    try:
        return json.loads(data)
    except ValueError:
        raise TransportError(f"the reply is not llm-sandbox's JSON: {data[:200]!r}") from None


def build(kind: type[T], reply: dict[str, Any], **converted: Any) -> T:
    """Fill a dataclass from a reply, which may hold fields that this version does not know."""
    names = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in {**reply, **converted}.items() if name in names})


def moment(text: str) -> datetime:
    """Parse a time to the second."""
    return exact_moment(text).replace(microsecond=0)


def exact_moment(text: str) -> datetime:
    """Parse a time. Before 3.11, Python reads no Z, and a fraction only of 3 or 6 digits."""
    text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@dataclass(frozen=True)
class Display:
    """A value that a context showed: `forms` maps each media type to its content."""

    forms: dict[str, str]

    @property
    def text(self) -> str:
        """Its repr."""
        return self.forms.get("text/plain", "")

    @property
    def html(self) -> str | None:
        """Its HTML, as a DataFrame has."""
        return self.forms.get("text/html")

    @property
    def png(self) -> bytes | None:
        """Its picture, as a figure has."""
        return base64.b64decode(self.forms["image/png"]) if "image/png" in self.forms else None


@dataclass(frozen=True)
class ScriptError:
    """An exception that the code in a context did not catch."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Result:
    """How a command or script ended.

    `status` is exited, signaled, timed_out or out_of_memory, or else cpu_limit or output_limit if the call set that.
    """

    stdout: str
    stderr: str
    exit_code: int
    status: str
    truncated: bool
    duration_ms: int
    # These three come from a call in a context.
    results: list[Display] = field(default_factory=list)
    error: ScriptError | None = None
    context_reset: bool = False
    # The outputs of run_once, by path.
    files: dict[str, bytes] = field(default_factory=dict)
    # A daemon of the first release gives none of these, and == leaves them out.
    stdout_truncated: bool = field(default=False, compare=False)
    stderr_truncated: bool = field(default=False, compare=False)
    cpu_ms: int = field(default=0, compare=False)
    peak_memory_mb: int = field(default=0, compare=False)

    def check(self) -> Result:
        """Give this result, or raise CommandError unless its exit code is 0."""
        if self.exit_code != 0:
            raise CommandError(self)
        return self


def result(reply: dict[str, Any], files: dict[str, bytes] | None = None) -> Result:
    """Read a result."""
    displays = [Display(forms) for forms in reply.get("results") or []]
    error = build(ScriptError, reply["error"]) if reply.get("error") else None
    return build(Result, reply, results=displays, error=error, files=files or {})


@dataclass(frozen=True)
class Output:
    """What a background process has written. `truncated` says that the start is no longer kept."""

    stdout: str
    stderr: str
    next_offset: int
    truncated: bool


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a link. A link is described by its target."""

    name: str
    path: str
    is_dir: bool
    size: int
    # Sessions of the first release give none of these, and == leaves them out.
    mode: int | None = field(default=None, compare=False)
    modified: datetime | None = field(default=None, compare=False)
    owner: str | None = field(default=None, compare=False)
    link_target: str | None = field(default=None, compare=False)


def entry(reply: dict[str, Any]) -> Entry:
    """Read an entry."""
    mode = int(reply["mode"], 8) if "mode" in reply else None
    modified = exact_moment(reply["modified"]) if "modified" in reply else None
    return build(Entry, reply, mode=mode, modified=modified)


@dataclass(frozen=True)
class FileEvent:
    """A change in a watched folder. `type` is create, write, remove, rename or chmod."""

    type: str
    path: str
    is_dir: bool = False


@dataclass(frozen=True)
class Context:
    """A Python or a shell that keeps its state. `kind` is python or shell, and only the full profile has a `user`."""

    name: str
    kind: str
    running: bool
    user: str | None = None


@dataclass(frozen=True)
class Usage:
    """What a session has taken."""

    memory_bytes: int
    cpu_seconds: float
    disk_bytes: int
    cpus_now: float = field(default=0, compare=False)
    commands_per_minute: float = field(default=0, compare=False)


@dataclass(frozen=True)
class Info:
    """A session, with the limits in force. `state` is running or hibernated."""

    state: str
    image: str
    profile: str
    network: bool
    memory_mb: int
    cpus: float
    disk_mb: int
    max_pids: int
    renew_on_use: bool
    created_at: datetime
    expires_at: datetime
    usage: Usage
    allow_hosts: list[str] | None = None
    labels: dict[str, str] = field(default_factory=dict)
    on_timeout: str = "delete"
    session_id: str = ""
    # The name of the key that owns it, or None for the shared token.
    key: str | None = None
    default_user: str | None = None
    datasets: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    # What the network has refused it last, each with `host`, `at` and perhaps `port`.
    denied: list[dict[str, Any]] = field(default_factory=list)


def info(reply: dict[str, Any]) -> Info:
    """Read the description of a session."""
    times = {name: moment(reply[name]) for name in ("created_at", "expires_at")}
    return build(Info, reply, usage=build(Usage, reply["usage"]), **times)


@dataclass(frozen=True)
class Response:
    """The reply of a server in a sandbox."""

    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        """Parse the body."""
        return json.loads(self.body)
