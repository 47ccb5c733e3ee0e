"""Background processes."""

from __future__ import annotations

import base64
import contextlib
import time
from collections.abc import Generator
from typing import Any

from ._client import Client, OnText, query, relay, segment
from ._errors import APIError, TransportError
from ._replies import Output, build

REJOIN_SECONDS = 0.25
# A stream that breaks sooner, with no output, is no sign that the daemon is back.
STEADY_SECONDS = 1


def in_base64(data: str | bytes) -> str:
    """Fit text or bytes into JSON."""
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


class Process:
    """A command that runs on between calls. `Sandbox.process(id)` rejoins it."""

    def __init__(self, client: Client, session: str, process_id: str) -> None:
        self.id = process_id
        self._client, self._route = client, f"{session}/processes/{segment(process_id)}"

    def poll(self) -> int | None:
        """Give its exit code, or None while it runs."""
        code: int | None = self._client.call("GET", self._route).get("exit_code")
        return code

    def output(self, offset: int = 0) -> Output:
        """Give what it has written so far, from the `next_offset` of an earlier output."""
        return build(Output, self._client.call("GET", f"{self._route}/output{query(offset=offset)}"))

    def wait(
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
        with contextlib.closing(self._events(offset, timeout)) as events:
            return int(relay(events, on_stdout, on_stderr)["process"]["exit_code"])

    def _events(self, offset: int, timeout: float) -> Generator[Any, None, None]:
        deadline, give_up = time.monotonic() + timeout, None
        while True:
            opened = None
            try:
                with self._client.open("GET", f"{self._route}/output{query(offset=offset, follow='true')}") as reply:
                    opened = time.monotonic()
                    for event in reply.events(deadline):
                        offset, give_up = event.get("next_offset", offset), None
                        yield event
            except (TransportError, APIError) as error:
                if isinstance(error, APIError) and error.code not in ("draining", "not_ready", "backend_error"):
                    raise
                now = time.monotonic()
                if opened and now >= deadline:
                    raise TimeoutError(f"process {self.id} still runs after {timeout} s") from None
                if opened and now - opened > STEADY_SECONDS:
                    give_up = None
                if now >= deadline or now >= (give_up := give_up or now + self._client.retry_for):
                    raise
                time.sleep(min(REJOIN_SECONDS, deadline - now))

    def write(self, data: str | bytes = b"", *, eof: bool = False) -> None:
        """Write to its input, and with `eof` close that."""
        self._client.call("POST", f"{self._route}/stdin", {"data": in_base64(data), "encoding": "base64", "eof": eof})

    def signal(self, name: str = "TERM") -> None:
        """Signal it, and all that it has started."""
        self._client.call("POST", f"{self._route}/signal", {"signal": name})
