"""An analyst's job in notebook cells: a messy spreadsheet and Parquet go in, and plots and a table come back."""

import io
import re
import statistics
import struct
import unittest
import zipfile
from xml.etree import ElementTree

from llm_sandbox import Sandbox

# Each region's sales are its base, plus three times what was spent on advertising, plus a little noise.
BASES = {"华东": 5000, "华北": 3000, "华南": 4000}
ROWS = [
    (region, month, spend, base + 3 * spend + (month * 7 + base // 1000) % 11)
    for region, base in BASES.items()
    for month in range(1, 13)
    for spend in [100 + (month * month * 37 + base // 100) % 400]
]
MISSING = ("华北", 2)
KNOWN = [row for row in ROWS if row[:2] != MISSING]

MAKE_INPUTS = f"""
import openpyxl, pandas

rows = {ROWS!r}
book = openpyxl.Workbook()
book.active.title = "说明"
sheet = book.create_sheet("销售")
for row in (["2025年销售报表"], ["单位：元"], [], ["地区", "月份", " 销售额 "]):
    sheet.append(row)
sheet.merge_cells("A1:C1")
for region, month, _, sales in rows:
    amount = "—" if (region, month) == {MISSING!r} else [sales, f"{{sales:,}}", f" ¥{{sales:,}}.00"][month % 3]
    sheet.append([region, f"{{month}}月", amount])
    if month == 12:
        sheet.merge_cells(f"A{{sheet.max_row - 11}}:A{{sheet.max_row}}")
sheet.append(["合计", None, "=SUM(C5:C40)"])
book.save("sales.xlsx")
pandas.DataFrame([row[:3] for row in reversed(rows)], columns=["region", "month", "spend"]).to_parquet("ads.parquet")
"""


def fitted_slope():
    """Give the least-squares slope with an intercept for each region, worked out without the sandbox."""
    above = below = 0
    for region in BASES:
        spends, sales = zip(*(row[2:] for row in KNOWN if row[0] == region))
        centred = [spend - statistics.mean(spends) for spend in spends]
        above += sum(x * y for x, y in zip(centred, sales))
        below += sum(x * x for x in centred)
    return above / below


def size_of(png):
    assert png.startswith(b"\x89PNG\r\n\x1a\n") and png.endswith(b"IEND\xaeB`\x82"), png[:20]
    return struct.unpack(">II", png[16:24])


class Analyst(unittest.TestCase):
    def cell(self, code):
        """Run a cell that must draw no warning, such as one of a missing glyph."""
        result = self.s.run(code, context="notebook")
        self.assertEqual((result.error, result.stderr, result.exit_code), (None, "", 0))
        self.assertFalse(result.truncated or result.context_reset, result)
        return result

    def test_job(self):
        # Only a sandbox has the libraries that write the user's two files.
        with Sandbox() as office:
            office.run(MAKE_INPUTS).check()
            workbook, parquet = office.files.read("sales.xlsx"), office.files.read("ads.parquet")
        with Sandbox() as self.s:
            self.s.files.write("data/销售报表.xlsx", workbook)
            self.s.files.write("data/ads.parquet", parquet)
            self.explore()
            self.clean_and_join()
            self.fit()
            self.plot()
            self.report()

    def explore(self):
        listing = self.cell("%matplotlib inline\nimport numpy as np, pandas as pd\n!ls data")
        self.assertEqual(listing.stdout.split(), ["ads.parquet", "销售报表.xlsx"])
        sheets = self.cell("book = pd.ExcelFile('data/销售报表.xlsx')\nbook.sheet_names")
        self.assertEqual(sheets.results[0].text, "['说明', '销售']")
        self.assertIn("<td>2025年销售报表</td>", self.cell("book.parse('销售', header=None).head(6)").results[0].html)

        # The first try trips over the spaces in a heading. The traceback says so, and the variables stay.
        slip = self.s.run("raw = book.parse('销售', header=3)\nraw['销售额'].sum()", context="notebook")
        self.assertEqual((slip.error.name, slip.error.message), ("KeyError", "'销售额'"))
        self.assertIn("raw['销售额'].sum()", slip.error.traceback)

    def clean_and_join(self):
        cleaned = self.cell("""
sales = raw.rename(columns=str.strip).set_axis(["region", "month", "sales"], axis=1)
sales["region"] = sales["region"].ffill()
sales = sales[sales["region"] != "合计"].copy()
sales["month"] = sales["month"].str.removesuffix("月").astype(int)
sales["sales"] = pd.to_numeric(sales["sales"].astype(str).str.replace(r"[¥,\\s]", "", regex=True), errors="coerce")
len(sales), int(sales["sales"].isna().sum()), int(sales["sales"].sum())
""")
        self.assertEqual(cleaned.results[0].text, repr((36, 1, sum(row[3] for row in KNOWN))))

        joined = self.cell(
            """%%time
ads = pd.read_parquet("data/ads.parquet")
df = sales.merge(ads, on=["region", "month"], validate="one_to_one").dropna()
df[["region", "month", "spend", "sales"]].astype({"sales": int}).values.tolist() == """
            + repr([list(r) for r in KNOWN])
        )
        self.assertEqual(joined.results[0].text, "True")
        self.assertIn("Wall time", joined.stdout)

        spent = self.cell("""
import duckdb
duckdb.sql("select sum(ads.spend) from df join 'data/ads.parquet' ads using (region, month)").fetchone()
""")
        self.assertEqual(spent.results[0].text, f"({sum(row[2] for row in KNOWN)},)")

    def fit(self):
        fit = self.cell("""
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression

model = smf.ols("sales ~ spend + C(region)", data=df).fit()
features = pd.get_dummies(df[["spend", "region"]], drop_first=True)
print(model.params["spend"], LinearRegression().fit(features, df["sales"]).coef_[0])
model.summary()
""")
        self.assertEqual([round(float(slope), 6) for slope in fit.stdout.split()], [round(fitted_slope(), 6)] * 2)
        self.assertIn("OLS Regression Results", fit.results[0].html)
        self.assertIn(f"{fitted_slope():.4f}", fit.results[0].text)

    def plot(self):
        plots = self.cell("""
import matplotlib.pyplot as plt
import seaborn as sns

df.groupby("region")["sales"].sum().plot.bar(title="各地区销售额", rot=0, figsize=(8, 3))
plt.show()

sns.set_theme(style="whitegrid")
fig, ax = plt.subplots(figsize=(5, 5))
sns.scatterplot(df, x="spend", y="sales", hue="region", ax=ax).set(xlabel="广告支出", ylabel="销售额")
fig.savefig("拟合.png", dpi=100)
plt.show()
""")
        (wide, low), (width, height) = (size_of(display.png) for display in plots.results)
        self.assertGreater(wide / low, 2)
        self.assertAlmostEqual(width / height, 1, delta=0.2)
        self.assertEqual(size_of(self.s.files.read("拟合.png")), (500, 500))

        lines = self.cell("import plotly.express as px\npx.line(df, x='month', y='sales', color='region').show()")
        (chart,) = lines.results
        self.assertIn("Plotly.newPlot", chart.html)
        for region in BASES:
            self.assertIn(region, chart.text)

    def report(self):
        report = self.cell("""
from IPython.display import Markdown, display

table = df.groupby("region").agg(月数=("month", "size"), 销售额=("sales", "sum")).astype(int)
table.to_excel("汇总.xlsx")
display(Markdown(f"**{table['销售额'].idxmax()}** sold most"))
table.style.format("{:,}")
""")
        totals = {region: [row[3] for row in KNOWN if row[0] == region] for region in sorted(BASES)}
        verdict, table = report.results
        self.assertEqual(verdict.forms["text/markdown"], "**华东** sold most")
        cells = re.findall(r"<td[^>]*>([^<]*)</td>", table.html)
        self.assertEqual(cells, [f"{n:,}" for sales in totals.values() for n in (len(sales), sum(sales))])

        with zipfile.ZipFile(io.BytesIO(self.s.files.read("汇总.xlsx"))) as workbook:
            sheet = ElementTree.fromstring(workbook.read("xl/worksheets/sheet1.xml"))
        stored = [sheet.findtext(f".//{{*}}c[@r='C{row}']/{{*}}v") for row in (2, 3, 4)]
        self.assertEqual(stored, [str(sum(sales)) for sales in totals.values()])
