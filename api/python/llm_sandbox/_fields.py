"""The fields that requests to run something have in common."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

# The daemon's default. It is not sent, since a lower ceiling would draw a warning.
CALL_SECONDS = 60


def in_base64(data: str | bytes) -> str:
    """Fit text or bytes into JSON."""
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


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


def limits(cpu_seconds: float | None, on_output_limit: str | None, kill_descendants: bool) -> dict[str, Any]:
    """Give the fields that end it early. Those that are not set stay out, since an older daemon would warn of them."""
    fields = {"cpu_seconds": cpu_seconds, "on_output_limit": on_output_limit, "kill_descendants": kill_descendants}
    return {name: value for name, value in fields.items() if value is not None and value is not False}
