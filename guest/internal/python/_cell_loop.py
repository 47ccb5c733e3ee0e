"""A Python that runs one cell after another in the same variables.

The guest is at descriptor 3. For each cell it sends the three standard files, a line of JSON and the source,
and gets an empty line when SIGINT would stop the cell, and a line of JSON at its end.

What is imported here, every context pays for. The other _cell modules are loaded when a cell needs them.
"""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import io
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from json import dumps, loads  # By name, as a cell may replace them.
from typing import Any

import _cell_code
import _cell_display
import _cell_imports
import _cell_report
from _cell_imports import tell


class Input(io.BufferedReader):
    """The buffer of stdin, which outlives each wrapper that a cell puts round it."""

    def close(self) -> None:
        """Stay open."""


class Descriptor(io.FileIO):
    """The same for stdout and stderr."""

    def close(self) -> None:
        """Stay open."""


class Output(io.TextIOWrapper):
    """A standard stream that drops what an earlier cell's thread prints."""

    def write(self, text: str) -> int:
        """Write, unless the thread is late."""
        return len(text) if _cell_report.current.is_late() else super().write(text)


@contextlib.contextmanager
def environment(pairs: list[str]) -> Iterator[None]:
    """Set variables for one cell."""
    values = dict(pair.split("=", 1) for pair in pairs)
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    if "TZ" in values:
        time.tzset()
    yield
    for name in values.keys() - before:
        os.environ.pop(name, None)
    os.environ.update(before)
    if "TZ" in values:
        time.tzset()


def change_environment(changes: list[str]) -> None:
    """Set each NAME=value for good, and remove each NAME."""
    for name, assigned, value in (change.partition("=") for change in changes):
        if assigned:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)


def run(guest: socket.socket, order: dict[str, Any], number: int, variables: dict[str, Any]) -> None:
    """Run a cell, and display its value."""
    guest.sendall(b"\n")
    if "workdir" in order:
        os.chdir(order["workdir"])
    if number > 1:
        _cell_imports.refresh()
    source = order["source"].decode("utf-8-sig")
    tell("_cell_ipython", "before_cell", source)
    _cell_code.run(source, f"<cell {number}>", variables)


def reseed() -> None:
    """Give the shared generators of a copy numbers of their own."""
    for module in ("random", "numpy.random"):
        with contextlib.suppress(Exception):
            sys.modules[module].seed()


def interruptibly(work: Callable[..., object], *args: object) -> None:
    """Call work. Outside of this SIGINT does nothing, and no alarm goes off."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        work(*args)
    finally:
        signal.signal(signal.SIGINT, lambda *_: None)
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)


def attempt(work: Callable[..., object], *args: object) -> None:
    """Do some of a cell's work, and note how it fails."""
    report = _cell_report.current
    try:
        interruptibly(work, *args)
    except SystemExit as leaving:
        if isinstance(leaving.code, int) or leaving.code is None:
            report.exit_code = (leaving.code or 0) & 0xFF
        else:
            report.fail(leaving)
    except BaseException as error:
        if report.error is None:
            report.fail(error)


def finish() -> None:
    """Do what follows a cell, even one that has failed."""
    tell("_cell_ipython", "after_cell")
    try:
        tell("_cell_matplotlib", "show")
    finally:
        _cell_report.current.shrink()


def flush() -> None:
    """Write out what the standard streams hold."""
    for name in ("stdout", "stderr"):
        with contextlib.suppress(Exception):
            getattr(sys, name).flush()


def take_files(fds: list[int]) -> None:
    """Make these the standard files."""
    flush()
    for target, fd in enumerate(fds):
        os.dup2(fd, target)


def open_streams() -> None:
    """Give a cell streams in place of any that an earlier one closed, detached or removed."""
    sys.stdin = io.TextIOWrapper(Input(io.FileIO(0, closefd=False)), "utf-8")
    for fd, name in ((1, "stdout"), (2, "stderr")):
        with contextlib.suppress(Exception):
            stream = getattr(sys, name)
            if stream not in (None, getattr(sys, f"__{name}__")) and not getattr(stream, "closed", False):
                continue
        setattr(sys, name, Output(Descriptor(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True))


def await_cell(guest: socket.socket) -> dict[str, Any]:
    """Take over the files of the next cell, and give its order."""
    ready = select.poll()
    ready.register(guest, select.POLLIN)
    if "_cell_asyncio" in sys.modules:
        with contextlib.suppress(BaseException):  # A task that blocks is interrupted at the next cell's deadline.
            interruptibly(tell, "_cell_asyncio", "run_until_readable", guest.fileno())
    while True:
        with contextlib.suppress(BaseException):  # From a signal handler that a cell has left.
            ready.poll()
            break
    try:
        with guest.dup(), guest.dup(), guest.dup():
            pass
    except OSError:  # The descriptors are used up, so the new files need the places of the old.
        os.closerange(0, 3)
    _, fds, _, _ = socket.recv_fds(guest, 1, 3)
    if not fds:
        sys.exit()
    take_files(fds)
    for fd in set(fds) - {0, 1, 2}:
        os.close(fd)
    with guest.makefile("rb") as lines:
        order = loads(lines.readline())
        return {**order, "source": lines.read(order["size"])}


def serve() -> None:
    """Run cells until the guest hangs up."""
    # High, where a cell that closes descriptors is unlikely to reach.
    with socket.socket(fileno=3) as low, open(os.devnull, "r+b") as devnull:
        guest = socket.socket(fileno=fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, 1000))
        null = fcntl.fcntl(devnull, fcntl.F_DUPFD_CLOEXEC, 1000)
    signal.signal(signal.SIGINT, lambda *_: None)
    _cell_imports.install()
    vars(builtins)["display"] = _cell_display.display
    main = sys.modules["__main__"] = _cell_code.main
    sys.argv[:] = [""]
    pid = os.getpid()

    for number in range(1, sys.maxsize):
        order = await_cell(guest)
        report = _cell_report.begin(order["room"], order["rich"])
        open_streams()
        if order["reseed"]:
            reseed()
        change_environment(order["lasting_env"] or [])
        with environment(order["env"] or []):
            attempt(run, guest, order, number, vars(main))
            attempt(finish)
        flush()
        if os.getpid() != pid:  # The cell has forked.
            os._exit(report.exit_code)
        answer = report.close()
        take_files([null] * 3)
        guest.sendall(dumps(answer).encode() + b"\n")
