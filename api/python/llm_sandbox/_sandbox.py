"""Sessions and their snapshots, each of which makes the other."""

from __future__ import annotations

import abc
import contextlib
import secrets
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, NoReturn, TypeVar
from urllib.parse import quote

from ._blocking import blocking, converted, finish
from ._body import MAX_BYTES
from ._client import AnyClient, AsyncClient, Client, encode, query, segment
from ._driver import OnText
from ._errors import SandboxError, SandboxWarning
from ._fields import busy_seconds, caps, limits, program, setting
from ._files import AsyncFiles, Files
from ._preview import AsyncPreview, Preview
from ._process import AsyncProcess, Process
from ._replies import Context, Info, Response, Result, build, info, moment, parse, result
from ._terminal import AsyncTerminal, Terminal, window
from ._websocket import open_websocket


class SandboxOptions(Generic[AnyClient]):
    """What both forms of a sandbox are made from."""

    def __init__(
        self,
        *,
        image: str | None = None,
        timeout: int | None = None,
        renew_on_use: bool | None = None,
        on_timeout: Literal["delete", "hibernate"] | None = None,
        memory_mb: int | None = None,
        cpus: float | None = None,
        disk_mb: int | None = None,
        profile: Literal["default", "strict", "full"] | None = None,
        default_user: str | None = None,
        shell: str | None = None,
        network: bool = False,
        allow_hosts: list[str] | None = None,
        env: dict[str, str] | None = None,
        labels: dict[str, str] | None = None,
        snapshot: str | None = None,
        datasets: list[str] | None = None,
        services: Sequence[str | Mapping[str, Any]] | None = None,
        client: AnyClient | None = None,
    ) -> None:
        request = {
            "image": image,
            "timeout_seconds": timeout,
            "renew_on_use": renew_on_use,
            "on_timeout": on_timeout,
            "memory_mb": memory_mb,
            "cpus": cpus,
            "disk_mb": disk_mb,
            "profile": profile,
            "default_user": default_user,
            "shell": shell,
            "network": network,
            "allow_hosts": allow_hosts,
            "env": env,
            "labels": labels,
            "snapshot": snapshot,
            "datasets": datasets,
            "services": services,
        }
        self._begin(client, encode(request))

    @abc.abstractmethod
    def _begin(self, client: AnyClient | None, request: bytes) -> None:
        """Take the body of POST /sessions."""


class AsyncSandbox(SandboxOptions[AsyncClient]):
    """A Sandbox for asyncio. `async with` or `await` makes its session, and gives it `id` and `files`."""

    def _begin(self, client: AsyncClient | None, request: bytes) -> None:
        self.client = client or AsyncClient()
        self._request: bytes | None = request
        # With the key, no repeat of this request makes a second session, whether ours or a proxy's.
        self._key = {"Idempotency-Key": secrets.token_hex(16)}

    @classmethod
    def attach(cls, session_id: str, *, client: AsyncClient | None = None) -> AsyncSandbox:
        """Take up a session that exists. Nothing is sent until the first call."""
        sandbox = cls.__new__(cls)
        sandbox.client = client or AsyncClient()
        sandbox._bind(session_id)
        return sandbox

    def _bind(self, session_id: str) -> None:
        self.id, self._request = session_id, None
        self.files = AsyncFiles(self.client, self._route)

    @property
    def _route(self) -> str:
        if self._request is not None:
            raise SandboxError("the session is not made yet: use the AsyncSandbox in `async with`, or await it")
        return route(self.id)

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        if self._request is not None:
            try:
                async with await self.client.open("POST", "/sessions", self._request, headers=self._key) as reply:
                    self._bind(parse(await reply.read_all())["session_id"])
            except SandboxWarning:  # A filter has made it an error, so the caller never gets the session.
                await self.close()
                raise
        return self

    async def __aexit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        with closing_after(failure):
            await self.close()

    async def close(self) -> None:
        """Destroy the session. It is no error if it has gone already."""
        await self.client.call("DELETE", self._route)

    async def info(self) -> Info:
        """Give its state, limits and usage."""
        return info(await self.client.call("GET", self._route))

    async def renew(self, timeout: int) -> Info:
        """Let it live for that many seconds from now."""
        return info(await self.client.call("PATCH", self._route, {"timeout_seconds": timeout}))

    async def grow(self, *, memory_mb: int | None = None, cpus: float | None = None) -> Info:
        """Give it more memory or CPUs. Its processes go on."""
        return info(await self.client.call("PATCH", self._route, {"memory_mb": memory_mb, "cpus": cpus}))

    async def allow_hosts(self, hosts: list[str]) -> Info:
        """Replace its allow-list, and cut the connections that the new one does not allow."""
        return info(await self.client.call("PATCH", self._route, {"allow_hosts": hosts}))

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        context: str | None = None,
        shell: str | None = None,
        timeout: int | None = None,
        user: str | None = None,
        workdir: str | None = None,
        env: dict[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output_bytes: int | None = None,
        truncate: Literal["end", "middle"] = "middle",
        on_output_limit: Literal["truncate", "kill"] | None = None,
        cpu_seconds: float | None = None,
        kill_descendants: bool = False,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """Run a string in the shell, or a list as a program and its arguments. A failure is a result too.

        Strings that name the same `context` share a shell, with its folder, variables and functions.
        """
        request = {**setting(timeout, user, workdir, env, stdin), **caps(max_output_bytes, truncate)}
        request.update(limits(cpu_seconds, on_output_limit, kill_descendants))
        return await self._execute(
            "/exec", {**program(command, shell), "context": context, **request}, on_stdout, on_stderr
        )

    async def run(
        self,
        code: str,
        *,
        context: str | None = None,
        timeout: int | None = None,
        user: str | None = None,
        workdir: str | None = None,
        env: dict[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output_bytes: int | None = None,
        truncate: Literal["end", "middle"] = "middle",
        on_output_limit: Literal["truncate", "kill"] | None = None,
        cpu_seconds: float | None = None,
        kill_descendants: bool = False,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """Run Python. Runs that name the same `context` share their variables, and give `results`."""
        request = {**setting(timeout, user, workdir, env, stdin), **caps(max_output_bytes, truncate)}
        request.update(limits(cpu_seconds, on_output_limit, kill_descendants))
        return await self._execute("/run", {"code": code, "context": context, **request}, on_stdout, on_stderr)

    async def _execute(
        self, route: str, request: dict[str, Any], on_stdout: OnText | None, on_stderr: OnText | None
    ) -> Result:
        target, seconds = self._route + route, busy_seconds(request["timeout_seconds"])
        if not (on_stdout or on_stderr):
            return result(await self.client.call("POST", target, request, busy_for=seconds))
        accept = {"Accept": "application/x-ndjson"}
        async with await self.client.open("POST", target, encode(request), headers=accept, busy_for=seconds) as reply:
            return result((await reply.follow(on_stdout, on_stderr))["result"])

    async def contexts(self) -> list[Context]:
        """Give its Pythons and shells, sorted by name."""
        listing = await self.client.call("GET", f"{self._route}/contexts")
        return [build(Context, each) for each in listing["contexts"]]

    async def interrupt(self, context: str) -> Context:
        """Send Ctrl-C to a context, which keeps its state. If it is still `running`, its code has not stopped."""
        return build(Context, await self.client.call("POST", f"{self._route}/contexts/{segment(context)}/interrupt"))

    async def forget(self, context: str) -> None:
        """End a context, and free its variables."""
        await self.client.call("DELETE", f"{self._route}/contexts/{segment(context)}")

    async def start(
        self,
        command: str | Sequence[str],
        *,
        shell: str | None = None,
        timeout: int | None = None,
        user: str | None = None,
        workdir: str | None = None,
        env: dict[str, str] | None = None,
    ) -> AsyncProcess:
        """Start a command in the background."""
        request = {**program(command, shell), **setting(timeout, user, workdir, env, None)}
        return self.process((await self.client.call("POST", f"{self._route}/processes", request))["process_id"])

    def process(self, process_id: str) -> AsyncProcess:
        """Rejoin a background process."""
        return AsyncProcess(self.client, self._route, process_id)

    async def processes(self) -> list[AsyncProcess]:
        """Give the background processes, oldest first, whether or not they have ended."""
        listing = await self.client.call("GET", f"{self._route}/processes")
        return [self.process(each["process_id"]) for each in listing["processes"]]

    async def terminal(self, cols: int = 80, rows: int = 24, *, user: str | None = None) -> AsyncTerminal:
        """Start the session's shell on a PTY."""
        target = f"{self._route}/terminal{query(**window(cols, rows), user=user)}"
        return AsyncTerminal(await open_websocket(self.client, target))

    async def request(
        self,
        port: int,
        path: str = "/",
        *,
        method: str = "GET",
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> Response:
        """Call a web server in the sandbox. Whatever it answers is a Response; if nothing listens, an APIError."""
        inner = quote(path.removeprefix("/"), safe="/?%&=+:,;@")
        async with await self.client.open(
            method, f"{self._route}/ports/{port:d}/{inner}", body, headers=headers
        ) as reply:
            return Response(reply.status, reply.headers, await reply.read_all(max_bytes))

    async def preview(self, port: int, *, wake: bool = False) -> AsyncPreview:
        """Give a URL at which a browser can open a port. With `wake`, a visit wakes a hibernated session."""
        return self._preview(await self.client.call("POST", f"{self._route}/previews", {"port": port, "wake": wake}))

    async def previews(self) -> list[AsyncPreview]:
        """Give its previews, oldest first."""
        listing = await self.client.call("GET", f"{self._route}/previews")
        return [self._preview(each) for each in listing["previews"]]

    def _preview(self, reply: dict[str, Any]) -> AsyncPreview:
        return build(AsyncPreview, reply, id=reply["preview_id"], _client=self.client, _session=self._route)

    async def snapshot(self, *, name: str | None = None, timeout: int | None = None) -> AsyncSnapshot:
        """Store its files, processes and variables. The session goes on.

        With a key, `name` can stand for the snapshot's id, and it is kept for `timeout` seconds.
        If the daemon ignores the name, the snapshot is deleted and this raises.
        """
        body = None if name is None and timeout is None else encode({"name": name, "timeout_seconds": timeout})
        try:
            # Snapshots are kept for long, so a short wait would not make room for one.
            async with await self.client.open("POST", f"{self._route}/snapshots", body, wait_for_quota=False) as reply:
                snapshot = stored(AsyncSnapshot, parse(await reply.read_all()), self.client)
                if snapshot.name != name:
                    await discard_unnamed(snapshot)
        except SandboxWarning:  # A filter has made it an error, so the caller never gets the id.
            if name is None:
                await snapshot.delete()
            raise
        return snapshot

    async def fork(self, **options: Any) -> AsyncSandbox:
        """Give an independent copy. It has a network only if the options, those of Sandbox, ask for one."""
        async with await self.snapshot() as snapshot:
            return await snapshot.fork(**options)

    async def hibernate(self) -> Info:
        """Move it to disk, which frees its memory. The next call that needs it wakes it."""
        return info(await self.client.call("POST", f"{self._route}/hibernate"))


class Sandbox(SandboxOptions[Client]):
    """A session. It ends with its `with` block, at `close`, or after `timeout` seconds.

    What is left as None takes the daemon's default. `allow_hosts` narrows `network=True`. With
    `on_timeout="hibernate"` it goes to disk at its timeout, and the next call wakes it. Each of `services`
    is a name, or a dict with a `name` and the `headers` to add to its requests.
    """

    def _begin(self, client: Client | None, request: bytes) -> None:
        client = client or Client()
        core = AsyncSandbox.__new__(AsyncSandbox)
        core._begin(client._core, request)
        self._bind(client, finish(core.__aenter__()).id)

    @classmethod
    def attach(cls, session_id: str, *, client: Client | None = None) -> Sandbox:
        """Take up a session that exists. Nothing is sent until the first call."""
        sandbox = cls.__new__(cls)
        sandbox._bind(client or Client(), session_id)
        return sandbox

    def _bind(self, client: Client, session_id: str) -> None:
        self.id, self.client = session_id, client
        self.files = Files(client, route(session_id))

    @property
    def _core(self) -> AsyncSandbox:
        return AsyncSandbox.attach(self.id, client=self.client._core)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        with closing_after(failure):
            self.close()

    def process(self, process_id: str) -> Process:
        """Rejoin a background process."""
        return Process(self.client, route(self.id), process_id)

    def _process(self, core: AsyncProcess) -> Process:
        return self.process(core.id)

    def _processes(self, cores: list[AsyncProcess]) -> list[Process]:
        return [self._process(core) for core in cores]

    def _terminal(self, core: AsyncTerminal) -> Terminal:
        return Terminal(core)

    def _preview(self, core: AsyncPreview) -> Preview:
        return build(Preview, vars(core), _client=self.client)

    def _previews(self, cores: list[AsyncPreview]) -> list[Preview]:
        return [self._preview(core) for core in cores]

    def _snapshot(self, core: AsyncSnapshot) -> Snapshot:
        return build(Snapshot, vars(core), client=self.client)

    def fork(self, **options: Any) -> Sandbox:
        """Give an independent copy. It has a network only if the options, those of Sandbox, ask for one."""
        with self.snapshot() as snapshot:
            return snapshot.fork(**options)

    close = blocking(AsyncSandbox.close)
    info = blocking(AsyncSandbox.info)
    renew = blocking(AsyncSandbox.renew)
    grow = blocking(AsyncSandbox.grow)
    allow_hosts = blocking(AsyncSandbox.allow_hosts)
    exec = blocking(AsyncSandbox.exec)
    run = blocking(AsyncSandbox.run)
    contexts = blocking(AsyncSandbox.contexts)
    interrupt = blocking(AsyncSandbox.interrupt)
    forget = blocking(AsyncSandbox.forget)
    request = blocking(AsyncSandbox.request)
    hibernate = blocking(AsyncSandbox.hibernate)
    start = converted(AsyncSandbox.start, _process)
    processes = converted(AsyncSandbox.processes, _processes)
    terminal = converted(AsyncSandbox.terminal, _terminal)
    preview = converted(AsyncSandbox.preview, _preview)
    previews = converted(AsyncSandbox.previews, _previews)
    snapshot = converted(AsyncSandbox.snapshot, _snapshot)


def route(session_id: str) -> str:
    """Give the path of a session."""
    return f"/sessions/{segment(session_id)}"


def closing_after(failure: BaseException | None) -> contextlib.AbstractContextManager[None]:
    """Hide an error of `close` behind an earlier one, which says more. The session then expires by itself."""
    return contextlib.nullcontext() if failure is None else contextlib.suppress(SandboxError)


@dataclass(frozen=True)
class SnapshotFields(Generic[AnyClient]):
    """What both forms of a snapshot hold."""

    id: str
    size_bytes: int
    expires_at: datetime
    client: AnyClient = field(repr=False, compare=False)
    # A later snapshot may take the name, so == leaves it out.
    name: str | None = field(default=None, compare=False)
    # Only list_snapshots gives these, which are those of its source.
    session_id: str | None = field(default=None, compare=False)
    image: str | None = field(default=None, compare=False)
    labels: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class AsyncSnapshot(SnapshotFields[AsyncClient]):
    """A stored copy of a session. It lasts until the end of its `async with` block, `delete`, or `expires_at`."""

    async def __aenter__(self) -> AsyncSnapshot:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def fork(self, **options: Any) -> AsyncSandbox:
        """Make a session from it. The options are those of Sandbox."""
        return await AsyncSandbox(snapshot=self.id, client=self.client, **options)

    async def delete(self) -> None:
        """Remove it. The sessions made from it go on."""
        await async_delete_snapshot(self.id, client=self.client)


@dataclass(frozen=True)
class Snapshot(SnapshotFields[Client]):
    """A stored copy of a session. It lasts until the end of its `with` block, `delete`, or `expires_at`."""

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def fork(self, **options: Any) -> Sandbox:
        """Make a session from it. The options are those of Sandbox."""
        return Sandbox(snapshot=self.id, client=self.client, **options)

    def delete(self) -> None:
        """Remove it. The sessions made from it go on."""
        delete_snapshot(self.id, client=self.client)


AnySnapshot = TypeVar("AnySnapshot", Snapshot, AsyncSnapshot)


def stored(kind: type[AnySnapshot], reply: dict[str, Any], client: Client | AsyncClient) -> AnySnapshot:
    """Read the description of a snapshot."""
    return build(kind, reply, id=reply["snapshot_id"], expires_at=moment(reply["expires_at"]), client=client)


async def discard_unnamed(snapshot: AsyncSnapshot) -> NoReturn:
    """Delete a snapshot that did not get its name, and raise."""
    problem = "the daemon ignored the snapshot's name, which takes a key and a daemon that has keys"
    try:
        await snapshot.delete()
    except SandboxError as error:
        raise SandboxError(f"{problem}; snapshot {snapshot.id} is left to expire: {error}") from error
    raise SandboxError(problem)


async def async_delete_snapshot(snapshot: str, *, client: AsyncClient | None = None) -> None:
    """Like `delete_snapshot`."""
    await (client or AsyncClient()).call("DELETE", f"/snapshots/{segment(snapshot)}")


def delete_snapshot(snapshot: str, *, client: Client | None = None) -> None:
    """Remove the snapshot with that id or name. It is no error if it has gone already."""
    finish(async_delete_snapshot(snapshot, client=(client or Client())._core))
