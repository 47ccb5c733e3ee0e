"""Turn values into results, by the protocol of notebooks. That needs no IPython, and is the same with it."""

from __future__ import annotations

import base64
import contextlib
import sys
from json import dumps  # By name, as a cell may replace it.
from typing import Any

import _cell_imports
import _cell_report
from _cell_report import CHART, IMAGES, JSON, MAIN, TABLE, TEXT, Forms

GIF, HTML, PDF, JAVASCRIPT = "image/gif", "text/html", "application/pdf", "application/javascript"
METHODS = {
    HTML: "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    JSON: "_repr_json_",
}
RICH_METHODS = {PDF: "_repr_pdf_", JAVASCRIPT: "_repr_javascript_"}
# Classes that cannot describe themselves, and the modules that do it for them.
FIGURES = [("matplotlib.figure", "Figure", "_cell_matplotlib"), ("plotly.basedatatypes", "BaseFigure", "_cell_plotly")]

# What a value offers, by media type. A result has only some of these.
Bundle = dict[str, Any]


def display(*values: object, **options: Any) -> Any:
    """Add values to the results of this run. The options are those of IPython.display.display."""
    if options:
        return _cell_imports.load("IPython.display").display(*values, **options)
    for value in values:
        if bundle := bundle_of(value):
            publish(bundle)
    return None


def display_main(value: object) -> None:
    """Display the value of a cell's last expression."""
    if bundle := bundle_of(value):
        publish({**bundle, MAIN: "true"} if _cell_report.current.rich else bundle)


def publish(bundle: Bundle) -> None:
    """Add a result, through IPython if that is loaded: it may be capturing them."""
    if not _cell_imports.tell("_cell_ipython", "publish", bundle):
        _cell_report.current.add(forms_of(bundle))


def ask(value: object, method: str, **options: object) -> Any:
    """Give what a method of the protocol returns, without its metadata. The plain text stands in if it fails."""
    with contextlib.suppress(Exception):
        if hasattr(type(value), method):
            form = getattr(value, method)(**options)
            return form[0] if isinstance(form, tuple) else form
    return None


def bundle_of(value: Any) -> Bundle:
    """Describe a value in every form that it offers. Give nothing if it has displayed itself."""
    bundle = shown_forms(value)
    if bundle and _cell_report.current.rich:
        bundle.update({kind: form for kind, method in RICH_METHODS.items() if (form := ask(value, method))})
        if not isinstance(value, (str, int, float)):
            bundle = {**_cell_imports.load("_cell_data").forms_of(value), **bundle}
    return bundle


def shown_forms(value: Any) -> Bundle:
    """Give the forms of a value that are meant for people."""
    for module, name, describer in FIGURES:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return dict(_cell_imports.load(describer).bundle_of(value))
    with contextlib.suppress(Exception):
        if hasattr(type(value), "_ipython_display_"):
            value._ipython_display_()
            return {}
    offered = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    bundle = dict(offered) if isinstance(offered, dict) else {}
    bundle.update(_cell_imports.tell("_cell_ipython", "registered_forms", value) or {})
    for media_type, method in METHODS.items():
        if media_type not in bundle and (form := ask(value, method)) is not None:
            bundle[media_type] = form
    if TEXT not in bundle:
        bundle[TEXT] = repr(value)
    return bundle


def forms_of(bundle: Bundle) -> Forms:
    """Give those forms of a bundle that a result can hold."""
    forms = {}
    rich = _cell_report.current.rich
    for media_type in (TEXT, GIF, *METHODS, *((*RICH_METHODS, TABLE, CHART, MAIN) if rich else ())):
        form = bundle.get(media_type)
        if isinstance(form, bytes):
            form = (base64.b64encode(form) if media_type in (GIF, PDF, *IMAGES) else form).decode(errors="replace")
        if isinstance(form, str) and media_type != JSON:
            forms[media_type] = "".join(form.split()) if media_type in IMAGES else form
    if GIF in forms:
        forms.setdefault(HTML, f'<img src="data:{GIF};base64,{forms.pop(GIF)}">')
    if JSON in bundle and forms.get(TEXT, "<").startswith("<"):  # Such a text only names the class.
        with contextlib.suppress(TypeError, ValueError):
            forms[TEXT] = dumps(bundle[JSON], indent=2, ensure_ascii=False, default=str)
    if JSON in bundle and rich:
        forms.update(_cell_imports.load("_cell_data").as_form(JSON, lambda: bundle[JSON]))
    forms.setdefault(TEXT, f"<{', '.join(map(str, bundle))}>")
    return forms
