"""What mypy --strict must make of the installed client. It reports an ignore that hides no error."""

from collections.abc import AsyncIterator

import llm_sandbox as sb
from typing_extensions import assert_type


def plain(s: sb.Sandbox) -> None:
    assert_type(s.exec("true", timeout=1), sb.Result)
    assert_type(s.files.list(), list[sb.Entry])
    assert_type(s.start("true").wait(), int)
    assert_type(s.previews(), list[sb.Preview])
    assert_type(s.snapshot().client, sb.Client)
    assert_type(next(s.files.watch()), sb.FileEvent)
    with s.fork() as copy, copy.terminal() as terminal:
        assert_type(terminal.read(), bytes)
    s.exec("true", timeout="1")  # type: ignore[arg-type]
    s.files.read("file", unknown=1)  # type: ignore[call-arg]
    sb.Sandbox(client=sb.AsyncClient())  # type: ignore[arg-type]


async def asynchronous() -> None:
    assert_type(await sb.AsyncSandbox(), sb.AsyncSandbox)
    assert_type(sb.async_list_snapshots(), AsyncIterator[sb.AsyncSnapshot])
    async with sb.AsyncSandbox() as s, await s.terminal() as terminal:
        assert_type(await s.exec("cat", on_stdout=terminal.send), sb.Result)
        assert_type(await s.start("true"), sb.AsyncProcess)
        async for piece in terminal:
            assert_type(piece, bytes)
        s.exec("true")  # type: ignore[unused-coroutine]
    sb.AsyncSandbox(client=sb.Client())  # type: ignore[arg-type]
