"""The figures of matplotlib as results."""

import io
import sys
from typing import Any

import _cell_display

# A larger figure is drawn with fewer dots per inch, as each pixel takes four bytes of memory.
MAX_PIXELS = 16_000_000
MAX_SIDE = 30_000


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


def bundle_of(figure: Any) -> _cell_display.Bundle:
    """Draw a figure, and close it so that it is shown once."""
    width, height = (max(inches, 1) for inches in figure.get_size_inches())
    dpi = min(figure.dpi, (MAX_PIXELS / width / height) ** 0.5, MAX_SIDE / max(width, height))
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight", dpi=dpi)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    return {"text/plain": repr(figure), "image/png": image.getvalue()}
