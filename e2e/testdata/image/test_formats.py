"""Runs in the default image: pandas reads and writes each ordinary format."""

from __future__ import annotations

import io
import sqlite3

import pandas as pd
import pytest

TABLE = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2.5, 4.5, 6.5, 8.5], "name": ["a", "b", "é", "中"]})


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", None])
def test_parquet(compression: str | None) -> None:
    import duckdb

    table = TABLE.assign(day=pd.date_range("2024-01-01", periods=4))
    table.to_parquet("pandas.parquet", compression=compression)
    assert pd.read_parquet("pandas.parquet").equals(table)
    duckdb.sql("copy (from 'pandas.parquet') to 'duckdb.parquet'")
    assert pd.read_parquet("duckdb.parquet").equals(table)


def test_duckdb_reads_frames() -> None:
    import duckdb

    assert duckdb.from_df(TABLE).sum("x").df().iloc[0, 0] == 10


@pytest.mark.parametrize(("name", "engine"), [("t.xlsx", "openpyxl"), ("t.xlsx", "xlsxwriter"), ("t.ods", None)])
def test_spreadsheets(name: str, engine: str | None) -> None:
    TABLE.to_excel(name, index=False, engine=engine)
    assert pd.read_excel(name).equals(TABLE)


def test_adding_a_sheet_needs_no_engine() -> None:
    TABLE.to_excel("t.xlsx", sheet_name="first")
    with pd.ExcelWriter("t.xlsx", mode="a") as writer:
        TABLE.to_excel(writer, sheet_name="second")
    assert pd.ExcelFile("t.xlsx").sheet_names == ["first", "second"]


def test_old_excel() -> None:
    # A BIFF2 sheet: its start, the code page, the integer 7 in A1, and its end.
    sheet = bytes.fromhex("0900040007001000 42000200e404 02000900000000000000000700 0a000000")
    assert pd.read_excel(io.BytesIO(sheet), header=None).iloc[0, 0] == 7


def test_markup() -> None:
    for flavor in ("lxml", "bs4"):
        assert pd.read_html(io.StringIO(TABLE.to_html(index=False)), flavor=flavor)[0].equals(TABLE)
    assert pd.read_xml(io.StringIO(TABLE.to_xml(index=False))).equals(TABLE)
    assert "background-color" in TABLE.style.background_gradient().to_html()
    assert "|---" in TABLE.to_markdown()
    assert r"\begin{tabular}" in TABLE.to_latex()


def test_sql() -> None:
    for connection in (sqlite3.connect(":memory:"), "sqlite:///t.db"):
        TABLE.to_sql("t", connection, index=False)
        assert pd.read_sql("select * from t", connection).equals(TABLE)
