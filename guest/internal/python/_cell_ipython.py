"""IPython's syntax, magics and display, for cells that the context itself runs.

This is loaded when anything imports IPython. The shell keeps no files, and leaves the variables, the streams and
what libraries take their surroundings for as they were.
"""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from typing import Any

import _cell_code
import _cell_display
import _cell_magics
import _cell_report
from _cell_display import Bundle
from IPython.core import interactiveshell
from IPython.core.builtin_trap import BuiltinTrap
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.profiledir import ProfileDir
from IPython.lib.pretty import pretty
from IPython.utils.text import LSString, SList
from traitlets.config import Config

SETTINGS = {
    "HistoryManager": {"enabled": False, "hist_file": ":memory:"},
    "InteractiveShell": {"colors": "nocolor", "display_page": True, "cache_size": 0},
}

shell: Any = None
_source = ""


class Formatter(DisplayFormatter):
    """Describes values as the context does without IPython."""

    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        """Give the forms of a value, and no metadata."""
        bundle = _cell_display.bundle_of(obj)
        kinds = bundle.keys() & (include or bundle)
        return {kind: bundle[kind] for kind in kinds.difference(exclude or ())}, {}


class Publisher(DisplayPublisher):
    """Makes results of what is displayed."""

    def publish(self, data: Bundle, *_args: object, transient: Any = None, **_options: object) -> None:
        """Add a result, or replace the one that has its id."""
        if data:
            _cell_report.current.add(_cell_display.forms_of(data), (transient or {}).get("display_id"))

    def clear_output(self, wait: bool = False) -> None:
        """Forget the results so far, now or at the next one."""
        if wait:
            _cell_report.current.clear_at_next = True
        else:
            _cell_report.current.clear()


class Shell(InteractiveShell):
    """A shell that has no loop of its own."""

    def leave_alone(self, *_args: object, **_options: object) -> None:
        """Do nothing, where IPython would make folders, or change sys or the backend of matplotlib."""

    init_ipython_dir = init_virtualenv = init_sys_modules = init_prompts = enable_gui = leave_alone

    def init_profile_dir(self, _folder: object) -> None:
        """Have a profile without a folder."""
        self.profile_dir = ProfileDir()

    def init_builtins(self) -> None:
        """Add no builtins, by which libraries would take this for a terminal."""
        self.builtin_trap = BuiltinTrap(shell=self)

    def init_user_ns(self) -> None:
        """Add only the variables that magics need."""
        self.user_ns_hidden.update(get_ipython=self.get_ipython, _dh=self.history_manager.dir_hist)
        for name, value in self.user_ns_hidden.items():
            self.user_ns.setdefault(name, value)

    def init_display_formatter(self) -> None:
        """Use the formatter above."""
        self.display_formatter = Formatter(parent=self)

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """Take any backend for inline, which figures are already."""
        return None, "inline"

    def showtraceback(self, exc_tuple: Any = None, *_args: object, **_options: object) -> None:
        """Let an exception that a magic has caught end the cell."""
        if (error := (exc_tuple or sys.exc_info())[1]) is not None:
            raise error

    def showsyntaxerror(self, *_args: object, **_options: object) -> None:
        """Do the same for a SyntaxError."""
        self.showtraceback()

    def run_cell(self, raw_cell: str, *_args: object, **_options: object) -> ExecutionResult:
        """Run a cell within this one, as %%capture does."""
        result = result_of(raw_cell)
        result.result = _cell_magics.evaluate(raw_cell, self.user_ns)
        if result.result is not None:
            _cell_display.display(result.result)
        _cell_magics.show_figures()
        return result

    def system(self, cmd: str) -> None:
        """Run !cmd."""
        self.user_ns["_exit_code"] = _cell_magics.call(_cell_magics.in_shell(self.var_expand(cmd, depth=1))).returncode

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        """Run x = !cmd."""
        output, self.user_ns["_exit_code"] = _cell_magics.output_of(self.var_expand(cmd, depth=depth + 1))
        return SList(output.splitlines()) if split else LSString(output)


def adapt(ipython: Any) -> None:
    """Make the shell, once."""
    global shell
    if shell:
        return
    main = _cell_code.main
    underscores = {name: vars(main)[name] for name in ("_", "__", "___") if name in vars(main)}
    interactiveshell.PickleShareDB = lambda _folder: {}
    try:
        made = Shell.instance(user_module=main, config=Config(SETTINGS), display_pub_class=Publisher)
    finally:
        for name in ("_", "__", "___", "__builtin__"):
            vars(main).pop(name, None)
        vars(main).update(underscores)
    made.register_magics(_cell_magics.Scripts)
    _cell_magics.add_time(made)
    _cell_report.hidden.append(os.path.dirname(ipython.__file__) + os.sep)
    shell = made


def is_running() -> bool:
    """Tell whether there is a shell."""
    return shell is not None


def translate(source: str) -> tuple[str, list[str]]:
    """Give a cell as Python, and the lines for its tracebacks: its own, but for prompts."""
    lines = _cell_code.lines_of(source)
    start = _cell_code.start_of(lines)  # IPython would drop blank lines, and miss a %% after a comment.
    top, lines = lines[:start], lines[start:]
    transformer = shell.input_transformer_manager
    python = _cell_code.lines_of(transformer.transform_cell("".join(lines)))
    for clean in transformer.cleanup_transforms:
        lines = clean(lines)
    if len(python) != len(lines) and not lines[0].startswith("%%"):  # A command has gone on over several.
        lines = python
    return "".join(top + python), top + lines


def publish(bundle: Bundle) -> bool:
    """Pass a result to the publisher of the moment, and tell whether there is one."""
    if shell:
        shell.display_pub.publish(bundle, {})
    return is_running()


def registered_forms(value: object) -> Bundle:
    """Give the forms of a value that only IPython knows: its pretty text, and those of formatters' for_type."""
    bundle = {}
    for media_type, formatter in shell.display_formatter.formatters.items() if shell else ():
        with contextlib.suppress(Exception):
            if media_type != "text/plain":
                bundle[media_type] = formatter.lookup(value)(value)
            elif hasattr(type(value), "_repr_pretty_"):
                bundle[media_type] = pretty(value)
    return {kind: form[0] if isinstance(form, tuple) else form for kind, form in bundle.items() if form is not None}


def result_of(source: str) -> ExecutionResult:
    """Describe a cell as extensions expect it. Versions of IPython differ in the arguments of ExecutionInfo."""
    info = ExecutionInfo.__new__(ExecutionInfo)
    info.raw_cell = source
    return ExecutionResult(info)


def trigger(event: str, *args: object) -> None:
    """Call the extensions, such as autoreload. One that fails must not fail every cell."""
    try:
        if shell:
            shell.events.trigger(event, *args)
    except Exception:
        traceback.print_exc()


def before_cell(source: str) -> None:
    """Tell the extensions that a cell begins."""
    global _source
    _source = source
    if shell:
        shell.init_user_ns()  # The last cell may have cleared its globals.
    trigger("pre_execute")
    trigger("pre_run_cell", result_of(source).info)


def after_cell() -> None:
    """Tell the extensions that it has ended."""
    trigger("post_execute")
    trigger("post_run_cell", result_of(_source))
