"""HTTP/1.1 on a Connection. http.client writes and parses the heads, but cannot wait for a body without blocking."""

from __future__ import annotations

import http.client
import io
import re
import time
from collections.abc import Callable, Mapping
from typing import IO, Any

from ._connection import CHUNK_BYTES, Connection
from ._driver import Driver

# Those of http.client.
MAX_LINE_BYTES = 1 << 16
MAX_HEAD_LINES = 102

CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r?\n")
BLANK = (b"\r\n", b"\n")


class Request(http.client.HTTPConnection):
    """A request whose head is checked and ready to send."""

    def __init__(
        self,
        netloc: str,
        tls: bool,
        method: str,
        target: str,
        body: bytes | IO[bytes] | None,
        headers: Mapping[str, str],
    ) -> None:
        self.default_port = http.client.HTTPS_PORT if tls else http.client.HTTP_PORT
        super().__init__(netloc)
        self._head, self._body = b"", body
        framed = any(name.lower() in ("content-length", "transfer-encoding") for name in headers)
        self._chunked = not (framed or body is None or isinstance(body, bytes))
        if self._chunked:
            headers = {**headers, "Transfer-Encoding": "chunked"}
        elif not framed and isinstance(body, bytes):
            headers = {**headers, "Content-Length": str(len(body))}
        self.request(method, target, None, headers)

    def send(self, data: Any) -> None:
        """Keep what http.client would send."""
        self._head += data

    async def send_on(self, connection: Connection, driver: Driver, timeout: float) -> None:
        """Send it. A file is read from where it stands."""
        await connection.send(self._head, timeout)
        if isinstance(self._body, bytes):
            for start in range(0, len(self._body), CHUNK_BYTES):
                await connection.send(self._body[start : start + CHUNK_BYTES], timeout)
        elif self._body is not None:
            read: Callable[[int], bytes | str] = self._body.read
            while piece := await driver.on_disk(read, CHUNK_BYTES):
                data = piece.encode("latin-1") if isinstance(piece, str) else piece  # As http.client sends a text file.
                await connection.send(b"%X\r\n%b\r\n" % (len(data), data) if self._chunked else data, timeout)
            if self._chunked:
                await connection.send(b"0\r\n\r\n", timeout)


class Recorded(io.BytesIO):
    """Bytes that pass for the socket of an HTTPResponse."""

    def makefile(self, _mode: str) -> Recorded:
        return self


class Incoming:
    """A reply as it comes. A read that is cancelled or times out loses nothing.

    A wait lasts until its `deadline`, or with none for `timeout` seconds.
    """

    def __init__(self, connection: Connection, timeout: float) -> None:
        self.connection, self.timeout = connection, timeout
        # What is left of the body or of its current chunk. None stands for all that comes.
        self._left: int | None = 0
        self._chunked = self._in_chunk = False

    @property
    def missing(self) -> int:
        """How many more bytes the reply has promised."""
        return self._left or 0

    async def head(self, method: str) -> tuple[int, http.client.HTTPMessage]:
        """Read the status and the headers."""
        lines: list[bytes] = []
        for _ in range(MAX_HEAD_LINES):
            lines.append(await self._line(None))
            if not lines[0].startswith(b"HTTP/"):
                raise http.client.BadStatusLine(repr(lines[0][:200]))
            if lines[-1] in BLANK and lines[0].split()[1:2] == [b"100"]:
                lines.clear()
            elif lines[-1] in BLANK:
                recorded: Any = Recorded(b"".join(lines))
                with http.client.HTTPResponse(recorded, method=method) as parsed:
                    parsed.begin()
                self._chunked = parsed.chunked and parsed.length != 0
                self._left = 0 if self._chunked else parsed.length
                return parsed.status, parsed.headers
        raise http.client.HTTPException("the reply has too many headers")

    async def body(self, deadline: float | None) -> bytes:
        """Give the next piece of the body, and nothing at its end or if some is `missing`."""
        while self._chunked and not self._left:
            line = await self._line(deadline)
            if self._in_chunk and line in BLANK:
                self._in_chunk = False
            elif not self._in_chunk and (size := CHUNK_SIZE.fullmatch(line)):
                self._left = int(size[1], 16)
                self._chunked = self._in_chunk = self._left > 0
            else:
                raise http.client.HTTPException(f"not the edge of a chunk: {line[:200]!r}")
        if self._left == 0 or not (self.connection.received or await self._receive(deadline)):
            if self._chunked:
                raise http.client.HTTPException("it was cut within a chunk")
            return b""
        piece = take(self.connection.received, min(self._left or CHUNK_BYTES, CHUNK_BYTES))
        if self._left:
            self._left -= len(piece)
        return piece

    async def _line(self, deadline: float | None) -> bytes:
        received = self.connection.received
        while (end := received.find(b"\n", 0, MAX_LINE_BYTES)) < 0:
            if len(received) >= MAX_LINE_BYTES:
                raise http.client.LineTooLong("a line of the reply")
            if not await self._receive(deadline):
                raise http.client.RemoteDisconnected("the connection was cut before the end of the reply")
        return take(received, end + 1)

    async def _receive(self, deadline: float | None) -> bool:
        return await self.connection.receive(self.timeout if deadline is None else deadline - time.monotonic())


def take(buffer: bytearray, size: int) -> bytes:
    """Remove up to size bytes from the start of a buffer, and give them."""
    start = bytes(buffer[:size])
    del buffer[:size]
    return start
