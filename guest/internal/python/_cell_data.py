"""The forms of a rich result that programs read: JSON of a list or a dict, a DataFrame, or a figure."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Callable
from json import dumps  # By name, as a cell may replace it.
from typing import Any

import _cell_imports
import _cell_report
from _cell_report import CHART, JSON, TABLE, TEXT, Forms

# More would not fit the room of a cell's results, and would take seconds to find that out.
MAX_VALUES = 500_000
NAMES = {JSON: "a value", TABLE: "a DataFrame", CHART: "a figure"}


def forms_of(value: Any) -> dict[str, Any]:
    """Give what a value adds to its bundle."""
    if isinstance(value, (list, dict)):
        return {JSON: value}
    if isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return as_form(TABLE, lambda: columns_of(value))
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        return as_form(CHART, lambda: _cell_imports.load("_cell_charts").describe(value))
    return {}


def columns_of(frame: Any) -> dict[object, object]:
    """Give the values of each column."""
    check_count(frame.size)
    return {name: column.tolist() for name, column in frame.items()}


def check_count(count: int) -> None:
    """Refuse too many values."""
    if count > MAX_VALUES:
        raise OverflowError(f"it has more than {MAX_VALUES} values")


def as_form(kind: str, give: Callable[[], object]) -> Forms:
    """Give a form that holds JSON, or else say why there is none."""
    count = 0

    def plain(value: Any) -> object:
        nonlocal count
        check_count(count := count + 1)
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [plain(item) for item in value]
        if type(value).__module__ == "numpy" and hasattr(value, "tolist") and value.dtype.kind not in "Mm":
            check_count(value.size)
            return plain(value.tolist()) if value.ndim else scalar(value.item())
        return scalar(value)

    try:
        return {kind: dumps(plain(give()), separators=(",", ":"))}
    except Exception as error:
        _cell_report.current.leave_out("the data of a result", {TEXT: NAMES[kind]}, str(error)[:200])
        return {}


def scalar(value: Any) -> object:
    """Give a value as JSON can hold it. What is missing or infinite is null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.isoformat() if isinstance(value, (datetime.date, datetime.time)) else str(value)
