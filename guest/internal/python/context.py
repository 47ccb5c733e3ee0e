"""A Python that runs one cell after another in the same variables.

The guest is at descriptor 3. For each cell it sends the three standard files, a line of JSON and the source,
and gets a line of JSON back.
"""

import sys

# A file in the workspace must not take the place of these.
_path = sys.path[:]
sys.path[:] = [folder for folder in _path if folder != __import__("os").getcwd()]

import ast
import base64
import builtins
import contextlib
import fcntl
import importlib.abc
import importlib.machinery
import io
import linecache
import os
import select
import signal
import socket
import threading
import traceback
import types
import typing
from collections.abc import Iterator, Sequence
from json import dumps, loads  # By name, as a cell may replace them.

sys.path[:] = _path

MAX_RESULTS = 64
MAX_ERROR_TEXT = 50_000
FORMS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
}


class Cell:
    """What one run has to report."""

    def __init__(self, room: int) -> None:
        """Begin with room for that many bytes of results."""
        self.room = room
        self.results: list[dict[str, str]] = []
        self.error: dict[str, str] | None = None
        self.exit_code = 0
        self.truncated = False
        # What these print belongs to the cells that started them.
        self.earlier_threads = {thread for thread in threading.enumerate() if thread is not threading.main_thread()}

    def add(self, forms: dict[str, str]) -> None:
        """Keep a result, or drop it whole."""
        size = len(dumps(forms))
        if size > self.room or len(self.results) == MAX_RESULTS:
            self.truncated = True
        else:
            self.room -= size
            self.results.append(forms)

    def fail(self, error: BaseException) -> None:
        """Report an exception as Python would, without this file's frames."""
        self.exit_code = 1
        self.error = {"name": type(error).__name__[:200], "message": "", "traceback": ""}
        with contextlib.suppress(Exception):  # The cell may have broken the exception, or sys.stderr.
            summary = traceback.TracebackException.from_exception(error)
            summary.stack[:] = [frame for frame in summary.stack if frame.filename not in (__file__, ast.__file__)]
            text = "".join(summary.format())
            self.error.update(message=str(summary)[: MAX_ERROR_TEXT // 5], traceback=text[-MAX_ERROR_TEXT:])
            sys.stderr.write(text)


cell = Cell(0)


class Output(io.TextIOWrapper):
    """A standard stream that drops what an earlier cell's thread prints."""

    def write(self, text: str) -> int:
        """Write, unless the thread is late."""
        return len(text) if threading.current_thread() in cell.earlier_threads else super().write(text)


def forms_of(value: object) -> dict[str, str]:
    """Describe a value in every form that it offers, by the protocol of notebooks."""
    figure = sys.modules.get("matplotlib.figure")
    if figure and isinstance(value, figure.Figure):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
        return {"text/plain": repr(value), "image/png": base64.b64encode(image.getvalue()).decode()}
    forms = {"text/plain": repr(value)}
    for media_type, method in FORMS.items():
        with contextlib.suppress(Exception):  # The plain text stands in for a form that fails.
            form = getattr(type(value), method)(value) if hasattr(type(value), method) else None
            form = form[0] if isinstance(form, tuple) else form
            if isinstance(form, (str, bytes)):
                forms[media_type] = form if isinstance(form, str) else base64.b64encode(form).decode()
    return forms


def display(*values: object) -> None:
    """Add values to the results of this run."""
    for value in values:
        cell.add(forms_of(value))


def show(*_args: object, **_options: object) -> None:
    """Add the open figures to the results of this run, and close them."""
    pyplot: typing.Any = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else []:
        figure = pyplot.figure(number)
        try:
            display(figure)
        finally:
            pyplot.close(figure)


class ShowHook(importlib.abc.MetaPathFinder):
    """Gives pyplot the show above, when it is imported."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", _target: "types.ModuleType | None" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        """Find pyplot as ever, and add to its loading."""
        spec = None
        for finder in sys.meta_path if name == "matplotlib.pyplot" else []:
            if finder is not self and not spec:
                spec = finder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_mend(module: types.ModuleType) -> None:
                load(module)
                vars(sys.modules[name])["show"] = show

            vars(spec.loader)["exec_module"] = load_and_mend
        return spec


@contextlib.contextmanager
def environment(pairs: list[str]) -> Iterator[None]:
    """Set variables for one cell."""
    values = dict(pair.split("=", 1) for pair in pairs)
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    yield
    for name in values.keys() - before:
        os.environ.pop(name, None)
    os.environ.update(before)


def run(order: dict[str, typing.Any], name: str, variables: dict[str, typing.Any]) -> None:
    """Run a cell, and display its last expression unless a semicolon follows."""
    if "workdir" in order:
        os.chdir(order["workdir"])
    source = order["source"].decode("utf-8-sig")
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    importlib.invalidate_caches()  # Files may have come since the last cell.
    tree = ast.parse(source, name)
    last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, name, "exec", dont_inherit=True), variables)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), variables)
        if value is not None:
            variables["_"] = value
            display(value)


def reseed() -> None:
    """Give the shared generators of a copy numbers of their own."""
    for module in ("random", "numpy.random"):
        with contextlib.suppress(Exception):
            sys.modules[module].seed()


def attempt(work: typing.Callable[..., None], *args: object) -> None:
    """Do some of a cell's work, and note how it fails."""
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            work(*args)
        finally:  # Between cells SIGINT must do nothing, and no alarm may go off.
            signal.signal(signal.SIGINT, lambda *_: None)
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
                signal.setitimer(timer, 0)
    except SystemExit as leaving:
        if isinstance(leaving.code, int) or leaving.code is None:
            cell.exit_code = (leaving.code or 0) & 0xFF
        else:
            cell.fail(leaving)
    except BaseException as error:
        if cell.error is None:
            cell.fail(error)


def take_files(fds: list[int]) -> None:
    """Make these the standard files."""
    for name in ("stdout", "stderr"):
        with contextlib.suppress(Exception):
            getattr(sys, name).flush()
    for target, fd in enumerate(fds):
        os.dup2(fd, target)


def open_streams() -> None:
    """Give a cell streams in place of any that an earlier one closed, detached or removed."""
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), "utf-8")
    for fd, name in ((1, "stdout"), (2, "stderr")):
        with contextlib.suppress(Exception):
            stream = getattr(sys, name)
            if stream not in (None, getattr(sys, f"__{name}__")) and not getattr(stream, "closed", False):
                continue
        setattr(sys, name, Output(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True))


def await_cell(guest: socket.socket) -> dict[str, typing.Any]:
    """Take over the files of the next cell, and give its order."""
    ready = select.poll()
    ready.register(guest, select.POLLIN)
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
    global cell
    # High, where a cell that closes descriptors is unlikely to reach.
    with socket.socket(fileno=3) as low, open(os.devnull, "r+b") as devnull:
        guest = socket.socket(fileno=fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, 1000))
        null = fcntl.fcntl(devnull, fcntl.F_DUPFD_CLOEXEC, 1000)
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.meta_path.insert(0, ShowHook())
    vars(builtins)["display"] = display
    # This module's own globals live on in its functions.
    own, main = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules.update({"__main__": main, "_sandbox_context": own})
    sys.argv[:] = [""]
    pid = os.getpid()

    for number in range(1, sys.maxsize):
        order = await_cell(guest)
        cell = Cell(order["room"])
        open_streams()
        if order["reseed"]:
            reseed()
        with environment(order["env"] or []):
            attempt(run, order, f"<cell {number}>", vars(main))
            attempt(show)
        if os.getpid() != pid:  # The cell has forked.
            os._exit(cell.exit_code)
        take_files([null] * 3)
        report = {name: vars(cell)[name] for name in ("results", "error", "exit_code", "truncated")}
        guest.sendall(dumps(report).encode() + b"\n")


serve()
