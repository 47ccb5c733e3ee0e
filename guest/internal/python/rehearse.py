"""Common work, done before any script, since Python and the packages put much off until its first use."""

import io
import sys
from collections.abc import Iterator

import _cell_loop  # noqa: F401 - so that no context has to compile it. See context.py.

STEPS = {
    "json": """
json.loads(json.dumps({"a": [1, 2.5]}))
""",
    "pandas": """
frame = pandas.read_csv(io.StringIO("k,n,x\\na,1,0.5\\nb,2,1.5\\n"))
print(frame["n"].sum(), frame.x.mean(), file=io.StringIO())
print(pandas.DataFrame({"a": [1, 2]}), pandas.Series([1.5]).sum(), file=io.StringIO())
print(frame.groupby("k")["n"].sum(), frame[frame.n > 1], file=io.StringIO())
frame.to_csv(io.StringIO())
""",
    # Not through pyplot, which would choose its backend.
    "matplotlib": """
import matplotlib.figure, matplotlib.backends.backend_agg
figure = matplotlib.figure.Figure()
axes = figure.subplots()
axes.plot([1, 2], label="a"); axes.bar(["a"], [1]); axes.set_title("a"); axes.legend()
figure.savefig(io.BytesIO(), format="png")
""",
}


def steps(*packages: str) -> Iterator[None]:
    """Do the steps of those of the packages that are loaded, one at a time."""
    for package in filter(sys.modules.__contains__, packages):
        names = {"io": io, package: sys.modules[package]}
        for step in STEPS[package].splitlines():
            exec(step, names)
            yield
