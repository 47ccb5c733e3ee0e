"""Compile and run the source of a cell. Only what is not plain Python goes through IPython."""

from __future__ import annotations
import __future__

import ast
import contextlib
import linecache
import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import _cell_display
import _cell_imports

CO_COROUTINE = 0x80
# A line that only IPython can read: a magic, a command, a call for help, or a prompt.
IPYTHON_LINE = r"(?m)^[ \t]*(?:[%!?]|>>>|In \[\d+\]:)|=[ \t]*[%!]|\?[ \t\r]*$"
# Magics that need no % when they are a cell's one line.
BARE_MAGICS = {"cat", "cd", "cp", "env", "ls", "mkdir", "mv", "pip", "pwd", "rm", "run", "timeit", "who", "whos"}

# The module of the cells' variables. While runpy runs a script, another has its name.
main = ModuleType("__main__")
# A cell's `from __future__ import annotations` holds for the later ones.
flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def run(source: str, name: str, variables: dict[str, Any]) -> Any:
    """Run source, and display and give its value."""
    value = evaluate(source, name, variables)
    if value is not None:
        variables["_"] = value
        _cell_display.display_main(value)
    return value


def evaluate(source: str, name: str, variables: dict[str, Any]) -> Any:
    """Run source, and give its last expression unless a semicolon follows."""
    global flags
    if is_bare_magic(source, variables) and has_ipython():
        source = "%" + source.strip()
    elif "get_ipython" in source:
        has_ipython()
    source, tree = parse(source, name)
    last = tree.body[-1] if tree.body else None
    shown = last.value if isinstance(last, ast.Expr) and not has_semicolon(source, last) else None
    if shown:
        tree.body.pop()
    codes = [compile(tree, name, "exec", flags, dont_inherit=True)]
    flags |= codes[0].co_flags & __future__.annotations.compiler_flag
    if shown:
        codes.append(compile(ast.Expression(shown), name, "eval", flags, dont_inherit=True))
    if any(code.co_flags & CO_COROUTINE for code in codes):
        return _cell_imports.load("_cell_asyncio").evaluate(codes, variables)
    value = None
    for code in codes:
        value = eval(code, variables)
    return value


def parse(source: str, name: str) -> tuple[str, ast.Module]:
    """Give source as Python, and its tree."""
    with contextlib.suppress(SyntaxError):
        return source, parse_as(source, name, lines_of(source))
    source = dedent(source)
    lines = lines_of(source)
    with contextlib.suppress(SyntaxError):
        return source, parse_as(source, name, lines)
    if re.search(IPYTHON_LINE, source) and has_ipython():
        source, lines = _cell_imports.tell("_cell_ipython", "translate", source)
    return source, parse_as(source, name, lines)


def parse_as(source: str, name: str, lines: Sequence[str]) -> ast.Module:
    """Parse source, whose tracebacks are to show those lines."""
    linecache.cache[name] = (len(source), None, list(lines), name)
    return ast.parse(source, name)


def lines_of(source: str) -> list[str]:
    """Split source where Python does, which str.splitlines does not."""
    return [line.decode() for line in source.encode().splitlines(keepends=True)]


def start_of(lines: list[str]) -> int:
    """Count the blank lines and comments at the top."""
    return next((i for i, line in enumerate(lines) if line.lstrip()[:1] not in ("", "#")), len(lines))


def dedent(source: str) -> str:
    """Take the indent of the first statement off each line that has it."""
    lines = lines_of(source)
    first = "".join(lines[start_of(lines) :][:1])
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return "".join(line.removeprefix(indent) for line in lines)


def has_semicolon(source: str, last: ast.stmt) -> bool:
    """Tell whether a semicolon follows a statement."""
    line = source.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def is_bare_magic(source: str, variables: dict[str, Any]) -> bool:
    """Tell whether source is a line such as `pip install x`, and neither uses nor sets a variable of that name."""
    word, _, rest = source.strip().partition(" ")
    return word in BARE_MAGICS and word not in variables and "\n" not in rest and rest.lstrip()[:1] not in set("=,:")


def has_ipython() -> bool:
    """Load IPython, and tell whether the image has one."""
    try:
        _cell_imports.load("IPython")
    except ImportError:
        return False
    _cell_imports.adapt(["IPython"])  # Again, in case that has failed.
    return bool(_cell_imports.tell("_cell_ipython", "is_running"))
