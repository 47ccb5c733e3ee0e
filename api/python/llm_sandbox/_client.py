"""Calls to the daemon: one connection for each, so that any thread or task may call."""

from __future__ import annotations

import contextlib
import json
import os
import random
import socket
import ssl
import time
from collections.abc import Mapping
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from ._asyncio_driver import AsyncioDriver
from ._blocking import finish
from ._body import AsyncReply, Reply
from ._driver import Driver
from ._errors import QuotaError, api_error, transport
from ._http import Incoming, Request
from ._replies import parse
from ._thread_driver import ThreadDriver

DEFAULT_URL = "http://127.0.0.1:8900"
MAX_ERROR_BYTES = 1 << 16


class Settings:
    """What both forms of a client are made from."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        timeout: float = 120,
        retry_for: float = 30,
    ) -> None:
        self.url = url or os.environ.get("LLM_SANDBOX_URL") or DEFAULT_URL
        self.timeout, self.retry_for = timeout, retry_for
        self._token = (os.environ.get("LLM_SANDBOX_TOKEN", "") if token is None else token).strip()
        self._socket = self.url.removeprefix("unix:") if self.url.startswith("unix:") else ""
        self._base = base = urlsplit("http://localhost" if self._socket else self.url)
        if base.scheme not in ("http", "https") or not base.hostname or "@" in base.netloc or base.query:
            raise ValueError(f"address {self.url!r}: write http://HOST:PORT, https://HOST:PORT or unix:PATH")
        if not self._token.isprintable():  # http.client would put the token in its own error.
            raise ValueError("the token holds a control character")
        self._tls = (tls or ssl.create_default_context()) if base.scheme == "https" else None


class AsyncClient(Settings):
    """A Client for asyncio. It holds no connection, so it needs no closing and any event loop may use it."""

    _driver: Driver = AsyncioDriver()

    async def call(self, method: str, target: str, body: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Send JSON to any route, and give the JSON of its reply. The options are those of `open`."""
        async with await self.open(method, target, None if body is None else encode(body), **options) as reply:
            return parse(await reply.read_all())

    async def open(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        busy_for: float = 0,
        wait_for_quota: bool = True,
    ) -> AsyncReply:
        """Send a request, and give its reply unread or raise its refusal. `busy_for` adds to the timeout."""
        give_up = time.monotonic() + self.retry_for
        file = None if isinstance(body, bytes) else body
        start = file.tell() if file is not None and file.seekable() else None
        while True:
            reply = await self._send(method, target, body, headers or {}, self.timeout + busy_for)
            if reply.status < 300 or reply.from_sandbox:
                return reply
            try:
                refusal = api_error(reply.status, await reply.read(MAX_ERROR_BYTES))
            finally:
                await reply.close()
            after = reply.headers.get("Retry-After", "")
            if reply.status not in (429, 503) or not after.isdecimal() or (file is not None and start is None):
                raise refusal
            if isinstance(refusal, QuotaError) and not wait_for_quota:
                raise refusal
            pause = max(float(after), 0.1)
            spare = give_up - time.monotonic() - pause
            if spare < 0:
                raise refusal
            jitter = random.uniform(0, min(spare, pause / 10))  # So that a crowd does not return as one.
            await self._driver.sleep(pause + jitter)
            if file is not None and start is not None:
                file.seek(start)

    async def _send(
        self, method: str, target: str, body: bytes | IO[bytes] | None, headers: Mapping[str, str], timeout: float
    ) -> AsyncReply:
        own = {"Connection": "Upgrade" if "Sec-WebSocket-Key" in headers else "close"}
        if self._token:
            own["Authorization"] = f"Bearer {self._token}"
        target = self._base.path.rstrip("/") + target
        with transport(f"call llm-sandbox at {self.url}"), contextlib.ExitStack() as on_failure:
            request = Request(self._base.netloc, bool(self._tls), method, target, body, {**headers, **own})
            sock = (
                socket.socket(socket.AF_UNIX) if self._socket else await self._driver.dial(request.host, request.port)
            )
            connection = on_failure.enter_context(contextlib.closing(self._driver.connection(sock)))
            if self._socket:
                sock.connect(self._socket)  # It connects or fails at once.
            else:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                await connection.start_tls(self._tls, request.host)
            # The daemon may refuse a body before it has all of it. Its reply then says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLError):
                await request.send_on(connection, self._driver, timeout)
            incoming = Incoming(connection, timeout)
            status, fields = await incoming.head(method)
            on_failure.pop_all()
        return AsyncReply(status, fields, incoming, self._driver)


class Client(Settings):
    """Where a daemon is, and how to talk to it.

    `url` is http://HOST:PORT, https://HOST:PORT or unix:PATH. It and `token` default to LLM_SANDBOX_URL and
    LLM_SANDBOX_TOKEN. `token` is a key or the shared token.
    `timeout` is how many seconds the daemon may stay silent, beyond a command's own time.
    A call that is refused with Retry-After is tried again for up to `retry_for` seconds.
    """

    @property
    def _core(self) -> AsyncClient:
        return BlockingClient(self)

    def call(self, method: str, target: str, body: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Send JSON to any route, and give the JSON of its reply. The options are those of `open`."""
        return finish(AsyncClient.call(self._core, method, target, body, **options))

    def open(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        busy_for: float = 0,
        wait_for_quota: bool = True,
    ) -> Reply:
        """Send a request, and give its reply unread or raise its refusal. `busy_for` adds to the timeout."""
        return Reply(
            finish(
                AsyncClient.open(
                    self._core, method, target, body, headers=headers, busy_for=busy_for, wait_for_quota=wait_for_quota
                )
            )
        )


class BlockingClient(AsyncClient):
    """A Client as the shared code sees it. Calls go through the Client's own methods, which a user may override."""

    _driver = ThreadDriver()

    def __init__(self, client: Client) -> None:
        self._client = client
        self.url, self.timeout, self.retry_for = client.url, client.timeout, client.retry_for
        self._token, self._socket, self._base, self._tls = client._token, client._socket, client._base, client._tls

    async def call(self, *args: Any, **options: Any) -> Any:
        return self._client.call(*args, **options)

    async def open(self, *args: Any, **options: Any) -> AsyncReply:
        return self._client.open(*args, **options)._core


AnyClient = TypeVar("AnyClient", bound=Settings)


def encode(body: Mapping[str, Any]) -> bytes:
    """Give a request as JSON, leaving what is None to the daemon's defaults."""
    return json.dumps({name: value for name, value in body.items() if value is not None}).encode()


def segment(name: str) -> str:
    """Keep a name within one part of a URL's path."""
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not a name")
    return quote(name, safe="")


def query(**values: object) -> str:
    """Give the query of a URL, without what is None. A list repeats its name."""
    given = {name: value for name, value in values.items() if value is not None}
    return ("?" + urlencode(given, doseq=True)).removesuffix("?")
