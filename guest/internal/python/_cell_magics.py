"""The magics that a context does in its own way.

IPython's commands swallow an interrupt, and print through a terminal or a thread that outlives the cell.
Its %%time cannot await, and shows no lines in a traceback.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import time
from typing import Any

import _cell_code
import _cell_imports
from IPython.core.magic import cell_magic, magics_class, no_var_expand
from IPython.core.magics.execution import _format_time
from IPython.core.magics.script import ScriptMagics
from IPython.utils.process import arg_split

_numbers = itertools.count(1)


def evaluate(body: str, variables: dict[str, Any]) -> Any:
    """Run the body of a cell magic, and give its value."""
    return _cell_code.evaluate(body, f"<cell body {next(_numbers)}>", variables)


def show_figures() -> None:
    """Show the open figures, as the end of a cell does."""
    _cell_imports.tell("_cell_matplotlib", "show")


def add_time(shell: Any) -> None:
    """Replace %%time."""

    def timed(_line: str, cell: str) -> Any:
        """Run the cell, and print its CPU time and its wall time."""
        before, began = os.times(), time.perf_counter()
        try:
            return evaluate(cell, shell.user_ns)
        finally:
            after, wall = os.times(), time.perf_counter() - began
            user, system = after.user - before.user, after.system - before.system
            print("CPU times: user {}, sys: {}, total: {}".format(*map(_format_time, (user, system, user + system))))
            print(f"Wall time: {_format_time(wall)}")

    shell.register_magic_function(no_var_expand(timed), "cell", "time")


def in_shell(command: str) -> list[str]:
    """Give the arguments that run a command."""
    return [os.environ.get("SHELL") or shutil.which("bash") or "/bin/sh", "-c", command]


def writes_to(stream: Any, fd: int) -> bool:
    """Flush a stream, and tell whether it is on that descriptor: under %%capture it is not."""
    with contextlib.suppress(Exception):
        stream.flush()
        return bool(stream.fileno() == fd)
    return False


def call(argv: list[str], script: str | None = None, keep: tuple[object, object] = (None, None)) -> Any:
    """Run a program, whose stdout and stderr go to the cell's unless they are to be kept."""
    streams = (sys.stdout, sys.stderr)
    out, err = (None if writes_to(streams[i], i + 1) and not keep[i] else subprocess.PIPE for i in (0, 1))
    done = subprocess.run(argv, input=script, stdout=out, stderr=err, encoding="utf-8", errors="replace")
    for stream, kept, text in zip(streams, keep, (done.stdout, done.stderr)):
        if text and not kept:
            stream.write(text)
    _cell_imports.refresh()  # It may have been pip.
    return done


def output_of(command: str) -> tuple[str, int]:
    """Give all that a command prints, and its exit code."""
    done = subprocess.run(in_shell(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace"), done.returncode


@magics_class
class Scripts(ScriptMagics):
    """%%script, %%bash and their like."""

    @cell_magic("script")
    def shebang(self, line: str, cell: str) -> None:
        """Run the cell as the input of a program."""
        options, argv = self.shebang.parser.parse_known_args(arg_split(line, posix=True))
        if options.bg:
            super().shebang(line, cell)
            return
        done = call(argv, cell, (options.out, options.err))
        for name, text in ((options.out, done.stdout), (options.err, done.stderr)):
            if name:
                self.shell.user_ns[name] = text
        if done.returncode and options.raise_error:
            raise subprocess.CalledProcessError(done.returncode, " ".join(argv))

    shebang.parser = ScriptMagics.shebang.parser
