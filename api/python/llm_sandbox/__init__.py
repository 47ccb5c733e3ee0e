"""Run untrusted code in llm-sandbox.

with Sandbox() as s:
    print(s.run("print(6 * 7)").stdout)
"""

from ._client import Client
from ._errors import APIError, CommandError, SandboxError, TransportError
from ._files import Files
from ._process import Process
from ._replies import Display, Entry, Info, Output, Response, Result, ScriptError, Usage
from ._sandbox import Sandbox, Snapshot, run_once

__all__ = [
    "APIError",
    "Client",
    "CommandError",
    "Display",
    "Entry",
    "Files",
    "Info",
    "Output",
    "Process",
    "Response",
    "Result",
    "Sandbox",
    "SandboxError",
    "ScriptError",
    "Snapshot",
    "TransportError",
    "Usage",
    "run_once",
]
