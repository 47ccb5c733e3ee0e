"""Background processes."""

from __future__ import annotations

import time
from typing import Any

from ._blocking import blocking
from ._body import AsyncReply, relay
from ._client import AsyncClient, Client, query, segment
from ._driver import OnText
from ._errors import APIError, TransportError
from ._fields import in_base64
from ._replies import Output, build

REJOIN_SECONDS = 0.25
# A stream that breaks sooner, with no output, is no sign that the daemon is back.
STEADY_SECONDS = 1


class AsyncProcess:
    """A command that runs on between calls. `AsyncSandbox.process(id)` rejoins it."""

    def __init__(self, client: AsyncClient, session: str, process_id: str) -> None:
        self.id = process_id
        self._client, self._route = client, f"{session}/processes/{segment(process_id)}"

    async def poll(self) -> int | None:
        """Give its exit code, or None while it runs."""
        code: int | None = (await self._client.call("GET", self._route)).get("exit_code")
        return code

    async def output(self, offset: int = 0) -> Output:
        """Give what it has written so far, from the `next_offset` of an earlier output."""
        return build(Output, await self._client.call("GET", f"{self._route}/output{query(offset=offset)}"))

    async def wait(
        self,
        timeout: float = 3600,
        *,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        offset: int = 0,
    ) -> int:
        """Pass on its output until it ends, and give its exit code. After a TimeoutError it still runs.

        If the daemon goes away, this rejoins where it was, for up to the client's `retry_for`.
        """
        follower = Follower(self, offset, timeout)
        try:
            last = await relay(self._client._driver, follower.next_event, on_stdout, on_stderr)
        finally:
            await follower.close()
        return int(last["process"]["exit_code"])

    async def write(self, data: str | bytes = b"", *, eof: bool = False) -> None:
        """Write to its input, and with `eof` close that."""
        await self._client.call(
            "POST", f"{self._route}/stdin", {"data": in_base64(data), "encoding": "base64", "eof": eof}
        )

    async def signal(self, name: str = "TERM") -> None:
        """Signal it, and all that it has started."""
        await self._client.call("POST", f"{self._route}/signal", {"signal": name})


class Process:
    """A command that runs on between calls. `Sandbox.process(id)` rejoins it."""

    def __init__(self, client: Client, session: str, process_id: str) -> None:
        segment(process_id)  # Refuses a bad id at once.
        self.id, self._client, self._session = process_id, client, session

    @property
    def _core(self) -> AsyncProcess:
        return AsyncProcess(self._client._core, self._session, self.id)

    poll = blocking(AsyncProcess.poll)
    output = blocking(AsyncProcess.output)
    wait = blocking(AsyncProcess.wait)
    write = blocking(AsyncProcess.write)
    signal = blocking(AsyncProcess.signal)


class Follower:
    """The events of a process's output, across as many connections as that takes."""

    def __init__(self, process: AsyncProcess, offset: int, timeout: float) -> None:
        self._process, self._offset, self._timeout = process, offset, timeout
        self._deadline = time.monotonic() + timeout
        self._reply: AsyncReply | None = None
        self._opened = 0.0

    async def next_event(self) -> Any:
        """Give the next event, and rejoin if the daemon goes away before it."""
        client, give_up = self._process._client, None
        while True:
            try:
                if not self._reply:
                    target = f"{self._process._route}/output{query(offset=self._offset, follow='true')}"
                    self._reply = await client.open("GET", target)
                    self._opened = time.monotonic()
                event = await self._reply._event(self._deadline)
                self._offset = event.get("next_offset", self._offset)
                return event
            except (TransportError, APIError) as error:
                if isinstance(error, APIError) and error.code not in ("draining", "not_ready", "backend_error"):
                    raise
                now = time.monotonic()
                if self._reply and now >= self._deadline:
                    raise TimeoutError(f"process {self._process.id} still runs after {self._timeout} s") from None
                if self._reply and now - self._opened > STEADY_SECONDS:
                    give_up = None
                if now >= self._deadline or now >= (give_up := give_up or now + client.retry_for):
                    raise
                await self.close()
                await client._driver.sleep(min(REJOIN_SECONDS, self._deadline - now))

    async def close(self) -> None:
        """Hang up."""
        if self._reply:
            await self._reply.close()
            self._reply = None
