"""Reading the body of a reply: whole, in pieces, or as a stream of events."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http.client import HTTPMessage
from typing import Any

from ._blocking import blocking, finish
from ._connection import CHUNK_BYTES
from ._driver import Driver, OnText
from ._errors import SandboxError, TransportError, api_error, transport, warn
from ._http import Incoming, take
from ._replies import parse

MAX_BYTES = 1 << 30


class AsyncReply:
    """A reply whose body is still to come. Reading raises if the body is cut. Leaving `with` issues its warnings."""

    def __init__(self, status: int, headers: HTTPMessage, incoming: Incoming, driver: Driver) -> None:
        self.status, self.headers = status, headers
        self._incoming, self._driver = incoming, driver
        self._unread = bytearray()
        # The daemon puts this policy on all that a sandbox's own server says.
        self.from_sandbox = self.headers["Content-Security-Policy"] == "sandbox"

    async def __aenter__(self) -> AsyncReply:
        return self

    async def __aexit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        await self.close()
        if failure is None:
            self._warn()

    def _warn(self) -> None:
        if not self.from_sandbox:
            # A proxy may have joined them with commas.
            for text in ",".join(self.headers.get_all("Sandbox-Warning", [])).split(","):
                if text.strip():
                    warn(text.strip())

    async def close(self) -> None:
        """Drop the connection."""
        self._incoming.connection.close()

    async def cut(self) -> None:
        """End the wait of a thread or task that is reading."""
        await self.close()

    async def read(self, size: int) -> bytes:
        """Give up to size bytes, and none at the end."""
        with transport("read the reply"):
            while len(self._unread) < size and (piece := await self._incoming.body(None)):
                self._unread += piece
        if size and not self._unread and self._incoming.missing:
            raise TransportError(f"read the reply: it was cut {self._incoming.missing} bytes before its end")
        return take(self._unread, size)

    async def chunks(self, max_bytes: int) -> AsyncIterator[bytes]:
        """Give the body piece by piece."""
        total = 0
        while chunk := await self._chunk(total, max_bytes):
            total += len(chunk)
            yield chunk

    async def _chunk(self, total: int, max_bytes: int) -> bytes:
        chunk = await self.read(CHUNK_BYTES)
        if chunk and total + len(chunk) > max_bytes:
            raise SandboxError(f"the reply has more than {max_bytes} bytes: raise max_bytes")
        return chunk

    async def read_all(self, max_bytes: int = MAX_BYTES) -> bytes:
        """Give the whole body."""
        return b"".join([chunk async for chunk in self.chunks(max_bytes)])

    async def follow(self, on_stdout: OnText | None, on_stderr: OnText | None, deadline: float | None = None) -> Any:
        """Pass on the output in a stream of events, and give its last event."""
        return await relay(self._driver, lambda: self._event(deadline), on_stdout, on_stderr)

    async def events(self, deadline: float | None = None) -> AsyncIterator[Any]:
        """Give the events of a stream. Reading beyond the last one raises."""
        while True:
            yield await self._event(deadline)

    async def _event(self, deadline: float | None) -> Any:
        event = parse(await self._line(deadline))
        if "error" in event:
            raise api_error(self.status, json.dumps(event["error"]).encode())
        return event

    async def _line(self, deadline: float | None) -> bytes:
        searched = 0
        with transport("read the stream"):
            if deadline is not None and time.monotonic() >= deadline:
                raise socket.timeout("timed out")
            while (end := self._unread.find(b"\n", searched)) < 0:
                searched = len(self._unread)
                if searched >= MAX_BYTES or not (piece := await self._incoming.body(deadline)):
                    raise TransportError("read the stream: it was cut before its last event")
                self._unread += piece
        return take(self._unread, end + 1)


class Reply:
    """A reply whose body is still to come. Reading raises if the body is cut. Leaving `with` issues its warnings."""

    def __init__(self, core: AsyncReply) -> None:
        self._core = core
        self.status, self.headers, self.from_sandbox = core.status, core.headers, core.from_sandbox

    def __enter__(self) -> Reply:
        return self

    __exit__ = blocking(AsyncReply.__aexit__)
    close = blocking(AsyncReply.close)
    cut = blocking(AsyncReply.cut)
    read = blocking(AsyncReply.read)
    read_all = blocking(AsyncReply.read_all)
    follow = blocking(AsyncReply.follow)

    # These two drive no asynchronous generator, which an event loop in this thread would close when it ends.

    def chunks(self, max_bytes: int) -> Iterator[bytes]:
        """Give the body piece by piece."""
        total = 0
        while chunk := finish(self._core._chunk(total, max_bytes)):
            total += len(chunk)
            yield chunk

    def events(self, deadline: float | None = None) -> Iterator[Any]:
        """Give the events of a stream. Reading beyond the last one raises."""
        while True:
            yield finish(self._core._event(deadline))


async def relay(
    driver: Driver, next_event: Callable[[], Awaitable[Any]], on_stdout: OnText | None, on_stderr: OnText | None
) -> Any:
    """Pass on the output in events, and give the last event."""
    while True:
        event = await next_event()
        if "result" in event or "process" in event:
            return event
        callback = on_stdout if event.get("stream") == "stdout" else on_stderr
        if callback and event.get("data"):
            await driver.deliver(callback, event["data"])
