"""A socket, perhaps with TLS, that never blocks. A driver adds the way to wait for it."""

from __future__ import annotations

import abc
import contextlib
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

CONNECT_SECONDS = 10
CHUNK_BYTES = 1 << 18

T = TypeVar("T")


class Connection(abc.ABC):
    """One thread or task may read while others write or close. A failure is an OSError, such as socket.timeout."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        # The reader deletes what it has used, so a wait that is given up loses nothing.
        self.received = bytearray()
        # Guards all below, since TLS allows no read during a write. No wait holds it. A signal's handler may close.
        self._lock = threading.RLock()
        self._sock, self._unsent = sock, bytearray()
        self._users, self._closed = 0, False

    @abc.abstractmethod
    async def _wait(self, event: int, seconds: float) -> None:
        """Wait for at most that long, until the socket may be ready for an event of `selectors`."""

    @abc.abstractmethod
    async def _give_way(self) -> None:
        """Let others run, whom a fast peer would otherwise starve."""

    async def start_tls(self, tls: ssl.SSLContext, host: str) -> None:
        """Make the handshake."""
        self._sock = sock = tls.wrap_socket(self._sock, server_hostname=host, do_handshake_on_connect=False)
        await self._when_ready(sock.do_handshake, selectors.EVENT_READ, time.monotonic() + CONNECT_SECONDS)

    async def receive(self, timeout: float) -> bool:
        """Add to `received`, or give False at the end of the stream."""
        deadline = time.monotonic() + timeout
        data = await self._when_ready(lambda: self._sock.recv(CHUNK_BYTES), selectors.EVENT_READ, deadline)
        self.received += data
        return bool(data)

    async def send(self, data: bytes, timeout: float) -> None:
        """Send data, with no other caller's in the middle of it."""
        with self._lock:
            self._unsent += data
        await self._when_ready(self._flush, selectors.EVENT_WRITE, time.monotonic() + timeout)

    def close(self) -> None:
        """Hang up, which also ends the waits of other callers."""
        with self._in_use(), self._lock, contextlib.suppress(OSError):
            self._closed = True
            socket.socket.shutdown(self._sock, socket.SHUT_RDWR)  # That of TLS would go on in plain text.

    def _flush(self) -> None:
        while self._unsent:
            del self._unsent[: self._sock.send(self._unsent)]

    async def _when_ready(self, attempt: Callable[[], T], event: int, deadline: float) -> T:
        await self._give_way()
        with self._in_use():
            while True:
                try:
                    with self._lock:
                        if self._closed:
                            raise ConnectionAbortedError("the connection is closed")
                        return attempt()
                except BlockingIOError:
                    pass
                except ssl.SSLWantReadError:
                    event = selectors.EVENT_READ
                except ssl.SSLWantWriteError:
                    event = selectors.EVENT_WRITE
                left = deadline - time.monotonic()
                if left <= 0:
                    raise socket.timeout("timed out")
                await self._wait(event, left)

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """Keep the descriptor, whose number another file could take during a wait."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._closed and not self._users:
                    self._sock.close()
