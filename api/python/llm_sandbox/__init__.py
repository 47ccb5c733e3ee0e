"""Run untrusted code in llm-sandbox.

with Sandbox() as s:
    print(s.run("print(6 * 7)").stdout)
"""

from ._client import Client
from ._errors import APIError, CommandError, NotAllowedError, QuotaError, SandboxError, SandboxWarning, TransportError
from ._files import Files
from ._lists import list_sessions, list_snapshots
from ._preview import Preview
from ._process import Process
from ._replies import Context, Display, Entry, FileEvent, Info, Output, Response, Result, ScriptError, Usage
from ._sandbox import Sandbox, Snapshot, delete_snapshot, run_once
from ._watch import Watch

__all__ = [
    "APIError",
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
    "TransportError",
    "Usage",
    "Watch",
    "delete_snapshot",
    "list_sessions",
    "list_snapshots",
    "run_once",
]
