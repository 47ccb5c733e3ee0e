"""The figures of plotly as results: HTML that loads plotly.js from its CDN, and a text for those who cannot run it."""

import contextlib
from typing import Any

import _cell_display

IMAGES = {"png": "image/png", "jpeg": "image/jpeg", "jpg": "image/jpeg", "svg": "image/svg+xml"}
DATA = ("x", "y", "z", "labels", "values", "lat", "lon", "locations", "r", "theta")
MAX_TRACES = 20
MAX_VALUES = 10
MAX_VALUE_TEXT = 40


def adapt(renderers: Any) -> None:
    """Give plotly the show below. Its own wants a browser, or sends megabytes of script."""
    renderers.show = show


def show(fig: Any, renderer: Any = None, validate: bool = True, **options: Any) -> None:
    """Add a figure to the results of this run."""
    import plotly.graph_objects
    import plotly.io

    figure = plotly.graph_objects.Figure(fig, skip_invalid=not validate) if isinstance(fig, dict) else fig
    bundle = bundle_of(figure, options.get("config"))
    if (kind := renderer or plotly.io.renderers.default) in IMAGES:
        with contextlib.suppress(Exception):  # It takes kaleido.
            bundle = {"text/plain": bundle["text/plain"], IMAGES[kind]: figure.to_image(kind)}
    _cell_display.publish(bundle)


def bundle_of(figure: Any, config: object = None) -> _cell_display.Bundle:
    """Describe a figure."""
    html = figure.to_html(config=config, include_plotlyjs="cdn", full_html=False)
    return {"text/plain": summary(figure), "text/html": html}


def summary(figure: Any) -> str:
    """Give a figure's titles, and the start of the data of each trace."""
    layout = figure.layout
    titles = {"title": layout.title.text, "x axis": layout.xaxis.title.text, "y axis": layout.yaxis.title.text}
    lines = ["plotly figure" + "".join(f", {what} {title!r}" for what, title in titles.items() if title)]
    for trace in figure.data[:MAX_TRACES]:
        columns = [f"{name}={start_of(trace[name])}" for name in DATA if name in trace and trace[name] is not None]
        lines.append(" ".join([f"  {trace.type}", *([repr(trace.name)] if trace.name else []), *columns]))
    if len(figure.data) > MAX_TRACES:
        lines.append(f"  and {len(figure.data) - MAX_TRACES} more traces")
    return "\n".join(lines)


def start_of(values: Any) -> str:
    """Give the first values of a column."""
    if isinstance(values, (str, dict)) or not hasattr(values, "__len__"):
        return str(values)[:MAX_VALUE_TEXT]
    first = [" ".join(str(value)[:MAX_VALUE_TEXT].split()) for value in values[:MAX_VALUES]]
    return f"[{', '.join(first)}{f', ... {len(values)} in all' if len(values) > MAX_VALUES else ''}]"
