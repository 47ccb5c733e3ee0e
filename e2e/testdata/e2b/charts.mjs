import assert from 'node:assert/strict'
import { test } from 'node:test'
import { interpreter, shareSandbox } from './sdk.mjs'

let sandbox
shareSandbox(interpreter.Sandbox, {}, (made) => (sandbox = made))

async function chartOf(code) {
  const cell = await sandbox.runCode(`import matplotlib.pyplot as plt, numpy as np, pandas as pd\n${code}\nplt.show()`)
  assert.deepEqual([cell.error, cell.logs.stderr.filter((line) => line.includes('llm-sandbox')), cell.results.length], [undefined, [], 1])
  assert.ok(cell.results[0].png.startsWith('iVBOR'))
  return cell.results[0].chart
}
const pick = (from, ...names) => names.map((name) => from[name])
const rows = (chart) => chart.elements.map((each) => Object.values(each))

test('lines, with their labels, units and scales', async () => {
  const chart = await chartOf(`
plt.plot([1, 10], [3, np.nan], label="first"); plt.plot([1, 100], [5, 6]); plt.axhline(4); plt.scatter([1], [3])
plt.xscale("log"); plt.title("Speed"); plt.xlabel("Time (s)"); plt.ylabel("Height")`)
  assert.deepEqual(
    pick(chart, 'type', 'title', 'x_label', 'x_unit', 'y_label', 'y_unit', 'x_scale', 'y_scale'),
    ['line', 'Speed', 'Time (s)', 's', 'Height', null, 'log', 'linear'],
  )
  assert.deepEqual(rows(chart), [['first', [[1, 3], [10, null]]], ['Line 1', [[1, 5], [100, 6]]]])
  assert.ok(chart.x_ticks.includes(10) && chart.y_ticks.length === chart.y_tick_labels.length)
})

test('several plots, with dates and names on their axes', async () => {
  const chart = await chartOf(`
days = pd.date_range("2024-01-01", periods=2)
figure, (a, b, c, d) = plt.subplots(1, 4); figure.suptitle("All")
a.plot(days.to_pydatetime(), ["low", "high"]); pd.Series([1, 2], days).plot(ax=b)
figure.colorbar(c.scatter([1, 2, 3, 4], [3, 4, 5, 6], c=range(4), label="dots")); c.plot([1, 2], [3, 4]); d.imshow([[1]])`)
  assert.deepEqual([chart.type, chart.title, chart.elements.map((each) => each.type)], ['superchart', 'All', ['line', 'line', 'scatter', 'unknown']])
  const [a, b, c] = chart.elements
  assert.deepEqual([a.x_scale, a.y_scale, a.elements[0].points[1]], ['datetime', 'categorical', ['2024-01-02T00:00:00+00:00', 'high']])
  assert.deepEqual([b.x_scale, b.elements[0].points[1]], ['datetime', ['2024-01-02T00:00:00', 2]])
  assert.deepEqual(rows(c), [['dots', [[1, 3], [2, 4], [3, 5], [4, 6]]]])
})

test('bars, upright, lying and in groups', async () => {
  const { elements } = await chartOf(`
_, (a, b, c) = plt.subplots(1, 3)
a.bar(["x", "y"], [1, -2], label="sales", yerr=[1, 1]); b.barh([20240101, 20240102], [3, 4])
pd.DataFrame({"p": [5, 6], "q": [7, 8]}, ["m", "n"]).plot.bar(ax=c)`)
  assert.deepEqual(elements.map((each) => [each.type, rows(each)]), [
    ['bar', [['x', 'sales', 1], ['y', 'sales', -2]]],
    ['bar', [['20240101', 'Group 0', 3], ['20240102', 'Group 0', 4]]],
    ['bar', [['m', 'p', 5], ['n', 'p', 6], ['m', 'q', 7], ['n', 'q', 8]]],
  ])
})

test("seaborn's groups have their names", async () => {
  const { elements } = await chartOf(`
import seaborn as sns
frame = pd.DataFrame({"x": [1, 2, 1, 2, 3], "y": [1, 2, 3, 4, 5], "kind": list("ppqqq")})
_, (a, b, c) = plt.subplots(1, 3)
sns.histplot(frame, x="y", hue="kind", bins=1, ax=a)
sns.lineplot(frame, x="x", y="y", hue="kind", errorbar=None, ax=b); sns.scatterplot(frame, x="x", y="y", hue="kind", ax=c)`)
  assert.deepEqual(rows(elements[0]).toSorted(), [['3', 'p', 2], ['3', 'q', 3]])
  for (const chart of elements.slice(1)) assert.deepEqual(rows(chart), [['p', [[1, 1], [2, 2]]], ['q', [[1, 3], [2, 4], [3, 5]]]])
})

test('data that does not fit costs a figure nothing', async () => {
  const cell = await sandbox.runCode('display({"b": 1}, pd.DataFrame({"c": ["c" * 8370] * 1000})); plt.plot([1, 2]);')
  assert.deepEqual(cell.results.map((each) => each.formats()), [['json'], ['html'], ['png']])
  assert.equal(Buffer.from(cell.results[2].png, 'base64').readUInt32BE(16) > 500, true)
  assert.match(cell.logs.stderr.join(''), /left out the data of a result/)
})

test('a pie', async () => {
  const chart = await chartOf('plt.pie([1, 3], labels=["a", "b"], autopct="%d", shadow=True)')
  assert.deepEqual([chart.type, rows(chart)], ['pie', [['a', 90, 1], ['b', 270, 1]]])
})

test('boxes, however they are drawn', async () => {
  const { elements } = await chartOf(`
data = {"a": [1, 2, 3, 4, 5], "b": [-90, 4, 5, 6, 90]}
_, (a, b, c, d) = plt.subplots(1, 4)
a.boxplot(data.values(), tick_labels=data.keys(), showmeans=True)
b.boxplot(data.values(), tick_labels=data.keys(), vert=False, patch_artist=True)
pd.DataFrame(data).plot.box(ax=c)
d.plot([0, 1, 1, 0, 0], [0, 0, 1, 1, 0])`)
  assert.deepEqual(elements.map((each) => each.type), ['box_and_whisker', 'box_and_whisker', 'box_and_whisker', 'line'])
  for (const chart of elements.slice(0, 3)) assert.deepEqual(rows(chart), [['a', 1, 2, 3, 4, 5, []], ['b', 4, 4, 5, 6, 6, [-90, 90]]])
})

test("IPython's forms and commands", async () => {
  const cell = await sandbox.runCode('!echo shell\nfrom IPython.display import JSON, Javascript, Markdown\ndisplay(JSON({"a": 1}), Javascript("1"))\nMarkdown("# a")')
  assert.deepEqual([cell.logs.stdout.join(''), ...cell.results.map((each) => [each.formats(), each.isMainResult])], [
    'shell\n', [['json'], false], [['javascript'], false], [['markdown'], true],
  ])
})
