"""Waiting by blocking the calling thread. No coroutine here ever suspends."""

from __future__ import annotations

import selectors
import socket
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ._connection import CONNECT_SECONDS, Connection
from ._driver import OnText

# poll counts milliseconds in 32 bits.
MAX_POLL_SECONDS = 86400
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

T = TypeVar("T")


class ThreadDriver:
    """The Driver of a Client."""

    async def dial(self, host: str, port: int) -> socket.socket:
        return socket.create_connection((host, port), CONNECT_SECONDS)

    def connection(self, sock: socket.socket) -> Connection:
        return ThreadConnection(sock)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def on_disk(self, work: Callable[..., T], *args: Any) -> T:
        return work(*args)

    async def deliver(self, callback: OnText, text: str) -> None:
        callback(text)


class ThreadConnection(Connection):
    async def _wait(self, event: int, seconds: float) -> None:
        with Selector() as selector:
            selector.register(self._sock, event)
            selector.select(min(seconds, MAX_POLL_SECONDS))

    async def _give_way(self) -> None:
        """Threads take turns by themselves."""
