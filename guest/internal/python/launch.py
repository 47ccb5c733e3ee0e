"""Run a script in an interpreter that has started already, as its command line would have."""

import os
import sys
from _frozen_importlib import BuiltinImporter
from _frozen_importlib_external import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # A function and its arguments, so that it needs no frame of the guest's.
    Step = tuple[Callable[..., object], tuple[object, ...]]

# With other versions, a script has one frame of the guest's below its own.
CAN_UNLIST = (3, 12) <= sys.version_info < (3, 14)
monitoring: "Any" = getattr(sys, "monitoring", None)
TOOL = 4

_excepthook = sys.excepthook
# Nothing else here may refer to the script's globals, or their finalizers would run too late.
_steps: "list[Step]" = []
# What the process is about to exit with, once the script has ended.
exit_code: "int | None" = None


def load(mode: str, command: "list[str]", first: int) -> "Step":
    """Make the interpreter look as if it had been started with command, and give what it would run.

    mode is -c, -m, - or file, or else run: a file that is kept elsewhere, but counts as
    lying in the working folder. command[first] is the code, the module or the path.
    """
    target, *args = command[first:] or [""]
    first_main = vars(sys.modules["__main__"])
    sys.modules["__main__"] = type(sys)("__main__")
    main = vars(sys.modules["__main__"])
    main.update({name: first_main[name] for name in ("__annotations__", "__builtins__") if name in first_main})
    main["__loader__"] = BuiltinImporter
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = command
    sys.argv[:] = [mode if mode in ("-c", "-m") else target, *args]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, first_folder(mode, target))
    if mode == "-m":
        return __import__("runpy")._run_module_as_main, (target,)
    if mode == "-c":
        return exec, (compile_command(target + "\n"), main)
    path = "<stdin>" if mode == "-" else os.path.join(os.getcwd(), target)
    main.update(__file__=path, __cached__=None)
    if mode != "-":
        main["__loader__"] = SourceFileLoader("__main__", path)
    if mode != "file":
        return run_source, (path,)
    if not os.path.isfile(path):  # What is read from a pipe would be lost to a plain Python.
        raise OSError("not a regular file")
    with open(path, "rb") as file:
        source = file.read()
    if not any(line.startswith(b"#") and b"coding" in line for line in source.split(b"\n", 2)[:2]):
        source.decode()  # Python is stricter with a file than compile is with its bytes.
    sys.path_importer_cache[path] = None
    return exec, (compile(source, path, "exec"), main)


def first_folder(mode: str, target: str) -> str:
    """Give the folder that comes first on sys.path."""
    if mode == "file":
        return os.path.dirname(os.path.realpath(target))
    return "" if mode in ("-c", "-") else os.getcwd()


def compile_command(source: str) -> object:
    """Compile the code of -c. Since Python 3.13, tracebacks show its lines."""
    code = compile(source, "<string>", "exec")
    if sys.version_info >= (3, 13):
        linecache = __import__("linecache")
        linecache._register_code(code if hasattr(linecache, "_interactive_cache") else "<string>", source, "<string>")
    return code


def unlisted(function: "Callable[..., None]") -> "Callable[..., None]":
    """Keep a function out of tracebacks and stacks.

    Python lists no frame before its RESUME instruction, so this replaces that by a NOP.
    """
    if CAN_UNLIST:
        sample, code = compile("pass\npass", "", "exec").co_code, function.__code__
        function.__code__ = code.replace(co_code=code.co_code.replace(sample[:2], sample[2:4], 1))
    return function


def run_source(path: str) -> "Step":
    """Give the step for a file or the standard input, whose syntax errors are the script's own."""
    with open(0 if path == "<stdin>" else path, "rb", closefd=path != "<stdin>") as file:
        return exec, (compile(file.read(), path, "exec"), vars(sys.modules["__main__"]))


def schedule(step: "Step") -> None:
    """Run step in place of the traceback of run.py's last line.

    The interpreter calls that hook with no frame below it. And if the hook returns after a
    KeyboardInterrupt, it ends by SIGINT, as it must when a script is interrupted.
    """
    _steps.append(step)
    sys.excepthook = begin if CAN_UNLIST else run


@unlisted
def begin(*_: object) -> None:
    """Call run as a callback of sys.monitoring, where no tracer is told of it: one would fail at an unlisted frame."""
    monitoring.use_tool_id(TOOL, "launch")
    monitoring.register_callback(TOOL, monitoring.events.RAISE, run)
    monitoring.set_events(TOOL, monitoring.events.RAISE)
    try:  # noqa: SIM105 - contextlib would be a module that the script has not imported.
        raise LookupError
    except LookupError:
        pass


@unlisted
def run(*_: object) -> None:
    """Run the script, and end as Python does."""
    if CAN_UNLIST:
        monitoring.set_events(TOOL, 0)
        monitoring.register_callback(TOOL, monitoring.events.RAISE, None)
        monitoring.free_tool_id(TOOL)
    sys.excepthook = _excepthook
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    deepen(2 if CAN_UNLIST else 1)
    try:
        if _steps[0][0] is run_source:
            _steps[0] = run_source(*_steps[0][1])  # type: ignore[arg-type]
        sys.call_tracing(*_steps.pop())
        failure: BaseException = SystemExit()
    except BaseException as error:
        failure = error
    sys.settrace(None)
    sys.setprofile(None)
    end(failure)


def deepen(frames: int) -> None:
    """Keep the guest's frames from counting against the recursion limit."""
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit
    set_limit(get_limit() + frames)

    def getrecursionlimit() -> int:
        return get_limit() - frames

    def setrecursionlimit(limit: int) -> None:
        set_limit(limit + frames if isinstance(limit, int) and 0 < limit < 1 << 30 else limit)

    vars(sys).update(getrecursionlimit=getrecursionlimit, setrecursionlimit=setrecursionlimit)


def end(failure: BaseException) -> None:
    """Report how the script has ended, and have the interpreter exit."""
    global exit_code
    for name in ("stderr", "stdout"):
        try:  # noqa: SIM105
            getattr(sys, name).flush()
        except Exception:
            pass
    if not isinstance(failure, SystemExit):
        failure = report(failure)
    if isinstance(failure, SystemExit):
        code = 0 if failure.code is None else failure.code
        exit_code = (code & 0xFF if abs(code) < 1 << 31 else None) if isinstance(code, int) else 1
        raise failure
    try:  # noqa: SIM105
        exec("raise KeyboardInterrupt", {})  # Older Pythons forget the first at any other exec of text.
    except KeyboardInterrupt:
        pass


def report(failure: BaseException) -> BaseException:
    """Show an exception that nothing has caught, and give what ends the process."""
    trace = failure.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    details = (type(failure), failure.with_traceback(trace), trace)
    vars(sys).update(zip(("last_type", "last_value", "last_traceback"), details))
    if sys.version_info >= (3, 12):
        sys.last_exc = failure
    try:
        sys.excepthook(*details)
    except SystemExit as leaving:
        return leaving
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(error), error.with_traceback(trace), trace)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)
    return failure if type(failure) is KeyboardInterrupt else SystemExit(1)
