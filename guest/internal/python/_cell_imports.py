"""The imports of a context: of its own modules, of libraries that it adapts, and of what has just been installed."""

from __future__ import annotations

import contextlib
import os
import site
import sys
import time
from collections.abc import Iterable, Sequence
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

FOLDER = os.path.dirname(__file__)
# When one of these is imported, the module beside it is loaded, and its adapt is called.
ADAPTERS = {
    "asyncio": "_cell_asyncio",
    "IPython": "_cell_ipython",
    "matplotlib.pyplot": "_cell_matplotlib",
    "plotly.io._renderers": "_cell_plotly",
    "tqdm.notebook": "_cell_tqdm",
}

_workspace = ""
# The finder of the warm Python, if this is one. See imports.py.
_preloaded: list[Any] = []
# When the folders of packages were last looked at.
_looked_at = 0


def install() -> None:
    """Put the finders in place."""
    global _workspace, _looked_at
    _workspace, _looked_at = os.getcwd(), time.time_ns()
    _preloaded.extend(finder for finder in sys.meta_path if getattr(finder, "__name__", "") == "Preloaded")
    sys.meta_path.insert(0, First)
    sys.meta_path.append(Last)
    adapt(ADAPTERS.keys() & sys.modules.keys())


def load(name: str) -> Any:
    """Import a module for the context's own use. No file in the workspace stands in for one that it needs."""
    if name in sys.modules:
        return import_module(name)
    before = set(sys.modules)
    taken = [(i, folder) for i, folder in enumerate(sys.path) if folder in ("", ".", _workspace)]
    try:
        for i, _ in reversed(taken):
            del sys.path[i]
        return import_module(name)
    except BaseException:  # After an interrupt, the next try must not find the parts of a package without it.
        for each in sys.modules.keys() - before:
            if each.startswith("_cell_") or each.partition(".")[0] not in sys.modules:
                del sys.modules[each]
        raise
    finally:
        for i, folder in taken:
            sys.path.insert(i, folder)


def tell(module: str, function: str, *args: object) -> Any:
    """Call a function of one of the context's modules, if that is loaded."""
    work = getattr(sys.modules.get(module), function, None)
    return work and work(*args)


def adapt(names: Iterable[str]) -> None:
    """Adapt modules that have just been imported. A version that does not suit is left as it is."""
    for name in names:
        try:
            load(ADAPTERS[name]).adapt(sys.modules[name])
        except Exception as error:
            print(f"llm-sandbox: {name} works as in a script, not as in a notebook: {error!r}", file=sys.stderr)


class First:
    """The finder that comes before Python's."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        """Find the context's own modules, and add to the loading of those that it adapts."""
        if name.startswith("_cell_"):
            return PathFinder.find_spec(name, [FOLDER])
        spec: Any = None
        for finder in sys.meta_path if name in ADAPTERS else _preloaded:
            if not spec and finder is not First and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
        # The warm Python hands over all that a module needs with it.
        if spec and spec.loader and (names := ADAPTERS.keys() & {name, *getattr(spec.loader, "names", ())}):
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                adapt(names & sys.modules.keys())

            spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


class Last:
    """The finder that is asked when Python's have found nothing."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        """Find a package that this cell has installed, or a module in the folder that it has moved to."""
        if path is not None:
            return None
        if take_new_packages():
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
                    return spec
        return PathFinder.find_spec(name, [""]) if _workspace in sys.path else None


def refresh() -> None:
    """Let imports find the files that have come since the last cell."""
    take_new_packages()
    # Not invalidate_caches, which imports importlib.metadata, and so much else.
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None or not os.path.isabs(folder):
            sys.path_importer_cache.pop(folder, None)
        elif hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def changed_since(then: int, path: str) -> bool:
    """Tell whether a file or a folder has been made or changed since then."""
    try:
        return os.stat(path).st_ctime_ns >= then
    except OSError:
        return False


def take_new_packages() -> bool:
    """Do for new folders of packages and new .pth files what Python does at its start. Tell whether any changed."""
    global _looked_at
    then, _looked_at = _looked_at, time.time_ns()
    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    changed = [folder for folder in folders if changed_since(then, folder)]
    for folder in changed:
        if folder not in sys.path:
            later = [sys.path.index(each) for each in folders[folders.index(folder) :] if each in sys.path]
            sys.path.insert(min(later, default=len(sys.path)), folder)
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.endswith(".pth") and changed_since(then, os.path.join(folder, name)):
                    site.addpackage(folder, name, None)
    if changed:
        with contextlib.suppress(Exception):
            invalidate_caches()
    return bool(changed)
