"""What a cell has to report: its results, within their room, and its error."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import traceback
from json import dumps  # By name, as a cell may replace it.
from typing import Any

import _cell_imports

MAX_RESULTS = 64
# Results may exceed their room by this many bytes until the cell ends, so that its images can share the room evenly.
MAX_EXCESS = 16 << 20
MAX_NAMED = 10
MAX_ERROR_TEXT = 50_000
TEXT = "text/plain"
IMAGES = ("image/png", "image/jpeg")
# The keys that only a rich result has: forms that hold JSON, and the mark of a cell's last expression.
JSON, TABLE, CHART, MAIN = "application/json", "table", "chart", "main"

# A result: one value, by media type.
Forms = dict[str, str]


def size(forms: Forms) -> int:
    """Give the bytes that a result takes in the answer."""
    return len(dumps(forms))


class Report:
    """The report of one cell."""

    def __init__(self, room: int, rich: bool) -> None:
        """Begin with room for that many bytes of results. Rich ones also have the forms that programs read."""
        self.room, self.rich = room, rich
        self.error: dict[str, str] | None = None
        self.exit_code = 0
        self.clear()
        # What these print belongs to the cells that started them. Every cell that awaits shares asyncio's.
        self.threading: Any = sys.modules.get("threading")
        self.earlier_threads: set[object] = set()
        with contextlib.suppress(AttributeError):
            threads = set(self.threading.enumerate()) - {self.threading.main_thread()}
            self.earlier_threads = {thread for thread in threads if not thread.name.startswith("asyncio_")}

    def is_late(self) -> bool:
        """Tell whether an earlier cell has started this thread."""
        return bool(self.earlier_threads) and self.threading.current_thread() in self.earlier_threads

    def clear(self) -> None:
        """Forget the results so far."""
        self.results: dict[object, Forms] = {}
        self.held = 0
        self.clear_at_next = False
        self.left_out = 0
        self.notes: list[str] = []

    def add(self, forms: Forms, display_id: str | None = None) -> None:
        """Keep a result, in place of one with the same id."""
        if self.clear_at_next:
            self.clear()
        if len(self.results) >= MAX_RESULTS and display_id not in self.results:
            self.leave_out("a result", forms, f"a run has at most {MAX_RESULTS}")
            return
        self.results[display_id or object()] = forms
        self.held += size(forms)
        if self.held > self.room + MAX_EXCESS:
            self.shrink()
            self.trim()

    def leave_out(self, what: str, forms: Forms, why: str) -> None:
        """Note what the caller will not get."""
        self.left_out += 1
        if self.left_out <= MAX_NAMED:
            start = " ".join(forms[TEXT][:60].split())
            self.notes.append(f"left out {what}, {start}{'...' if len(forms[TEXT]) > 60 else ''}: {why}")

    def shrink(self) -> None:
        """If the results exceed their room, leave out their data, the largest first, and then scale images down."""
        results = list(self.results.values())
        data = [(forms, kind) for forms in results for kind in (JSON, TABLE, CHART) if kind in forms]
        for forms, kind in sorted(data, key=lambda each: -len(each[0][each[1]])):
            if self.held > self.room:
                self.held -= size(forms)
                self.leave_out("the data of a result", forms, f"it takes {len(forms.pop(kind))} bytes")
                self.held += size(forms)
        if self.held > self.room and any(kind in forms for forms in results for kind in IMAGES):
            with contextlib.suppress(ImportError, OSError):  # It takes Pillow.
                _cell_imports.load("_cell_images").shrink(results, self.room)

    def trim(self) -> None:
        """Leave out what exceeds the room. Of a table or the like, the plain text may still fit."""
        free = self.room
        for key, forms in list(self.results.items()):
            if (needed := size(forms)) > free:
                why = f"it takes {needed} bytes, and the output cap leaves {free}"
                text = {kind: forms[kind] for kind in (TEXT, MAIN) if kind in forms}
                if (needed := size(text)) > free or forms.keys() & IMAGES:
                    self.leave_out("a result", self.results.pop(key), why)
                    continue
                self.leave_out("all but the plain text of a result", forms, why)
                self.results[key] = text
            free -= needed
        self.held = self.room - free

    def fail(self, error: BaseException) -> None:
        """Report an exception as Python would, without the frames that run the cell."""
        self.exit_code = 1
        self.error = {"name": type(error).__name__[:200], "message": "", "traceback": ""}
        with contextlib.suppress(Exception):  # The cell may have broken the exception, or sys.stderr.
            summary = traceback.TracebackException.from_exception(error)
            part: traceback.TracebackException | None = summary
            while part:
                part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(tuple(hidden))]
                part = part.__cause__ or part.__context__
            text = "".join(summary.format())
            self.error.update(message=self.message_of(str(summary)), traceback=text[-MAX_ERROR_TEXT:])
            if not self.rich:
                sys.stderr.write(text)

    def message_of(self, whole: str) -> str:
        """Cut an exception's message. In a rich report it may take the results' room: agents raise their answer."""
        start = whole[: MAX_ERROR_TEXT // 5]
        if self.rich and start != whole:
            if (needed := len(dumps(whole))) <= self.room:
                self.room -= needed
                return whole
            self.leave_out("the end of an exception's message", {TEXT: start}, f"it takes {needed} bytes")
        return start

    def close(self) -> dict[str, object]:
        """Say on stderr what is left out, and give the guest's answer."""
        self.trim()
        if self.left_out > MAX_NAMED:
            self.notes.append(f"left out {self.left_out - MAX_NAMED} more results")
        with contextlib.suppress(OSError):
            for note in self.notes:
                os.write(2, f"llm-sandbox: {note}\n".encode(errors="replace"))
        results = {"rich_results" if self.rich else "results": list(self.results.values())}
        return {**results, "error": self.error, "exit_code": self.exit_code, "truncated": self.left_out > 0}


# Tracebacks leave out the files whose names begin so.
hidden = [_cell_imports.FOLDER + os.sep, ast.__file__]
current: Report


def begin(room: int, rich: bool) -> Report:
    """Begin the report of the next cell."""
    global current
    current = Report(room, rich)
    return current
