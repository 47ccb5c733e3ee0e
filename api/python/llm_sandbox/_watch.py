"""The changes in a folder of a sandbox."""

from __future__ import annotations

import threading
import time

from ._client import Reply
from ._errors import TransportError
from ._replies import FileEvent, build


class Watch:
    """An iterator that waits for each change. Use it in `with`, or `close` it.

    It ends when it is closed or the folder itself has gone, and raises TimeoutError at its timeout.
    """

    def __init__(self, reply: Reply, path: str, timeout: float) -> None:
        self._reply, self._path, self._deadline = reply, path, time.monotonic() + timeout
        self._events = reply.events(self._deadline)
        self._reading = threading.Lock()
        self._ended = False

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> FileEvent:
        with self._reading:
            if self._ended:
                raise StopIteration
            try:
                event = build(FileEvent, next(self._events))
            except TransportError:
                if self._ended:
                    raise StopIteration from None
                if time.monotonic() >= self._deadline:
                    raise TimeoutError(f"the watch of {self._path!r} has reached its timeout") from None
                raise
            if event.path == self._path and event.type == "remove":
                self._ended = True
            return event

    def close(self) -> None:
        """End it, also while another thread waits for a change."""
        self._ended = True
        self._reply.cut()
        with self._reading:
            self._reply.close()
