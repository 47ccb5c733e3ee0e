"""Describe what a matplotlib figure shows, in the form of E2B's charts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from _cell_data import check_count
from matplotlib import collections, container, dates, patches

Chart = dict[str, Any]
# A label's unit stands at its end, in brackets.
UNIT = re.compile(r"\s(?:\(([^()]*)\)|\[([^\[\]]*)\])\s*$")


def describe(figure: Any) -> Chart:
    """Describe a figure. One with several plots is a superchart."""
    charts = [describe_axes(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    title = getattr(figure, "get_suptitle", str)() or None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}


def describe_axes(axes: Any) -> Chart:
    """Describe one plot as the first kind that it has elements of. A line beside other things is taken for a guide."""
    chart: Chart = {"title": axes.get_title() or axes.get_title("left") or axes.get_title("right") or None}
    if elements := slices(axes):
        return {**chart, "type": "pie", "elements": elements}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        unit = UNIT.search(label := axis.get_label_text())
        chart.update({f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])})
    kinds = (("bar", bars), ("box_and_whisker", boxes), ("scatter", scatters), ("line", lines))
    for kind, find in kinds if axes.name == "rectilinear" else ():
        if elements := find(axes):
            if kind in ("scatter", "line"):
                chart.update(scale_of("x", axes.xaxis), **scale_of("y", axes.yaxis))
            return {**chart, "type": kind, "elements": elements}
    return {"type": "unknown", "title": chart["title"], "elements": []}


def label_of(artist: Any, otherwise: str) -> str:
    """Give an artist's label, unless matplotlib has made that up."""
    label = str(artist.get_label() or "")
    return otherwise if label[:1] in ("", "_") else label


def has_dates(axis: Any) -> bool:
    """Tell whether the numbers of an axis are matplotlib's days."""
    return "Date" in type(converter_of(axis)).__name__ and not hasattr(axis.axes, "freq")


def converter_of(axis: Any) -> object:
    """Give what turns an axis's values into numbers. Before 3.10 it has no getter."""
    return axis.get_converter() if hasattr(axis, "get_converter") else axis.converter


def values_of(axis: Any, numbers: Iterable[float]) -> list[Any]:
    """Give positions on an axis as the dates, names or numbers that were plotted."""
    numbers = [float(number) for number in numbers]
    if has_dates(axis):
        return [dates.num2date(n).isoformat() if np.isfinite(n) else None for n in numbers]
    if is_periodic(axis):
        import pandas

        return [pandas.Period(ordinal=int(n), freq=axis.axes.freq).start_time.isoformat() for n in numbers]
    names = {float(at): name for name, at in getattr(axis.units, "_mapping", {}).items()}
    return [names.get(number, number) for number in numbers]


def is_periodic(axis: Any) -> bool:
    """Tell whether the numbers of an axis are the periods of a time series of pandas."""
    return axis is axis.axes.xaxis and hasattr(axis.axes, "freq") and "Period" in type(converter_of(axis)).__name__


def scale_of(name: str, axis: Any) -> Chart:
    """Give the scale and the ticks of an axis."""
    scale = axis.get_scale()
    if has_dates(axis) or is_periodic(axis):
        scale = "datetime"
    elif hasattr(axis.units, "_mapping"):
        scale = "categorical"
    labels = [label.get_text() for label in axis.get_ticklabels()]
    return {f"{name}_scale": scale, f"{name}_ticks": values_of(axis, axis.get_ticklocs()), f"{name}_tick_labels": labels}


def series(axes: Any, label: str, xy: Any) -> Chart:
    """Describe the points of a line or a scatter."""
    check_count(3 * len(xy))
    xy = np.ma.filled(xy, np.nan)
    return {"label": label, "points": list(zip(values_of(axes.xaxis, xy[:, 0]), values_of(axes.yaxis, xy[:, 1])))}


def plotted(axes: Any) -> list[Any]:
    """Give the lines of data, without those of axhline and axvline and those that only fill a legend."""
    return [line for line in axes.get_lines() if len(line.get_xydata()) and line.get_transform() == axes.transData]


def lines(axes: Any) -> list[Chart]:
    """Describe the lines."""
    return [series(axes, label_of(line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(plotted(axes))]


def scatters(axes: Any) -> list[Chart]:
    """Describe the sets of points."""
    found = [each for each in axes.collections if isinstance(each, collections.PathCollection) and len(each.get_offsets())]
    return [series(axes, label_of(each, f"Group {i}"), each.get_offsets()) for i, each in enumerate(found)]


def name_at(axis: Any, start: float, end: float) -> str:
    """Name what lies between two positions: by the nearest tick if the ticks are names, and else by its middle."""
    middle = (start + end) / 2
    ticks = list(zip(axis.get_ticklocs(), axis.get_ticklabels()))
    if ticks and type(axis.get_major_locator()).__name__ in ("FixedLocator", "StrCategoryLocator"):
        return str(min(ticks, key=lambda tick: abs(tick[0] - middle))[1].get_text())
    value = values_of(axis, [middle])[0]
    return value if isinstance(value, str) else f"{value:g}"


def bars(axes: Any) -> list[Chart]:
    """Describe the bars, upright or lying."""
    found = []
    groups = [each for each in axes.containers if isinstance(each, container.BarContainer) and len(each)]
    legend = [text.get_text() for text in axes.get_legend().get_texts()] if axes.get_legend() else []
    for i, group in enumerate(groups):
        name = label_of(group, legend[i] if len(legend) == len(groups) else f"Group {i}")
        for bar in group:
            if group.orientation == "horizontal":
                label, value = name_at(axes.yaxis, bar.get_y(), bar.get_y() + bar.get_height()), bar.get_width()
            else:
                label, value = name_at(axes.xaxis, bar.get_x(), bar.get_x() + bar.get_width()), bar.get_height()
            found.append({"label": label, "group": name, "value": value})
    return found


def slices(axes: Any) -> list[Chart]:
    """Describe the slices of a pie."""
    wedges = [patch for patch in axes.patches if isinstance(patch, patches.Wedge)]
    return [{"label": label_of(w, ""), "angle": abs(w.theta2 - w.theta1), "radius": w.r} for w in wedges]


def boxes(axes: Any) -> list[Chart]:
    """Describe the boxes of a box plot, of which matplotlib keeps only lines and patches."""
    drawn = plotted(axes)
    outlines = [line.get_xydata() for line in drawn if len(line.get_xydata()) in (5, 11) and line.get_linestyle() != "None"]
    outlines += [p.get_path().vertices for p in axes.patches if isinstance(p, patches.PathPatch)]
    strokes = [line.get_xydata() for line in drawn if len(line.get_xydata()) == 2 and line.get_linestyle() != "None"]
    dots = [xy for line in drawn if line.get_linestyle() == "None" and line.get_marker() != "^" for xy in line.get_xydata()]
    for across, axis in ((0, axes.xaxis), (1, axes.yaxis)):
        found = [box_of(outline, strokes, dots, across, axis) for outline in outlines]
        if found and all(found):
            return found
    return []


def box_of(outline: Any, strokes: list[Any], dots: list[Any], across: int, axis: Any) -> Chart:
    """Describe a box if it has two whiskers and a median. across is the coordinate that gives its place."""
    along = 1 - across
    (left, right), (low, high) = ((outline[:, i].min(), outline[:, i].max()) for i in (across, along))
    middle = (left + right) / 2
    centred = [stroke for stroke in strokes if np.isclose(stroke[:, across].mean(), middle)]
    whiskers = [stroke[:, along] for stroke in centred if stroke[0, across] == stroke[1, across]]
    crossing = [stroke for stroke in centred if stroke[0, across] != stroke[1, across] and low <= stroke[0, along] <= high]
    if len(whiskers) != 2 or not crossing:
        return {}
    median = max(reversed(crossing), key=lambda stroke: np.ptp(stroke[:, across]))[0, along]  # A cap is shorter.
    return {
        "label": name_at(axis, left, right),
        "min": np.min(whiskers),
        "first_quartile": low,
        "median": median,
        "third_quartile": high,
        "max": np.max(whiskers),
        "outliers": [dot[along] for dot in dots if np.isclose(dot[across], middle)],
    }
