"""The end of a warm script: skip the teardown of the interpreter if nothing can come of it."""

import _thread
import contextlib
import gc
import io
import os
import signal
import sys
import types
import weakref
from time import sleep

import launch

# High, so that a script's first file is descriptor 3 as ever.
GUEST_FD = 1023
ALL_SIGNALS = signal.valid_signals()

# The spare's pid, and the modules that it had or could hand over before its script.
pid = 0
preloaded: set[str] = set()


def leave() -> None:
    """Report the exit code and skip the teardown, if that loses nothing.

    Threads have been joined and all other exit functions have run. Taking
    pandas apart would take longer than most scripts do.
    """
    with contextlib.suppress(Exception):
        if os.getpid() == pid and launch.exit_code is not None and nothing_to_finalize():
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                if stream:
                    stream.flush()
            # The guest answers at once, so let go of pipes, ports and locks first.
            os.closerange(0, GUEST_FD)
            os.closerange(GUEST_FD + 1, os.sysconf("SC_OPEN_MAX"))
            # Only a real exit tells the guest how much memory the script's children took.
            if any(os.times()[2:4]):
                os._exit(launch.exit_code)
            with contextlib.suppress(OSError):
                os.write(GUEST_FD, b"%d\n" % launch.exit_code)
                # Freeing this memory would slow the answer down, so give the guest time to send that and kill.
                signal.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS)
                sleep(1)
            os._exit(launch.exit_code)
    gc.unfreeze()  # Or the script's own cycles would never be collected.


def nothing_to_finalize() -> bool:
    """Tell whether no object that the script has made would act at its end."""
    if _thread._count() or any(map(is_foreign, sys.modules.keys() - preloaded)):
        return False
    made = gc.get_objects()  # Those from before the script are frozen, and not among them.
    kinds = set(map(type, made))
    if any(kind.__module__ in ("ctypes", "mmap") for kind in kinds):  # A mapping keeps its file's lock.
        return False
    acting = {kind for kind in kinds if hasattr(kind, "__del__") or kind is weakref.ref}
    return all(is_spent(thing) for thing in made if type(thing) in acting)


def is_foreign(name: str) -> bool:
    """Tell whether a module is another package's C code, whose objects may act unseen."""
    package = name.partition(".")[0]
    if package in preloaded or package in sys.stdlib_module_names:
        return False
    return not str(getattr(sys.modules[name], "__file__", None) or ".py").endswith(".py")


def is_spent(thing: object) -> bool:
    """Tell whether an object's finalizer has nothing left to do."""
    if isinstance(thing, weakref.ref):
        module = getattr(thing.__callback__, "__module__", None)
        return module is None or (module != "__main__" and module in preloaded)
    if isinstance(thing, types.GeneratorType):
        return thing.gi_frame is None
    builtin_file = type(thing).__module__ == "_io" and isinstance(thing, io.IOBase)
    return builtin_file and (isinstance(thing, io.StringIO | io.BytesIO) or thing.closed or not thing.writable())  # type: ignore[attr-defined]
