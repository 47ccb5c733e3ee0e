"""The figures of matplotlib as results."""

import contextlib
import io
import sys
from typing import Any

import _cell_display

# A larger figure is drawn with fewer dots per inch, as each pixel takes four bytes of memory.
MAX_PIXELS = 16_000_000
MAX_SIDE = 30_000
PAD_INCHES = 0.1


def adapt(pyplot: Any) -> None:
    """Give pyplot the show below."""
    pyplot.show = show


def show(*_args: object, **_options: object) -> None:
    """Add the open figures to the results of this run, unless they are empty, and close them."""
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else []:
        figure = pyplot.figure(number)
        try:
            if figure.get_children() != [figure.patch]:
                _cell_display.display(figure)
        finally:
            pyplot.close(figure)


def dpi_for(inches: Any, wanted: float) -> float:
    """Give the dots per inch at which a picture of that size is not too large."""
    width, height = (max(side, 1) for side in inches)
    return float(min(wanted, (MAX_PIXELS / width / height) ** 0.5, MAX_SIDE / max(width, height)))


def bundle_of(figure: Any) -> _cell_display.Bundle:
    """Draw a figure, and close it so that it is shown once."""
    own_dpi, box = figure.dpi, "tight"
    figure.dpi = dpi = dpi_for(figure.get_size_inches(), own_dpi)
    try:
        with contextlib.suppress(AttributeError, TypeError):  # Before 3.6, matplotlib cannot tell the box ahead.
            figure.draw_without_rendering()
            tight = figure.get_tightbbox().padded(PAD_INCHES)  # A text may lie far outside the axes.
            box, dpi = tight, dpi_for(tight.size, dpi)
    finally:
        figure.dpi = own_dpi
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches=box, dpi=dpi)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    return {"text/plain": repr(figure), "image/png": image.getvalue()}
