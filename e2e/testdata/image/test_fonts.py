"""Runs in the default image. matplotlib warns, or logs to stderr, when it lacks a character or a font."""

import io
import warnings
from collections.abc import Iterator

import matplotlib.pyplot as plt
import pytest
import seaborn as sns
from matplotlib.font_manager import FontProperties, findfont


@pytest.fixture(autouse=True)
def own_settings() -> Iterator[None]:
    with plt.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def draw(text: str, kind: str = "png") -> bytes:
    figure, image = plt.figure(figsize=(2, 1)), io.BytesIO()
    figure.text(0.1, 0.5, text)
    figure.savefig(image, format=kind)
    plt.close(figure)
    return image.getvalue()


def assert_legible() -> None:
    # Boxes for missing characters would all look the same.
    texts = ["销售", "體育", "かな", "한글", "温度 $x^2$", "湿度 $x^2$"]
    assert len({draw(text) for text in texts}) == len(texts)


def test_latin_is_the_same_before_and_after_the_fallback_is_on() -> None:
    before = draw("Café -1")
    assert_legible()
    assert draw("Café -1") == before


def test_seaborn_theme() -> None:
    sns.set_theme()
    assert_legible()


@pytest.mark.parametrize("setting", ["font.family", "font.sans-serif"])
@pytest.mark.parametrize("font", ["SimHei", "Microsoft YaHei", "Noto Sans CJK SC", "Malgun Gothic", "黑体"])
def test_font_that_is_not_installed(setting: str, font: str) -> None:
    plt.rcParams[setting] = [font]
    assert draw("销售 \N{MINUS SIGN}1") != draw("利润 \N{MINUS SIGN}1")


def test_other_missing_fonts_are_still_missing() -> None:
    with pytest.raises(ValueError, match="Century Gothic"):
        findfont(FontProperties(family=["Century Gothic"]), fallback_to_default=False)


@pytest.mark.parametrize("kind", ["pdf", "svg"])
def test_vector_formats(kind: str) -> None:
    assert b"WenQuanYi" in draw("销售 a", kind)
