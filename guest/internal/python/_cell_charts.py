"""Describe what a matplotlib figure shows, in the form of E2B's charts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from _cell_data import check_count
from matplotlib import collections, colors, container, dates, patches

Chart = dict[str, Any]
# A label's unit stands at its end, in brackets.
UNIT = re.compile(r"\s(?:\(([^()]*)\)|\[([^\[\]]*)\])\s*$")
# So few points beside a line only mark places on it. More are the data, and the line is a fit.
MAX_MARKS = 3


def describe(figure: Any) -> Chart:
    """Describe a figure. One with several plots is a superchart."""
    charts = [describe_axes(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    title = getattr(figure, "get_suptitle", str)() or None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}


def describe_axes(axes: Any) -> Chart:
    """Describe one plot as the first kind that it has elements of."""
    chart: Chart = {"title": axes.get_title() or axes.get_title("left") or axes.get_title("right") or None}
    if elements := slices(axes):
        return {**chart, "type": "pie", "elements": elements}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        unit = UNIT.search(label := axis.get_label_text())
        chart.update({f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])})
    kinds = [("bar", bars), ("box_and_whisker", boxes), ("scatter", scatters), ("line", lines)]
    if sum(len(each.get_offsets()) for each in scattered(axes)) <= MAX_MARKS and plotted(axes):
        kinds.remove(("scatter", scatters))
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
    return {
        f"{name}_scale": scale,
        f"{name}_ticks": values_of(axis, axis.get_ticklocs()),
        f"{name}_tick_labels": labels,
    }


def series(axes: Any, label: str, xy: Any) -> Chart:
    """Describe the points of a line or a scatter."""
    check_count(3 * len(xy))
    xy = np.ma.filled(xy, np.nan)
    return {"label": label, "points": list(zip(values_of(axes.xaxis, xy[:, 0]), values_of(axes.yaxis, xy[:, 1])))}


def plotted(axes: Any) -> list[Any]:
    """Give the lines of data, without those of axhline and axvline and those that only fill a legend."""
    return [line for line in axes.get_lines() if len(line.get_xydata()) and line.get_transform() == axes.transData]


def scattered(axes: Any) -> list[Any]:
    """Give the sets of points."""
    return [c for c in axes.collections if isinstance(c, collections.PathCollection) and len(c.get_offsets())]


def colour_of(artist: Any) -> str:
    """Give the colour of a line or a patch, or the first of a collection."""
    colour = artist.get_facecolor() if hasattr(artist, "get_facecolor") else artist.get_color()
    return "".join(colors.to_hex(first) for first in colors.to_rgba_array(colour)[:1])


def legend_of(axes: Any) -> dict[str, str]:
    """Give the legend's names by their colours. seaborn labels nothing else."""
    legend = axes.get_legend()
    entries = zip(getattr(legend, "legend_handles", ()), legend.get_texts()) if legend else ()
    return {colour_of(handle): text.get_text() for handle, text in entries if handle}


def lines(axes: Any) -> list[Chart]:
    """Describe the lines."""
    legend = legend_of(axes)
    return [
        series(axes, label_of(line, legend.get(colour_of(line), f"Line {i}")), line.get_xydata())
        for i, line in enumerate(plotted(axes))
    ]


def scatters(axes: Any) -> list[Chart]:
    """Describe the sets of points. One whose colours are all in the legend is a set for each."""
    found, legend = [], legend_of(axes)
    for i, points in enumerate(scattered(axes)):
        xy = points.get_offsets()
        check_count(3 * len(xy))
        names = [legend.get(colors.to_hex(colour)) for colour in points.get_facecolors()] if legend else []
        if len(names) == len(xy) and all(names) and not label_of(points, ""):
            found += [series(axes, str(name), xy[np.array(names) == name]) for name in dict.fromkeys(names)]
        else:
            found.append(series(axes, label_of(points, legend.get(colour_of(points), f"Group {i}")), xy))
    return found


def namer_of(axis: Any) -> Callable[[float], str]:
    """Give what names a place on an axis: by the tick of its category, and else by its value."""
    fixed = type(axis.get_major_locator()).__name__ in ("FixedLocator", "StrCategoryLocator")
    ticks = np.array(axis.get_ticklocs() if fixed else [])
    labels = [str(label.get_text()) for label in axis.get_ticklabels()] if fixed else []

    def name(place: float) -> str:
        # Categories lie 1 apart, and the bars of one lie around its tick.
        if labels and abs(ticks[nearest := int(np.abs(ticks - place).argmin())] - place) < 0.5:
            return labels[nearest]
        value = values_of(axis, [place])[0]
        return value if isinstance(value, str) else f"{value:.12g}"

    return name


def bars(axes: Any) -> list[Chart]:
    """Describe the bars, upright or lying."""
    found, legend = [], legend_of(axes)
    groups = [each for each in axes.containers if isinstance(each, container.BarContainer) and len(each)]
    for i, group in enumerate(groups):
        lying = group.orientation == "horizontal"
        name_at = namer_of(axes.yaxis if lying else axes.xaxis)
        name = label_of(group, legend.get(colour_of(group[0]), f"Group {i}"))
        for bar in group:
            x, y, width, height = bar.get_x(), bar.get_y(), bar.get_width(), bar.get_height()
            place, value = (y + height / 2, width) if lying else (x + width / 2, height)
            found.append({"label": name_at(place), "group": name, "value": value})
    return found


def slices(axes: Any) -> list[Chart]:
    """Describe the slices of a pie."""
    wedges = [patch for patch in axes.patches if isinstance(patch, patches.Wedge)]
    return [{"label": label_of(w, ""), "angle": abs(w.theta2 - w.theta1), "radius": w.r} for w in wedges]


def boxes(axes: Any) -> list[Chart]:
    """Describe the boxes of a box plot, of which matplotlib keeps only lines and patches."""
    drawn = plotted(axes)
    outlines = [
        line.get_xydata() for line in drawn if len(line.get_xydata()) in (5, 11) and line.get_linestyle() != "None"
    ]
    outlines += [p.get_path().vertices for p in axes.patches if isinstance(p, patches.PathPatch)]
    strokes = [line.get_xydata() for line in drawn if len(line.get_xydata()) == 2 and line.get_linestyle() != "None"]
    dots = [
        xy for line in drawn if line.get_linestyle() == "None" and line.get_marker() != "^" for xy in line.get_xydata()
    ]
    for across, axis in ((0, axes.xaxis), (1, axes.yaxis)) if outlines else ():
        name_at = namer_of(axis)
        found = [box_of(outline, strokes, dots, across, name_at) for outline in outlines]
        if found and all(found):
            return found
    return []


def box_of(outline: Any, strokes: list[Any], dots: list[Any], across: int, name_at: Callable[[float], str]) -> Chart:
    """Describe a box if it has two whiskers and a median. across is the coordinate that gives its place."""
    along = 1 - across
    (left, right), (low, high) = ((outline[:, i].min(), outline[:, i].max()) for i in (across, along))
    middle = (left + right) / 2
    centred = [stroke for stroke in strokes if np.isclose(stroke[:, across].mean(), middle)]
    whiskers = [stroke[:, along] for stroke in centred if stroke[0, across] == stroke[1, across]]
    crossing = [
        stroke for stroke in centred if stroke[0, across] != stroke[1, across] and low <= stroke[0, along] <= high
    ]
    if len(whiskers) != 2 or not crossing:
        return {}
    # A whisker's cap may lie on the box too, and is shorter.
    median = max(reversed(crossing), key=lambda stroke: float(np.ptp(stroke[:, across])))[0, along]
    return {
        "label": name_at(middle),
        "min": np.min(whiskers),
        "first_quartile": low,
        "median": median,
        "third_quartile": high,
        "max": np.max(whiskers),
        "outliers": [dot[along] for dot in dots if np.isclose(dot[across], middle)],
    }
