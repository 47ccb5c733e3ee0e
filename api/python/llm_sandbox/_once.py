"""Runs that need no session."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from ._blocking import finish
from ._client import AsyncClient, Client, query
from ._errors import SandboxError
from ._fields import busy_seconds, in_base64, setting
from ._replies import Result, result

SNAPSHOT_ID = re.compile(r"[0-9a-f]{32,36}")


async def async_run_once(
    code: str | None = None,
    *,
    files: Mapping[str, str | bytes] | None = None,
    outputs: list[str] | None = None,
    timeout: int | None = None,
    env: dict[str, str] | None = None,
    stdin: str | bytes | None = None,
    client: AsyncClient | None = None,
    **fields: Any,
) -> Result:
    """Like `run_once`."""
    uploads = [{"path": path, "content": in_base64(data), "encoding": "base64"} for path, data in (files or {}).items()]
    request = {"code": code, "files": uploads, "outputs": outputs, **setting(timeout, None, None, env, stdin), **fields}
    # A fleet's proxy does not look into the body. Only an id says which host has a snapshot.
    snapshot = str(fields.get("snapshot"))
    target = "/run" + query(near=snapshot if SNAPSHOT_ID.fullmatch(snapshot) else None)
    reply = await (client or AsyncClient()).call("POST", target, request, busy_for=busy_seconds(timeout))
    return result(reply, {file["path"]: content_of(file) for file in reply["files"]})


def run_once(
    code: str | None = None,
    *,
    files: Mapping[str, str | bytes] | None = None,
    outputs: list[str] | None = None,
    timeout: int | None = None,
    env: dict[str, str] | None = None,
    stdin: str | bytes | None = None,
    client: Client | None = None,
    **fields: Any,
) -> Result:
    """Run Python, or a command, in a strict sandbox of its own, which is then destroyed.

    `files` are written first, and those of `outputs` that exist afterwards are the result's `files`.
    `fields` are further ones of POST /run, such as `memory_mb`, `cpu_seconds`, or `command` in place of `code`.
    """
    core = (client or Client())._core
    return finish(
        async_run_once(code, files=files, outputs=outputs, timeout=timeout, env=env, stdin=stdin, client=core, **fields)
    )


def content_of(file: dict[str, Any]) -> bytes:
    """Give the bytes of a file that came in JSON, unless some are missing."""
    if file["truncated"]:
        raise SandboxError(f"output {file['path']!r} has {file['size']} bytes, too many for run_once: use a Sandbox")
    content: str = file["content"]
    return base64.b64decode(content) if file["encoding"] == "base64" else content.encode()
