"""HTTP to the daemon: one connection for each call, so that any thread may call."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

from ._errors import QuotaError, SandboxError, TransportError, api_error, warn

DEFAULT_URL = "http://127.0.0.1:8900"
CONNECT_SECONDS = 10
CHUNK_BYTES = 1 << 18
MAX_BYTES = 1 << 30
MAX_ERROR_BYTES = 1 << 16

OnText = Callable[[str], object]


class Client:
    """Where a daemon is, and how to talk to it.

    `url` is http://HOST:PORT, https://HOST:PORT or unix:PATH. It and `token` default to LLM_SANDBOX_URL and
    LLM_SANDBOX_TOKEN. `token` is a key or the shared token.
    `timeout` is how many seconds the daemon may stay silent, beyond a command's own time.
    A call that is refused with Retry-After is tried again for up to `retry_for` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        timeout: float = 120,
        retry_for: float = 30,
    ) -> None:
        self.url = url or os.environ.get("LLM_SANDBOX_URL") or DEFAULT_URL
        self.timeout, self.retry_for = timeout, retry_for
        self._token = (os.environ.get("LLM_SANDBOX_TOKEN", "") if token is None else token).strip()
        self._socket = self.url.removeprefix("unix:") if self.url.startswith("unix:") else ""
        self._base = base = urlsplit("http://localhost" if self._socket else self.url)
        if base.scheme not in ("http", "https") or not base.hostname or "@" in base.netloc or base.query:
            raise ValueError(f"address {self.url!r}: write http://HOST:PORT, https://HOST:PORT or unix:PATH")
        if not self._token.isprintable():  # http.client would put the token in its own error.
            raise ValueError("the token holds a control character")
        self._tls = (tls or ssl.create_default_context()) if base.scheme == "https" else None

    def call(self, method: str, target: str, body: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Send JSON to any route, and give the JSON of its reply. The options are those of `open`."""
        with self.open(method, target, None if body is None else encode(body), **options) as reply:
            return parse(reply.read_all())

    def open(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        busy_for: float = 0,
        wait_for_quota: bool = True,
    ) -> Reply:
        """Send a request, and give its reply unread or raise its refusal. `busy_for` adds to the timeout."""
        give_up = time.monotonic() + self.retry_for
        file = None if isinstance(body, bytes) else body
        start = file.tell() if file is not None and file.seekable() else None
        while True:
            reply = self._send(method, target, body, headers or {}, self.timeout + busy_for)
            if reply.status < 300 or reply.from_sandbox:
                return reply
            with contextlib.closing(reply):
                refusal = api_error(reply.status, reply.read(MAX_ERROR_BYTES))
            after = reply.headers.get("Retry-After", "")
            if reply.status not in (429, 503) or not after.isdecimal() or (file is not None and start is None):
                raise refusal
            if isinstance(refusal, QuotaError) and not wait_for_quota:
                raise refusal
            pause = max(float(after), 0.1)
            spare = give_up - time.monotonic() - pause
            if spare < 0:
                raise refusal
            time.sleep(pause + random.uniform(0, min(spare, pause / 10)))  # So that a crowd does not return as one.
            if file is not None and start is not None:
                file.seek(start)

    def _send(
        self, method: str, target: str, body: bytes | IO[bytes] | None, headers: Mapping[str, str], timeout: float
    ) -> Reply:
        own = {"Connection": "close"}
        if self._token:
            own["Authorization"] = f"Bearer {self._token}"
        with transport(f"call llm-sandbox at {self.url}"), contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(contextlib.closing(self._connect()))
            sock = connection.sock
            sock.settimeout(timeout)
            # The daemon may refuse a body before it has all of it. Its reply then says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._base.path.rstrip("/") + target, body, {**headers, **own})
            reply = Reply(connection, sock, connection.getresponse())
            on_failure.pop_all()
        return reply

    def _connect(self) -> http.client.HTTPConnection:
        host = self._base.netloc
        connection = (
            http.client.HTTPSConnection(host, timeout=CONNECT_SECONDS, blocksize=CHUNK_BYTES, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, timeout=CONNECT_SECONDS, blocksize=CHUNK_BYTES)
        )
        try:
            if self._socket:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(CONNECT_SECONDS)
                connection.sock.connect(self._socket)
            else:
                connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection


class Reply:
    """A reply whose body is still to come. Reading raises if the body is cut. Leaving `with` issues its warnings."""

    def __init__(
        self, connection: http.client.HTTPConnection, sock: socket.socket, response: http.client.HTTPResponse
    ) -> None:
        self.status, self.headers = response.status, response.headers
        self._connection, self._sock, self._response = connection, sock, response
        # The daemon puts this policy on all that a sandbox's own server says.
        self.from_sandbox = self.headers["Content-Security-Policy"] == "sandbox"

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        self.close()
        if failure is None and not self.from_sandbox:
            # A proxy may have joined them with commas.
            for text in ",".join(self.headers.get_all("Sandbox-Warning", [])).split(","):
                if text.strip():
                    warn(text.strip())

    def close(self) -> None:
        """Drop the connection."""
        self._response.close()
        self._connection.close()

    def cut(self) -> None:
        """End the wait of a thread that is reading."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._sock, socket.SHUT_RDWR)  # That of TLS is not safe during a read.

    def read(self, size: int) -> bytes:
        """Give up to size bytes, and none at the end."""
        with transport("read the reply"):
            data = self._response.read(size)
        # http.client itself takes an early end for the real one.
        if size and not data and self._response.length:
            raise TransportError(f"read the reply: it was cut {self._response.length} bytes before its end")
        return data

    def chunks(self, max_bytes: int) -> Iterator[bytes]:
        """Give the body piece by piece."""
        total = 0
        while chunk := self.read(CHUNK_BYTES):
            total += len(chunk)
            if total > max_bytes:
                raise SandboxError(f"the reply has more than {max_bytes} bytes: raise max_bytes")
            yield chunk

    def read_all(self, max_bytes: int = MAX_BYTES) -> bytes:
        """Give the whole body."""
        return b"".join(self.chunks(max_bytes))

    def follow(self, on_stdout: OnText | None, on_stderr: OnText | None, deadline: float | None = None) -> Any:
        """Pass on the output in a stream of events, and give its last event."""
        return relay(self.events(deadline), on_stdout, on_stderr)

    def events(self, deadline: float | None = None) -> Iterator[Any]:
        """Give the events of a stream. Reading beyond the last one raises."""
        while "error" not in (event := parse(self._line(deadline))):
            yield event
        raise api_error(self.status, json.dumps(event["error"]).encode())

    def _line(self, deadline: float | None) -> bytes:
        with transport("read the stream"):
            if deadline is not None:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise socket.timeout("timed out")
                if not self._response.isclosed():
                    self._sock.settimeout(left)
            line = self._response.readline(MAX_BYTES)
        if not line.endswith(b"\n"):
            raise TransportError("read the stream: it was cut before its last event")
        return line


def relay(events: Iterator[Any], on_stdout: OnText | None, on_stderr: OnText | None) -> Any:
    """Pass on the output in events, and give the last event."""
    for event in events:
        if "result" in event or "process" in event:
            return event
        callback = on_stdout if event.get("stream") == "stdout" else on_stderr
        if callback and event.get("data"):
            callback(event["data"])


@contextlib.contextmanager
def transport(action: str) -> Iterator[None]:
    """Turn the many errors of sockets and HTTP into one."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise TransportError(f"{action}: {error}") from error


def encode(body: Mapping[str, Any]) -> bytes:
    """Give a request as JSON, leaving what is None to the daemon's defaults."""
    return json.dumps({name: value for name, value in body.items() if value is not None}).encode()


def parse(data: bytes) -> Any:
    """Read the JSON of a reply."""
    try:
        return json.loads(data)
    except ValueError:
        raise TransportError(f"the reply is not llm-sandbox's JSON: {data[:200]!r}") from None


def segment(name: str) -> str:
    """Keep a name within one part of a URL's path."""
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not a name")
    return quote(name, safe="")


def query(**values: object) -> str:
    """Give the query of a URL, without what is None. A list repeats its name."""
    given = {name: value for name, value in values.items() if value is not None}
    return ("?" + urlencode(given, doseq=True)).removesuffix("?")
