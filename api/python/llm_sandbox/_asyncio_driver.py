"""Waiting by suspending a task of asyncio.

Its streams would not do: when a write fails they close the socket, and lose the refusal that waits there.
Nor would its wait_for, which before Python 3.12 can swallow a cancellation.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import selectors
import socket
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ._connection import CONNECT_SECONDS, Connection
from ._driver import OnText

T = TypeVar("T")


class AsyncioDriver:
    """The Driver of an AsyncClient."""

    async def dial(self, host: str, port: int) -> socket.socket:
        found: Sequence[tuple[Any, ...]]
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        except socket.gaierror:  # A name takes a thread.
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        for family, *_, address in found[:-1]:
            with contextlib.suppress(OSError):
                return await connect(family, address)
        return await connect(found[-1][0], found[-1][-1])

    def connection(self, sock: socket.socket) -> Connection:
        return AsyncioConnection(sock)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def on_disk(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(work, *args)

    async def deliver(self, callback: OnText, text: str) -> None:
        if inspect.isawaitable(outcome := callback(text)):
            await outcome


class AsyncioConnection(Connection):
    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._readiness = Readiness(sock.fileno())

    async def _wait(self, event: int, seconds: float) -> None:
        await self._readiness.wait(event, seconds)

    async def _give_way(self) -> None:
        await asyncio.sleep(0)


class Readiness:
    """Lets several tasks wait for a descriptor, for which a loop keeps one callback of each kind."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._waiters: dict[int, set[asyncio.Future[None]]] = {
            selectors.EVENT_READ: set(),
            selectors.EVENT_WRITE: set(),
        }

    async def wait(self, event: int, seconds: float) -> bool:
        """Tell whether the event came in time."""
        loop, waiters, reading = asyncio.get_running_loop(), self._waiters[event], event == selectors.EVENT_READ
        (loop.add_reader if reading else loop.add_writer)(self._fd, wake, waiters)
        waiter = loop.create_future()
        waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            waiters.remove(waiter)
            if not waiters:
                (loop.remove_reader if reading else loop.remove_writer)(self._fd)
        return waiter.done()


def wake(waiters: set[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


async def connect(family: int, address: Any) -> socket.socket:
    """Connect to one address."""
    with contextlib.ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(family))
        sock.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            sock.connect(address)
        if not await Readiness(sock.fileno()).wait(selectors.EVENT_WRITE, CONNECT_SECONDS):
            raise socket.timeout("timed out")
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        on_failure.pop_all()
    return sock
