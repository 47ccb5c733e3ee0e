"""Runs in the default image: each library does a small piece of real work."""

import importlib.metadata
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

TABLE = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2.5, 4.5, 6.5, 8.5]})


def test_statistics() -> None:
    import statsmodels.formula.api as smf
    from sklearn.linear_model import LinearRegression

    assert TABLE.x.corr(TABLE.y, method="spearman") == pytest.approx(1)
    assert smf.ols("y ~ x", TABLE).fit().params["x"] == pytest.approx(2)
    assert LinearRegression().fit(TABLE[["x"]], TABLE.y).coef_[0] == pytest.approx(2)


def test_plots() -> None:
    import plotly.express as px
    import seaborn as sns

    assert TABLE.y.plot.kde().lines
    assert sns.regplot(TABLE, x="x", y="y").collections
    assert "plotly.js v" in px.scatter(TABLE, x="x", y="y").to_html()


def test_documents() -> None:
    import docx
    import pypdf

    document = docx.Document()
    document.add_paragraph("In Word")
    document.save("t.docx")
    assert docx.Document("t.docx").paragraphs[0].text == "In Word"
    plt.figure().text(0.5, 0.5, "hello")
    plt.savefig("t.pdf")
    assert pypdf.PdfReader("t.pdf").pages[0].extract_text() == "hello"


def test_pillow_reads_xmp() -> None:
    from PIL import Image

    image = Image.new("L", (1, 1))
    image.info["xmp"] = b"<a>b</a>"
    assert image.getxmp() == {"a": "b"}


def test_ipython() -> None:
    assert subprocess.check_output(["ipython", "-c", "!echo hello"], text=True).endswith("hello\n")


def test_pytest_loads_no_plugin() -> None:
    assert not importlib.metadata.entry_points(group="pytest11")


def test_package_list() -> None:
    listed = Path("/usr/share/llm-sandbox/packages.txt").read_text().splitlines()
    debian = subprocess.check_output(["dpkg-query", "-Wf", "${Package}=${Version}\n"], text=True).splitlines()
    others = importlib.metadata.distributions(path=["/usr/local/lib/python3.13/dist-packages"])
    assert set(listed) == {*debian, *(f"{package.name}=={package.version}" for package in others)}
