"""A Python that has imported the slow packages, and forks a spare for each script.

run.py calls serve, which returns only in a spare that has been given a script.
The guest is at descriptor 3, and checks that a script cannot tell the difference.
"""

import _thread
import atexit
import contextlib
import gc
import io
import json
import os
import select
import site
import socket
import sys
import types
import warnings
import weakref

# High, so that a script's first file is descriptor 3 as ever.
GUEST_FD = 1023

# What the script has raised. run.py fills it in.
failures: list[BaseException] = []
_pid = 0
_modules: set[str] = set()


def serve(packages: list[str]) -> str:
    """Import the packages, fork spares, and in one of those give the path of its script."""
    atexit.register(leave)  # The first to register is the last to run.
    for package in packages:
        __import__(package)
    rehearse(None)
    with socket.socket(fileno=3) as guest:
        guest.sendall(json.dumps(describe()).encode())
        # Collections would write to every object, and so copy its page.
        gc.collect()
        gc.freeze()
        spare = fork_spares(guest)
    with spare:
        return await_script(spare)


def describe() -> dict[str, object]:
    """Say what the imports depended on."""
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    folders = {os.path.dirname(file) for file in files if isinstance(file, str)}
    folders.update(sys.path, site.getsitepackages(), [site.getusersitepackages()])
    folders.discard(os.path.dirname(__file__))
    return {"folders": sorted(folders), "modules": dict.fromkeys(top_level(set(sys.modules)), True)}


def top_level(modules: set[str]) -> set[str]:
    """Give the packages that these modules belong to."""
    return {name.partition(".")[0] for name in modules}


def fork_spares(guest: socket.socket) -> socket.socket:
    """Fork for each socket that the guest sends, and return it in the child."""
    while True:
        _, fds, _, _ = socket.recv_fds(guest, 1, 1)
        if not fds:
            os._exit(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # OpenBLAS's threads survive a fork, whatever Python fears.
            # Twice, so that the guest is the spare's parent and learns how it ends.
            between = os.fork()
            if between == 0:
                if os.fork() != 0:
                    os._exit(0)
                return socket.socket(fileno=fds[0])
        os.close(fds[0])
        os.waitpid(between, 0)


def await_script(guest: socket.socket) -> str:
    """Get ready, and take over the files and the folder of a call."""
    global _pid, _modules
    _pid = os.getpid()
    os.setsid()
    guest.sendall(str(_pid).encode())
    reseed()  # Only so that the one below is quick.
    rehearse(guest)
    _modules = set(sys.modules)
    gc.freeze()

    order, fds, _, _ = socket.recv_fds(guest, 1 << 16, 4)  # A context has a fourth.
    if len(fds) < 3:
        os._exit(0)
    reseed()  # Only now: while it waited, a snapshot may have copied it.
    for target, fd in enumerate(fds):
        os.dup2(fd, target)
        os.close(fd)
    os.dup2(guest.fileno(), GUEST_FD, inheritable=False)
    script, workdir, pwd = map(os.fsdecode, order.split(b"\0"))
    os.chdir(workdir)
    os.environ["PWD"] = pwd
    return script


def reseed() -> None:
    """Give the shared generators numbers of their own."""
    for module in {"random", "numpy.random"} & sys.modules.keys():
        sys.modules[module].seed()


REHEARSAL = """
frame = pandas.read_csv(io.StringIO("k,n,x\\na,1,0.5\\nb,2,1.5\\n"))
print(frame["n"].sum(), frame.x.mean(), file=io.StringIO())
print(pandas.DataFrame({"a": [1, 2]}), pandas.Series([1.5]).sum(), file=io.StringIO())
print(frame.groupby("k")["n"].sum(), frame[frame.n > 1], file=io.StringIO())
"""


def rehearse(guest: "socket.socket | None") -> None:
    """Do common work once, since after a fork each first touch of a page is slow.

    It stops as soon as the guest has a script.
    """
    if "pandas" not in sys.modules:
        return
    names = {"io": io, "pandas": sys.modules["pandas"]}
    for step in ["import pandas", *REHEARSAL.splitlines()]:
        if guest and select.select([guest], [], [], 0)[0]:
            return
        exec(step, names)


def leave() -> None:
    """Skip the teardown of the interpreter if nothing can come of it.

    Threads have been joined and all other exit functions have run. Taking
    pandas apart would take longer than most scripts do.
    """
    with contextlib.suppress(Exception):
        code = exit_code()
        if os.getpid() == _pid and code is not None and nothing_to_finalize():
            sys.stdout.flush()
            sys.stderr.flush()
            # The guest answers at once, so let go of ports and locks first.
            os.closerange(3, GUEST_FD)
            os.write(GUEST_FD, bytes([code]))
            os._exit(code)
    gc.unfreeze()  # Or the script's own cycles would never be collected.


def exit_code() -> "int | None":
    """Give the code that the interpreter is about to exit with, if that is plain."""
    if not failures:
        return 0
    failure = failures.pop()
    if isinstance(failure, SystemExit):
        if isinstance(failure.code, int):
            return failure.code & 0xFF if abs(failure.code) < 1 << 31 else None
        return 0 if failure.code is None else 1
    return 1 if isinstance(failure, Exception) and sys.excepthook is sys.__excepthook__ else None


def nothing_to_finalize() -> bool:
    """Tell whether no object that the script has made would act at its end."""
    # Another package may have objects that do so unseen, in C.
    strangers = top_level(set(sys.modules) - _modules) - _modules - sys.stdlib_module_names
    if strangers or _thread._count():
        return False
    made = gc.get_objects()  # Those from before the script are frozen, and not among them.
    acting = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__") or kind is weakref.ref}
    return all(is_spent(thing) for thing in made if type(thing) in acting)


def is_spent(thing: object) -> bool:
    """Tell whether an object's finalizer has nothing left to do."""
    if isinstance(thing, weakref.ref):
        callback = thing.__callback__
        return callback is None or getattr(callback, "__module__", None) != "__main__"
    if isinstance(thing, types.GeneratorType):
        return thing.gi_frame is None
    builtin_file = type(thing).__module__ == "_io" and isinstance(thing, io.IOBase)
    return builtin_file and (isinstance(thing, io.StringIO | io.BytesIO) or thing.closed)  # type: ignore[attr-defined]
