"""The progress bars that tqdm has for notebooks, as text: a result cannot hold a widget."""

from typing import Any


def adapt(notebook: Any) -> None:
    """Put the plain bars in their place."""
    from tqdm.std import tqdm, trange

    vars(notebook).update(tqdm=tqdm, tqdm_notebook=tqdm, trange=trange, tnrange=trange)
