"""A Python that has imported ahead, and forks a spare for each script.

serve returns only in a spare that has been given a script. The guest is at descriptor 3.
"""

import atexit
import contextlib
import gc
import io
import json
import os
import select
import signal
import site
import socket
import sys
import time
import typing

import imports
import launch
import leave
import recorder
import rehearse

# What short scripts import most, and what Python itself needs for -c, -m, a traceback and os.wait4.
STANDARD = """
base64 collections csv datetime fnmatch functools glob itertools linecache math pathlib random re runpy string traceback
resource
"""


def serve(packages: list[str]) -> "launch.Step":
    """Import, fork spares, and in one of those give what it is to run."""
    atexit.register(leave.leave)  # The first to register is the last to run.
    for name in STANDARD.split():
        __import__(name)
    for name in packages:
        with contextlib.suppress(ImportError):  # The image may lack it.
            __import__(name)
    # pandas comes last, since matplotlib's classes void caches that a script would then fill again, all over memory.
    list(rehearse.steps("matplotlib", "json", "pandas"))
    leave.preloaded.update(sys.modules)
    with socket.socket(fileno=3) as guest:
        folders = folders_to_watch()
        recorder.hide(packages)
        # Collections would write to every object, and so copy its page.
        # So would each eviction from these caches.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        gc.freeze()
        guest.sendall(json.dumps(folders).encode() + b"\n")
        spare = fork_spares(guest)
    with spare:
        try:
            return await_script(spare)
        except BaseException:  # A plain Python takes the script, and says in its own words what is wrong.
            os._exit(1)


def folders_to_watch() -> list[str]:
    """Give the folders that the imports depended on."""
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    folders = {os.path.dirname(file) for file in files if isinstance(file, str)}
    folders.update(sys.path, site.getsitepackages(), [site.getusersitepackages()])
    folders.discard(os.path.dirname(__file__))
    return sorted(folders)


def fork_spares(guest: socket.socket) -> socket.socket:
    """Fork for each socket that the guest sends, and return it in the child. Tell the guest how each child ends."""
    exits, on_exit = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(on_exit, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if exits in select.select([guest.fileno(), exits], [], [])[0]:
            os.read(exits, 4096)
            report_exits(guest)
            continue
        _, fds, _, _ = socket.recv_fds(guest, 1, 1)
        if not fds:
            os._exit(0)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            os.close(exits)
            os.close(on_exit)
            return socket.socket(fileno=fds[0])
        os.close(fds[0])


def report_exits(guest: socket.socket) -> None:
    """Send each child's wait status, and only then collect it: if the server dies between, the guest does."""
    with contextlib.suppress(ChildProcessError):
        while end := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            status = end.si_status << 8 if end.si_code == os.CLD_EXITED else end.si_status
            guest.sendall(b"%d %d " % (end.si_pid, status))
            guest.sendall(b"%d\n" % os.wait4(end.si_pid, 0)[2].ru_maxrss)


def await_script(guest: socket.socket) -> "launch.Step":
    """Take over all that a new Python would have inherited. order.go has the other side."""
    leave.pid = os.getpid()
    guest.sendall(b"%d\n" % leave.pid)
    prepare(guest)
    guest.sendall(b"0\n")
    size, fds, _, _ = socket.recv_fds(guest, 4, 5)
    length, text = int.from_bytes(size, "little"), b""
    while len(text) < length:
        text += guest.recv(length - len(text)) or sys.exit()
    mode, executable, *rest = os.fsdecode(text).split("\0")
    client, group, umask, first, words = map(int, rest[:5])
    command, env = rest[5 : 5 + words], rest[5 + words :]

    os.dup2(guest.fileno(), leave.GUEST_FD, inheritable=False)
    guest.close()
    os.fchdir(fds[-1])
    os.close(fds.pop())
    take_files(fds)
    os.umask(umask)
    os.setpgid(0, group)
    take_environment(env)
    vars(sys).update(executable=executable, _base_executable=executable)
    take_parent(client)
    gc.freeze()
    # What the compiler warns of must not be shown twice, if a plain Python has to take over.
    with contextlib.redirect_stderr(io.StringIO()) as warned:
        step = launch.load(mode, command, first)
    # Python explains an error from such a file, but here only if it lies in the working folder.
    if mode == "file" and sys.path[0] != os.getcwd():
        names = {name[:-3] for name in os.listdir(sys.path[0]) if name.endswith(".py")}
        if names & sys.stdlib_module_names:
            raise ImportError("a file has the name of a standard module")
    os.write(leave.GUEST_FD, b"0\n")
    sys.stderr.write(warned.getvalue())
    return step


def prepare(guest: socket.socket) -> None:
    """Do what a script will do, until the guest has one: after a fork, each first touch of a page is slow."""
    for _ in rehearsal():
        if select.select([guest], [], [], 0)[0]:
            break
    imports.take_back()


def rehearsal() -> "typing.Iterator[None]":
    """Take a script's steps, one at a time."""
    yield
    take_files([])
    take_environment([f"{name}={value}" for name, value in os.environ.items()])
    for package in ("json", "pandas"):
        if package in leave.preloaded:
            yield
            __import__(package)
            yield from rehearse.steps(package)
    gc.freeze()
    leave.nothing_to_finalize()


def take_files(fds: list[int]) -> None:
    """Make these the descriptors from 0 on, and open the standard streams on them as Python does."""
    for target, fd in enumerate(fds):  # Each is above its target.
        os.dup2(fd, target)
        os.close(fd)
    stream: typing.Any
    for fd, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)):
        buffered = hasattr(stream.buffer, "raw")
        buffer = open(fd, stream.buffer.mode, buffering=-1 if buffered else 0, closefd=False)  # noqa: SIM115
        typing.cast(typing.Any, getattr(buffer, "raw", buffer)).name = stream.name
        # In place, as modules may have kept the stream.
        stream.__init__(buffer, stream.encoding, stream.errors, "\n", stream.line_buffering, stream.write_through)


def take_environment(pairs: list[str]) -> None:
    """Set the variables. The guest has checked those that Python reads at its start, but for TZ and PYTHONPATH."""
    # Python sets this one itself in the C locale.
    coerced = {name: os.environ[name] for name in ("LC_CTYPE",) if name in os.environ}
    os.environ.clear()
    os.environ.update(pair.split("=", 1) for pair in pairs)  # type: ignore[misc]
    os.environ.update(coerced)
    time.tzset()
    if os.environ.get("PYTHONPATH") and not sys.flags.ignore_environment:
        added = list(dict.fromkeys(os.path.abspath(folder) for folder in os.environ["PYTHONPATH"].split(":")))
        sys.path[:] = added + [folder for folder in sys.path if folder not in added]
        doubts = imports.names_in_doubt()
        if doubts is None or doubts & {*sys.modules, "sitecustomize", "usercustomize"}:
            raise ImportError("Python would have read PYTHONPATH at its start")


def take_parent(client: int) -> None:
    """Have os.getppid give the process that asked for the script, and not the fork server."""
    real = os.getppid

    def getppid() -> int:
        if os.getpid() != leave.pid:
            return real()
        with contextlib.suppress(OSError), open(f"/proc/{client}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
        return 1

    os.getppid = getppid
