"""Sessions, their snapshots, and runs that need no session."""

from __future__ import annotations

import base64
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NoReturn
from urllib.parse import quote

from ._client import MAX_BYTES, Client, OnText, encode, parse, query, segment
from ._errors import SandboxError, SandboxWarning
from ._files import Files
from ._preview import Preview
from ._process import Process, in_base64
from ._replies import Context, Info, Response, Result, build, info, moment, result

# The daemon's default. It is not sent, since a lower ceiling would draw a warning.
CALL_SECONDS = 60
SNAPSHOT_ID = re.compile(r"[0-9a-f]{32,36}")


class Sandbox:
    """A session. It ends with its `with` block, at `close`, or after `timeout` seconds.

    What is left as None takes the daemon's default. `allow_hosts` narrows `network=True`. With
    `on_timeout="hibernate"` it goes to disk at its timeout, and the next call wakes it. Each of `services`
    is a name, or a dict with a `name` and the `headers` to add to its requests.
    """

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
        client: Client | None = None,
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
        client = client or Client()
        # With the key, no repeat of this request makes a second session, whether ours or a proxy's.
        key = {"Idempotency-Key": secrets.token_hex(16)}
        try:
            with client.open("POST", "/sessions", encode(request), headers=key) as reply:
                self._bind(client, parse(reply.read_all())["session_id"])
        except SandboxWarning:  # A filter has made it an error, so the caller never gets the session.
            self.close()
            raise

    @classmethod
    def attach(cls, session_id: str, *, client: Client | None = None) -> Sandbox:
        """Take up a session that exists. Nothing is sent until the first call."""
        sandbox = cls.__new__(cls)
        sandbox._bind(client or Client(), session_id)
        return sandbox

    def _bind(self, client: Client, session_id: str) -> None:
        self.id, self.client = session_id, client
        self._route = f"/sessions/{segment(session_id)}"
        self.files = Files(client, self._route)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        try:
            self.close()
        except SandboxError:
            if failure is None:  # Otherwise the first error says more, and the session expires by itself.
                raise

    def close(self) -> None:
        """Destroy the session. It is no error if it has gone already."""
        self.client.call("DELETE", self._route)

    def info(self) -> Info:
        """Give its state, limits and usage."""
        return info(self.client.call("GET", self._route))

    def renew(self, timeout: int) -> Info:
        """Let it live for that many seconds from now."""
        return info(self.client.call("PATCH", self._route, {"timeout_seconds": timeout}))

    def grow(self, *, memory_mb: int | None = None, cpus: float | None = None) -> Info:
        """Give it more memory or CPUs. Its processes go on."""
        return info(self.client.call("PATCH", self._route, {"memory_mb": memory_mb, "cpus": cpus}))

    def allow_hosts(self, hosts: list[str]) -> Info:
        """Replace its allow-list, and cut the connections that the new one does not allow."""
        return info(self.client.call("PATCH", self._route, {"allow_hosts": hosts}))

    def exec(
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
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """Run a string in the shell, or a list as a program and its arguments. A failure is a result too.

        Strings that name the same `context` share a shell, with its folder, variables and functions.
        """
        request = {**setting(timeout, user, workdir, env, stdin), **caps(max_output_bytes, truncate)}
        return self._execute("/exec", {**program(command, shell), "context": context, **request}, on_stdout, on_stderr)

    def run(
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
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """Run Python. Runs that name the same `context` share their variables, and give `results`."""
        request = {**setting(timeout, user, workdir, env, stdin), **caps(max_output_bytes, truncate)}
        return self._execute("/run", {"code": code, "context": context, **request}, on_stdout, on_stderr)

    def _execute(
        self, route: str, request: dict[str, Any], on_stdout: OnText | None, on_stderr: OnText | None
    ) -> Result:
        target, seconds = self._route + route, busy_seconds(request["timeout_seconds"])
        if not (on_stdout or on_stderr):
            return result(self.client.call("POST", target, request, busy_for=seconds))
        accept = {"Accept": "application/x-ndjson"}
        with self.client.open("POST", target, encode(request), headers=accept, busy_for=seconds) as reply:
            return result(reply.follow(on_stdout, on_stderr)["result"])

    def contexts(self) -> list[Context]:
        """Give its Pythons and shells, sorted by name."""
        return [build(Context, each) for each in self.client.call("GET", f"{self._route}/contexts")["contexts"]]

    def interrupt(self, context: str) -> Context:
        """Send Ctrl-C to a context, which keeps its state. If it is still `running`, its code has not stopped."""
        return build(Context, self.client.call("POST", f"{self._route}/contexts/{segment(context)}/interrupt"))

    def forget(self, context: str) -> None:
        """End a context, and free its variables."""
        self.client.call("DELETE", f"{self._route}/contexts/{segment(context)}")

    def start(
        self,
        command: str | Sequence[str],
        *,
        shell: str | None = None,
        timeout: int | None = None,
        user: str | None = None,
        workdir: str | None = None,
        env: dict[str, str] | None = None,
    ) -> Process:
        """Start a command in the background."""
        request = {**program(command, shell), **setting(timeout, user, workdir, env, None)}
        return self.process(self.client.call("POST", f"{self._route}/processes", request)["process_id"])

    def process(self, process_id: str) -> Process:
        """Rejoin a background process."""
        return Process(self.client, self._route, process_id)

    def processes(self) -> list[Process]:
        """Give the background processes, oldest first, whether or not they have ended."""
        listing = self.client.call("GET", f"{self._route}/processes")
        return [self.process(each["process_id"]) for each in listing["processes"]]

    def request(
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
        with self.client.open(method, f"{self._route}/ports/{port:d}/{inner}", body, headers=headers) as reply:
            return Response(reply.status, reply.headers, reply.read_all(max_bytes))

    def preview(self, port: int, *, wake: bool = False) -> Preview:
        """Give a URL at which a browser can open a port. With `wake`, a visit wakes a hibernated session."""
        return self._preview(self.client.call("POST", f"{self._route}/previews", {"port": port, "wake": wake}))

    def previews(self) -> list[Preview]:
        """Give its previews, oldest first."""
        return [self._preview(each) for each in self.client.call("GET", f"{self._route}/previews")["previews"]]

    def _preview(self, reply: dict[str, Any]) -> Preview:
        return build(Preview, reply, id=reply["preview_id"], _client=self.client, _session=self._route)

    def snapshot(self, *, name: str | None = None, timeout: int | None = None) -> Snapshot:
        """Store its files, processes and variables. The session goes on.

        With a key, `name` can stand for the snapshot's id, and it is kept for `timeout` seconds.
        If the daemon ignores the name, the snapshot is deleted and this raises.
        """
        body = None if name is None and timeout is None else encode({"name": name, "timeout_seconds": timeout})
        try:
            # Snapshots are kept for long, so a short wait would not make room for one.
            with self.client.open("POST", f"{self._route}/snapshots", body, wait_for_quota=False) as reply:
                snapshot = stored(parse(reply.read_all()), self.client)
                if snapshot.name != name:
                    discard_unnamed(snapshot)
        except SandboxWarning:  # A filter has made it an error, so the caller never gets the id.
            if name is None:
                snapshot.delete()
            raise
        return snapshot

    def fork(self, **options: Any) -> Sandbox:
        """Give an independent copy. It has a network only if the options, those of Sandbox, ask for one."""
        with self.snapshot() as snapshot:
            return snapshot.fork(**options)

    def hibernate(self) -> Info:
        """Move it to disk, which frees its memory. The next call that needs it wakes it."""
        return info(self.client.call("POST", f"{self._route}/hibernate"))


@dataclass(frozen=True)
class Snapshot:
    """A stored copy of a session. It lasts until the end of its `with` block, `delete`, or `expires_at`."""

    id: str
    size_bytes: int
    expires_at: datetime
    client: Client = field(repr=False, compare=False)
    # A later snapshot may take the name, so == leaves it out.
    name: str | None = field(default=None, compare=False)
    # Only list_snapshots gives these, which are those of its source.
    session_id: str | None = field(default=None, compare=False)
    image: str | None = field(default=None, compare=False)
    labels: dict[str, str] = field(default_factory=dict, compare=False)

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


def stored(reply: dict[str, Any], client: Client) -> Snapshot:
    """Read the description of a snapshot."""
    return build(Snapshot, reply, id=reply["snapshot_id"], expires_at=moment(reply["expires_at"]), client=client)


def discard_unnamed(snapshot: Snapshot) -> NoReturn:
    """Delete a snapshot that did not get its name, and raise."""
    problem = "the daemon ignored the snapshot's name, which takes a key and a daemon that has keys"
    try:
        snapshot.delete()
    except SandboxError as error:
        raise SandboxError(f"{problem}; snapshot {snapshot.id} is left to expire: {error}") from error
    raise SandboxError(problem)


def delete_snapshot(snapshot: str, *, client: Client | None = None) -> None:
    """Remove the snapshot with that id or name. It is no error if it has gone already."""
    (client or Client()).call("DELETE", f"/snapshots/{segment(snapshot)}")


def run_once(
    code: str,
    *,
    files: Mapping[str, str | bytes] | None = None,
    outputs: list[str] | None = None,
    timeout: int | None = None,
    env: dict[str, str] | None = None,
    stdin: str | bytes | None = None,
    client: Client | None = None,
    **fields: Any,
) -> Result:
    """Run Python in a strict sandbox of its own, which is then destroyed.

    `files` are written first, and those of `outputs` that exist afterwards are the result's `files`.
    `fields` are further ones of POST /run, such as `memory_mb` or `snapshot`.
    """
    uploads = [{"path": path, "content": in_base64(data), "encoding": "base64"} for path, data in (files or {}).items()]
    request = {"code": code, "files": uploads, "outputs": outputs, **setting(timeout, None, None, env, stdin), **fields}
    # A fleet's proxy does not look into the body. Only an id says which host has a snapshot.
    snapshot = str(fields.get("snapshot"))
    target = "/run" + query(near=snapshot if SNAPSHOT_ID.fullmatch(snapshot) else None)
    reply = (client or Client()).call("POST", target, request, busy_for=busy_seconds(timeout))
    return result(reply, {file["path"]: content_of(file) for file in reply["files"]})


def content_of(file: dict[str, Any]) -> bytes:
    """Give the bytes of a file that came in JSON, unless some are missing."""
    if file["truncated"]:
        raise SandboxError(f"output {file['path']!r} has {file['size']} bytes, too many for run_once: use a Sandbox")
    content: str = file["content"]
    return base64.b64decode(content) if file["encoding"] == "base64" else content.encode()


def program(command: str | Sequence[str], shell: str | None) -> dict[str, Any]:
    """Give the fields that say what to run."""
    return {"command": command, "shell": shell} if isinstance(command, str) else {"argv": list(command), "shell": shell}


def setting(
    timeout: int | None, user: str | None, workdir: str | None, env: dict[str, str] | None, stdin: str | bytes | None
) -> dict[str, Any]:
    """Give the fields that say how to run it."""
    given = {} if stdin is None else {"stdin": in_base64(stdin), "stdin_encoding": "base64"}
    return {"timeout_seconds": timeout, "user": user, "workdir": workdir, "env": env, **given}


def busy_seconds(timeout: int | None) -> int:
    """Give how long the daemon may take over a call's code."""
    return CALL_SECONDS if timeout is None else max(timeout, 0)


def caps(max_output_bytes: int | None, truncate: str) -> dict[str, Any]:
    """Give the fields that say how much of its output to keep."""
    return {"max_output_bytes": max_output_bytes, "truncate": truncate}
