"""The changes in a folder of a sandbox."""

from __future__ import annotations

import threading
import time

from ._blocking import blocking, finish
from ._body import AsyncReply, Reply
from ._errors import TransportError
from ._replies import FileEvent, build


class AsyncWatch:
    """An iterator that waits for each change. Use it in `async with`, or `close` it.

    It ends when it is closed or the folder itself has gone, and raises TimeoutError at its timeout.
    A wait that is cancelled loses no change.
    """

    def __init__(self, reply: AsyncReply, path: str, timeout: float) -> None:
        self._reply, self._path, self._timeout = reply, path, timeout
        self._deadline = time.monotonic() + timeout
        self._ended = False

    async def __aenter__(self) -> AsyncWatch:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> AsyncWatch:
        return self

    async def __anext__(self) -> FileEvent:
        if change := await self._change():
            return change
        raise StopAsyncIteration

    async def _change(self) -> FileEvent | None:
        if self._ended:
            return None
        try:
            event = build(FileEvent, await self._reply._event(self._deadline))
        except TransportError:
            if self._ended:
                return None
            if time.monotonic() >= self._deadline:
                raise TimeoutError(f"the watch of {self._path!r} has reached its timeout") from None
            raise
        if event.path == self._path and event.type == "remove":
            self._ended = True
        return event

    async def close(self) -> None:
        """End it, also while another thread or task waits for a change."""
        self._ended = True
        await self._reply.close()


class Watch:
    """An iterator that waits for each change. Use it in `with`, or `close` it.

    It ends when it is closed or the folder itself has gone, and raises TimeoutError at its timeout.
    """

    def __init__(self, reply: Reply, path: str, timeout: float) -> None:
        self._core = AsyncWatch(reply._core, path, timeout)
        self._reading = threading.Lock()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> FileEvent:
        with self._reading:
            if change := finish(self._core._change()):
                return change
        raise StopIteration

    close = blocking(AsyncWatch.close)
