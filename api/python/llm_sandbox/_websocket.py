"""The client's side of a WebSocket (RFC 6455), with no extensions."""

from __future__ import annotations

import base64
import hashlib
import secrets
import socket
import ssl
import struct
import time

from ._client import AsyncClient
from ._connection import Connection
from ._errors import TransportError
from ._http import take

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
FINAL = MASKED = 0x80
MAX_MESSAGE_BYTES = 1 << 20
MAX_CONTROL_BYTES = 125
ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


async def open_websocket(client: AsyncClient, target: str) -> WebSocket:
    """Make the handshake, which is refused and repeated as any other call is."""
    key = base64.b64encode(secrets.token_bytes(16)).decode()
    accept = base64.b64encode(hashlib.sha1((key + ACCEPT_SUFFIX).encode(), usedforsecurity=False).digest()).decode()
    headers = {"Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
    reply = await client.open("GET", target, headers=headers)
    try:
        if reply.status != 101 or reply.headers["Sec-WebSocket-Accept"] != accept:
            raise TransportError(
                f"HTTP {reply.status} is no WebSocket's handshake: check that a proxy passes Upgrade on"
            )
        reply._warn()
    except BaseException:
        await reply.close()
        raise
    return WebSocket(reply._incoming.connection, client.timeout)


class WebSocket:
    """Messages on a Connection. A failure is an OSError."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection, self.timeout = connection, timeout
        # The message whose fragments are coming.
        self._kind, self._message = CONTINUATION, bytearray()

    def close(self) -> None:
        """Hang up. A closing handshake could wait behind unread input."""
        self._connection.close()

    async def send(self, kind: int, data: bytes) -> None:
        """Send a message. If that is given up this hangs up, so that the rest cannot arrive later."""
        try:
            await self._connection.send(frame(kind, data), self.timeout)
        except (ConnectionError, ssl.SSLError):
            raise  # What the peer sent before it went can still be read.
        except BaseException:
            self.close()
            raise

    async def receive(self, deadline: float) -> tuple[int, bytes]:
        """Give the next message, TEXT or BINARY. A timeout or a cancellation loses nothing."""
        while True:
            final, kind, data = await self._frame(deadline)
            if kind == CLOSE:
                raise ConnectionError(f"closed with {int.from_bytes(data[:2], 'big')} {data[2:].decode('latin-1')!r}")
            if kind == PING:
                await self.send(PONG, data)
            elif kind != PONG:
                if bool(kind) == bool(self._kind):
                    raise ConnectionError("a fragment is out of place")
                self._kind = self._kind or kind
                self._message += data
                if final:
                    kind, self._kind = self._kind, CONTINUATION
                    return kind, take(self._message, len(self._message))
            if time.monotonic() >= deadline:
                raise socket.timeout("timed out")

    async def _frame(self, deadline: float) -> tuple[bool, int, bytes]:
        first, size = await self._peek(2, deadline)
        kind, start = first & ~FINAL, 2
        if kind not in (CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG) or size & MASKED:
            raise ConnectionError(f"{first:02x} {size:02x} starts no frame")
        if size >= 126:
            start = 4 if size == 126 else 10
            size = int.from_bytes((await self._peek(start, deadline))[2:], "big")
        if size > (MAX_CONTROL_BYTES if kind >= CLOSE else MAX_MESSAGE_BYTES - len(self._message)):
            raise ConnectionError(f"a frame of {size} bytes makes too large a message")
        data = (await self._peek(start + size, deadline))[start:]
        del self._connection.received[: start + size]
        return bool(first & FINAL), kind, data

    async def _peek(self, size: int, deadline: float) -> bytes:
        while len(self._connection.received) < size:
            if not await self._connection.receive(deadline - time.monotonic()):
                raise ConnectionError("the connection was cut")
        return bytes(self._connection.received[:size])


def frame(kind: int, data: bytes) -> bytes:
    """Give a message as one masked frame."""
    size, mask = len(data), secrets.token_bytes(4)
    if size < 126:
        head = struct.pack("!BB", FINAL | kind, MASKED | size)
    elif size < 1 << 16:
        head = struct.pack("!BBH", FINAL | kind, MASKED | 126, size)
    else:
        head = struct.pack("!BBQ", FINAL | kind, MASKED | 127, size)
    masked = int.from_bytes(data, "big") ^ int.from_bytes((mask * (size // 4 + 1))[:size], "big")
    return head + mask + masked.to_bytes(size, "big")
