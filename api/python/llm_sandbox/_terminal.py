"""A shell on a PTY in a sandbox."""

from __future__ import annotations

import time

from ._blocking import blocking
from ._client import encode
from ._connection import CHUNK_BYTES
from ._errors import SandboxError, TransportError, transport
from ._replies import parse
from ._websocket import BINARY, TEXT, WebSocket

MAX_SIDE = 65535


class AsyncTerminal:
    """A shell on a PTY. Use it in `async with`, or `close` it. `async for` gives the pieces of `read`.

    One task may read while others send, resize or close. A read that is cancelled loses nothing.
    """

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._exit_code: int | None = None
        self._closed = False
        self._failure = ""

    @property
    def exit_code(self) -> int | None:
        """The shell's, once reading has reached its exit."""
        return self._exit_code

    async def __aenter__(self) -> AsyncTerminal:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> AsyncTerminal:
        return self

    async def __anext__(self) -> bytes:
        if screen := await self.read():
            return screen
        raise StopAsyncIteration

    async def send(self, keys: str | bytes) -> None:
        """Type. If the keys are not taken within the client's timeout, this hangs up and raises."""
        data = keys.encode() if isinstance(keys, str) else keys
        with transport("type into the terminal"):
            for start in range(0, len(data), CHUNK_BYTES):
                await self._socket.send(BINARY, data[start : start + CHUNK_BYTES])

    async def resize(self, cols: int, rows: int) -> None:
        """Set the size of the window."""
        with transport("resize the terminal"):
            await self._socket.send(TEXT, encode(window(cols, rows)))

    async def read(self, timeout: float | None = None) -> bytes:
        """Give the next bytes of the screen, and none after the shell's exit or `close`.

        After `timeout` seconds, by default the client's, it raises TimeoutError and the terminal goes on.
        """
        seconds = self._socket.timeout if timeout is None else timeout
        screen = await self._screen(time.monotonic() + seconds)
        if screen is None:
            raise TimeoutError(f"the terminal has shown nothing for {seconds} s")
        return screen

    async def wait(self, timeout: float = 3600) -> int:
        """Drop the screen's bytes until the shell exits, and give its exit code. After a TimeoutError it still runs."""
        deadline = time.monotonic() + timeout
        while await self._screen(deadline) != b"":
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the terminal's shell still runs after {timeout} s")
        if self._exit_code is None:
            raise SandboxError("the terminal was closed before its shell exited")
        return self._exit_code

    async def close(self) -> None:
        """End the shell and all that it has started, unless it has exited."""
        self._closed = True
        self._socket.close()

    async def _screen(self, deadline: float) -> bytes | None:
        """Like `read`, but gives None at the deadline."""
        while not self._closed:
            if self._failure:
                raise TransportError(f"the terminal broke off: {self._failure}")
            try:
                kind, message = await self._socket.receive(deadline)
                if kind == TEXT:
                    self._exit_code = exit_code_in(message)
                    await self.close()
                elif message:
                    return message
                elif time.monotonic() >= deadline:
                    return None
            except OSError as error:
                if not isinstance(error, ConnectionError) and time.monotonic() >= deadline:
                    return None
                self._failure = str(error) or repr(error)
                self._socket.close()
        return b""


class Terminal:
    """A shell on a PTY. Use it in `with`, or `close` it. `for` gives the pieces of `read`.

    One thread may read while others send, resize or close.
    """

    def __init__(self, core: AsyncTerminal) -> None:
        self._core = core

    @property
    def exit_code(self) -> int | None:
        """The shell's, once reading has reached its exit."""
        return self._core.exit_code

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Terminal:
        return self

    def __next__(self) -> bytes:
        if screen := self.read():
            return screen
        raise StopIteration

    send = blocking(AsyncTerminal.send)
    resize = blocking(AsyncTerminal.resize)
    read = blocking(AsyncTerminal.read)
    wait = blocking(AsyncTerminal.wait)
    close = blocking(AsyncTerminal.close)


def window(cols: int, rows: int) -> dict[str, int]:
    """Give the fields of a size. At a bad one the daemon would end the shell."""
    if not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in (cols, rows)):
        raise ValueError(f"a terminal of {cols} by {rows}: each side is a whole number from 1 to {MAX_SIDE}")
    return {"cols": int(cols), "rows": int(rows)}


def exit_code_in(message: bytes) -> int:
    """Read the daemon's last message."""
    try:
        return int(parse(message)["exit_code"])
    except (TransportError, LookupError, TypeError, ValueError):
        raise ConnectionError(f"no exit code is in {message[:200]!r}") from None
