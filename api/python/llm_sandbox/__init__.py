"""Run untrusted code in llm-sandbox.

with Sandbox() as s:
    print(s.run("print(6 * 7)").stdout)

async with AsyncSandbox() as s:
    print((await s.run("print(6 * 7)")).stdout)
"""

from ._client import AsyncClient, Client
from ._errors import APIError, CommandError, NotAllowedError, QuotaError, SandboxError, SandboxWarning, TransportError
from ._files import AsyncFiles, Files
from ._lists import async_list_sessions, async_list_snapshots, list_sessions, list_snapshots
from ._once import async_run_once, run_once
from ._preview import AsyncPreview, Preview
from ._process import AsyncProcess, Process
from ._replies import Context, Display, Entry, FileEvent, Info, Output, Response, Result, ScriptError, Usage
from ._sandbox import AsyncSandbox, AsyncSnapshot, Sandbox, Snapshot, async_delete_snapshot, delete_snapshot
from ._terminal import AsyncTerminal, Terminal
from ._watch import AsyncWatch, Watch

__all__ = [
    "APIError",
    "AsyncClient",
    "AsyncFiles",
    "AsyncPreview",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSnapshot",
    "AsyncTerminal",
    "AsyncWatch",
    "Client",
    "CommandError",
    "Context",
    "Display",
    "Entry",
    "FileEvent",
    "Files",
    "Info",
    "NotAllowedError",
    "Output",
    "Preview",
    "Process",
    "QuotaError",
    "Response",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxWarning",
    "ScriptError",
    "Snapshot",
    "Terminal",
    "TransportError",
    "Usage",
    "Watch",
    "async_delete_snapshot",
    "async_list_sessions",
    "async_list_snapshots",
    "async_run_once",
    "delete_snapshot",
    "list_sessions",
    "list_snapshots",
    "run_once",
]
