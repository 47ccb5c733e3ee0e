"""Run untrusted code in llm-sandbox.

with Sandbox() as s:
    print(s.run("print(6 * 7)").stdout)
"""

from ._client import Client
from ._errors import APIError, CommandError, SandboxError, SandboxWarning, TransportError
from ._files import Files
from ._preview import Preview
from ._process import Process
from ._replies import Context, Display, Entry, FileEvent, Info, Output, Response, Result, ScriptError, Usage
from ._sandbox import Sandbox, Snapshot, run_once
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
    "Output",
    "Preview",
    "Process",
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
    "run_once",
]
