"""The ways to wait, which are all that differs between the synchronous and the asynchronous form."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ._connection import Connection

T = TypeVar("T")
OnText = Callable[[str], object]


class Driver(Protocol):
    """Blocks a thread, or suspends a task."""

    async def dial(self, host: str, port: int) -> socket.socket:
        """Connect by TCP. Each address of the host has CONNECT_SECONDS."""

    def connection(self, sock: socket.socket) -> Connection:
        """Take over a socket."""

    async def sleep(self, seconds: float) -> None:
        """Pause."""

    async def on_disk(self, work: Callable[..., T], *args: Any) -> T:
        """Call a function that waits for this machine's files."""

    async def deliver(self, callback: OnText, text: str) -> None:
        """Call the user's callback."""
