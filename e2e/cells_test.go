package e2e

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// prints expects a clean run without results.
func (n notebook) prints(code, want string) {
	n.t.Helper()
	equal(n.t, "stdout of "+code, n.gives(code).Stdout, want)
}

// shows expects a clean run with that many results.
func (n notebook) shows(code string, count int) []api.Display {
	n.t.Helper()
	result := n.run(code)
	if len(result.Results) != count || result.ExitCode != 0 || result.Stderr != "" || result.Truncated {
		n.t.Fatalf("%q: want %d results of a clean run: %.2000s", code, count, fmt.Sprintf("%+v %+v", result, result.ContextResult))
	}
	return result.Results
}

// raises expects an error whose traceback has those parts, and no file but cells.
func (n notebook) raises(code, name string, parts ...string) api.Result {
	n.t.Helper()
	result := n.run(code)
	failure := cmp.Or(result.Error, new(api.ScriptError))
	equal(n.t, "error of "+code, fmt.Sprint(failure.Name, " ", result.ExitCode, result.ContextReset), name+" 1 false")
	contains(n.t, "traceback of "+code, failure.Traceback, parts...)
	lacks(n.t, "traceback of "+code, failure.Traceback, `.py"`, "\x1b")
	return result
}

func sizeOfPNG(t *testing.T, display api.Display) image.Point {
	t.Helper()
	return given(png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(display.PNG))))(t).Bounds().Size()
}

const hasIPython = "import sys; 'IPython' in sys.modules"

// plainCells need no IPython.
func plainCells(n notebook) {
	n.t.Helper()
	n.gives("import asyncio\nasync def twice(x):\n    await asyncio.sleep(0)\n    return 2 * x\nawait twice(2)", "4")
	n.gives("asyncio.run(twice(3))", "6")
	n.gives("async def each():\n    yield 1\nasync with asyncio.Lock():\n    async for x in each(): y = x\n[y + x async for x in each()]", "[2]")
	n.gives("queue = asyncio.Queue(); task = asyncio.create_task(queue.get())")
	n.gives("asyncio.run(twice(4))", "8")
	n.gives("queue.put_nowait(5); await task", "5")
	for range 2 {
		n.prints("await asyncio.to_thread(print, 'from a worker')", "from a worker\n")
	}
	n.raises("x = 1\nawait twice(None)", "TypeError", "line 2, in <module>", "return 2 * x")

	n.gives("\n    x = 1\n    if x:\n        x = 2\n    x", "2")
	n.raises("    x = 1\n    1 / 0", "ZeroDivisionError", "line 2", "1 / 0")
	n.raises("x = 1\n    y = 2", "IndentationError", "line 2")
	n.raises("def (", "SyntaxError", "def (")
	n.gives("x;  # quiet")
	n.gives("1  # loud;", "1")
	n.gives("from __future__ import annotations")
	n.gives("def later(x: Unknown): pass")
	n.gives("ls = 3")
	n.gives("ls", "3")

	n.gives(`class Bundle:
    def _repr_mimebundle_(self, include, exclude): return {"text/plain": "bundle", "text/html": "<p>"}, {}
class Own:
    def _ipython_display_(self): display(1, 2)`)
	equal(n.t, "a bundle", n.shows("Bundle()", 1)[0], api.Display{Text: "bundle", HTML: "<p>"})
	n.gives("Own()", "1", "2")

	for range 2 {
		n.prints("import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8'); print('é')", "é\n")
	}
	n.gives("sys.stdin = io.TextIOWrapper(sys.stdin.buffer); sys.stdin.read()", "''")

	const epoch = "import datetime; print(datetime.datetime.fromtimestamp(0).hour)"
	tokyo := n.send(api.RunRequest{Code: epoch, CallOptions: api.CallOptions{Env: map[string]string{"TZ": "Asia/Tokyo"}}})
	equal(n.t, "the hour in the call's TZ", tokyo.Stdout, "9\n")
	n.prints(epoch, "0\n")
	n.gives(hasIPython, "False")
}

func TestCellsThatNeedNoIPython(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	warmUp(t, d, s)
	n := notebook{t, s, "warm"}
	plainCells(n)
	n.gives("import pandas, matplotlib.pyplot as plt; frame = pandas.DataFrame({'a': [1]})")
	n.shows("frame.plot(); plt.show(); frame", 2)
	n.gives(hasIPython, "False")

	n.gives("import os\nasync def answer():\n    while not os.path.exists('ping'): await asyncio.sleep(0.01)\n    os.mkdir('pong')\ntask = asyncio.create_task(answer())")
	s.Write("ping", "")
	s.Until("test -e pong")

	s.Exec("rm -r /usr/lib/python3/dist-packages/IPython").OK()
	n = notebook{t, s, "without"}
	plainCells(n)
	n.raises("%time 1", "SyntaxError", "%time 1")
	n.raises("pwd", "NameError")
	n.raises("get_ipython()", "NameError")
}

func TestCellMagics(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	for name, req := range map[string]api.CreateRequest{"default": {}, "strict": strict} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := d.Create(req)
			n := notebook{t, s, "main"}
			for _, module := range []string{"code", "pdb", "traitlets", "_cell_ipython"} {
				s.Write(module+".py", "raise SystemError('a file of the workspace')")
			}
			const files = "find ~ /tmp /workspace | sort"
			before := s.Exec(files).OK().Stdout
			n.gives("import sys; In = open = 'mine'; state = lambda: (In, open, _, sys.stdout, sys.path[:], sys.excepthook); 7", "7")
			n.gives("before = state()")
			n.prints("%matplotlib inline\n%config InlineBackend.figure_format = 'retina'", "")
			n.gives("state() == before", "True")
			n.prints("%cd -q /usr\n!pwd\n%cd -q -", "/usr\n")
			s.Exec(files).Prints(before)
			s.Exec("rm *.py").OK()
			n.gives("del open")

			n.prints("word = 'hi'\nfor i in range(2):\n    !echo {word} $i", "hi 0\nhi 1\n")
			n.gives("def f(local):\n    lines = !echo {local}; echo b >&2\n    return lines\nf('a')", "['a', 'b']")
			n.gives("!exit 3\n_exit_code", "3")
			n.prints("%env STAGE=test\n!printenv STAGE", "env: STAGE=test\ntest\n")
			n.prints("%%writefile note.txt\none", "Writing note.txt\n")
			n.prints("cat note.txt", "one\n")
			for range 2 {
				n.prints("%%bash\nfor i in {1..50}; do printf 中; done", strings.Repeat("中", 50))
			}
			n.gives("%%bash --out kept\nseq 100")
			n.gives("len(kept.split())", "100")
			n.gives("%%bash --bg\ntouch behind")
			s.Until("test -e behind")
			equal(t, "a script that fails", n.run("%%bash\nexit 2").Error.Name, "CalledProcessError")
			contains(t, "%pip", n.gives("%pip --version").Stdout, "pip ")

			contains(t, "%%time", n.gives("%%time\nimport asyncio\nx = await asyncio.sleep(0, 4)\nx", "4").Stdout, "CPU times", "Wall time")
			contains(t, "%time", n.gives("%time x + 1", "5").Stdout, "Wall time")
			contains(t, "%timeit", n.gives("%timeit -n1 -r1 x").Stdout, "per loop")
			n.prints("%%capture got\nprint('a')\n!echo b\ndisplay(1)\n2", "")
			n.gives("got.stdout, [each.data for each in got.outputs]", `('a\nb\n', [{'text/plain': '1'}, {'text/plain': '2'}])`)
			help := n.shows("len?", 1)[0].Text
			contains(t, "help", help, "Return the number of items")
			lacks(t, "help", help, "\x1b")
			n.gives(">>> for i in range(3):\n...     x += i\n>>> x", "7")
			n.gives("get_ipython().run_line_magic('pwd', '')", "'/workspace'")

			n.raises("\n\n!true\nx = 1\n1 / 0", "ZeroDivisionError", "line 5", "1 / 0")
			n.raises("# a comment\n%%time\nx = 1\n1 / 0", "ZeroDivisionError", "1 / 0")
			equal(t, "stdout after an error", n.raises("%time 1 / 0\nprint('on')", "ZeroDivisionError", "%time 1 / 0").Stdout, "")
			n.raises("%nothing", "UsageError", "`%nothing` not found")
			n.raises("!true\ndef (", "SyntaxError", "line 2")

			s.Write("/tmp/edited.py", "def f(): return 1")
			n.gives("%load_ext autoreload\n%autoreload 2\nsys.path.append('/tmp')\nfrom edited import f\nf()", "1")
			s.Exec("echo 'def f(): return 2' > /tmp/edited.py; touch -d tomorrow /tmp/edited.py").OK()
			n.gives("f()", "2")
			n.gives("%run /tmp/edited.py")
			for _, forget := range []string{"%reset -f", "x = 1; globals().clear()"} {
				n.gives(forget)
				n.prints("!echo {'x' in globals()}", "False\n")
			}
		})
	}
}

func TestCellDisplays(t *testing.T) {
	t.Parallel()
	n := notebook{t, start(t, oneCPU(t)).Session(), "main"}
	contains(t, "tqdm's bar", n.run("from tqdm.notebook import tqdm\nfor _ in tqdm(range(2)): pass").Stderr, "2/2")
	n.gives("import io, PIL.Image; picture = PIL.Image.new('RGB', (30, 20)); picture.save('p.png')")
	equal(t, "a PIL image", sizeOfPNG(t, n.shows("picture", 1)[0]), image.Pt(30, 20))
	n.gives("from IPython.display import *")
	shown := n.shows("display(HTML('<b>a</b>'), Markdown('# b'), Image('p.png'), JSON({'c': [1]}), Math('d')); picture.show()", 6)
	equal(t, "HTML", shown[0].HTML, "<b>a</b>")
	equal(t, "Markdown", shown[1].Markdown, "# b")
	equal(t, "Image", sizeOfPNG(t, shown[2]), image.Pt(30, 20))
	equal(t, "JSON", strings.Join(strings.Fields(shown[3].Text), ""), `{"c":[1]}`)
	contains(t, "Math", shown[4].LaTeX, "d$")
	equal(t, "PIL's show", sizeOfPNG(t, shown[5]), image.Pt(30, 20))
	n.gives("Pretty('text')", "text")
	n.gives("display(1); clear_output(); display(2)", "2")
	n.gives("for i in range(100): display(i); clear_output(wait=True)", "99")
	n.gives("handle = display(1, display_id=True); display(2); handle.update(3)", "3", "2")
	equal(t, "a raw bundle", n.shows("display({'text/html': '<p>'}, raw=True)", 1)[0], api.Display{Text: "<text/html>", HTML: "<p>"})
	n.gives("get_ipython().display_formatter.formatters['text/html'].for_type(range, lambda r: '<hr>');")
	equal(t, "a registered form", n.shows("range(2)", 1)[0], api.Display{Text: "range(0, 2)", HTML: "<hr>"})

	n.gives("import pandas, seaborn, plotly.express as px; frame = pandas.DataFrame({'day': [1, 2], 'sales': [30, 40]})")
	contains(t, "df.style", n.shows("frame.style.highlight_max()", 1)[0].HTML, "<table", "yellow")
	sizeOfPNG(t, n.shows("seaborn.relplot(frame, x='day', y='sales', height=2);", 1)[0])
	n.gives("chart = px.bar(frame, x='day', y='sales', title='Takings')")
	for _, code := range []string{"chart.show()", "chart", "display(chart)", "chart.show(renderer='notebook')"} {
		chart := n.shows(code, 1)[0]
		contains(t, "HTML of "+code, chart.HTML, "Plotly.newPlot", "Takings")
		contains(t, "text of "+code, chart.Text, "Takings", "bar x=[1, 2] y=[30, 40]")
	}
	large := n.run("px.line(y=range(200_000))")
	contains(t, "stderr", large.Stderr, "left out all but the plain text", "plotly figure")
	contains(t, "its text", large.Results[0].Text, "200000 in all")
}

func TestCellFiguresFitTheirRoom(t *testing.T) {
	t.Parallel()
	n := notebook{t, start(t, oneCPU(t)).Session(), "main"}
	n.gives(`import numpy, matplotlib.pyplot as plt
def noise(inches):
    plt.figure(figsize=(inches, inches)).figimage(numpy.random.rand(inches * 100, inches * 100, 3))`)
	sizeOfPNG(t, n.shows("plt.plot([1, 2]); plt.show(); plt.savefig('after.png')", 1)[0])
	points := n.shows("plt.figure(figsize=(12, 8)); plt.scatter(*numpy.random.rand(2, 20_000), c=numpy.random.rand(20_000, 3));", 1)
	if size := sizeOfPNG(t, points[0]); size.X < 600 {
		t.Errorf("20,000 points in %v pixels", size)
	}
	several := n.shows("for _ in range(3): noise(8); plt.show()\n'after'", 4)
	for _, figure := range several[:3] {
		if size := sizeOfPNG(t, figure); size.X < 300 || size.X >= 800 || size.X != size.Y {
			t.Errorf("one of three large figures has %v pixels", size)
		}
	}

	cramped := n.send(api.RunRequest{Code: "noise(3); 'text'", CallOptions: api.CallOptions{MaxOutputBytes: 1000}})
	equal(t, "results, and truncated", fmt.Sprint(cramped.Results, cramped.Truncated), fmt.Sprint([]api.Display{{Text: "'text'"}}, true))
	contains(t, "stderr", cramped.Stderr, "left out a result, <Figure size 300x300", "output cap")
	contains(t, "stderr", n.run("display(*range(100))").Stderr, "left out a result, 64: a run has at most 64", "left out 26 more")
}

func TestCellShowsFiguresOfAPyplotThatCameWithAnotherPackage(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy,pylab")
	s := d.Session()
	warmUp(t, d, s)
	n := notebook{t, s, "main"}
	n.prints(preloads("numpy"), "True\n")
	sizeOfPNG(t, n.shows("import pylab; pylab.plt.plot([1]); pylab.plt.show(); 'after'", 2)[0])
}

func TestCellTasksRunHoweverTheyAreStarted(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	n := notebook{t, s, "main"}
	n.gives("import asyncio, os\nasync def make(name): os.mkdir(name)\ntask = asyncio.get_event_loop().create_task(make('one'))")
	s.Until("test -d one")
	n.gives("asyncio.run(make('two'))")
	n.gives("task = asyncio.ensure_future(make('three'))")
	s.Until("test -d three")
}

func TestCellSurvivesATextFarOutsideItsFigure(t *testing.T) {
	t.Parallel()
	n := notebook{t, start(t, oneCPU(t)).Session(), "main"}
	size := sizeOfPNG(t, n.shows("import matplotlib.pyplot as plt; plt.plot([0, 1]); plt.text(40, 40, 'x');", 1)[0])
	if size.X*size.Y > 17_000_000 {
		t.Errorf("the image has %v pixels", size)
	}
}

func TestCellFindsWhatWasInstalled(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	n := notebook{t, s, "main"}
	s.Write("/tmp/wheel.py", `import sys, zipfile
name = sys.argv[1]
with zipfile.ZipFile(f"/tmp/{name}-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr(f"{name}.pth", f"{name}_files")
    wheel.writestr(f"{name}_files/{name}.py", "")
    wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1")
    wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
    wheel.writestr(f"{name}-1.dist-info/RECORD", "")`)
	s.Exec("python3 /tmp/wheel.py one && python3 /tmp/wheel.py two").OK()
	n.raises("import one", "ModuleNotFoundError")
	s.Exec("pip install --no-index --user /tmp/one-*.whl").OK()
	n.gives("import one")
	n.gives("import os; os.system('pip install -q --no-index /tmp/two-*.whl'); import two")
	s.Write("sub/three.py", "")
	n.gives("os.chdir('sub'); import three")
}

func TestInterruptStopsEveryKindOfCell(t *testing.T) {
	s := start(t).Session()
	n := notebook{t, s, "main"}
	n.gives("import asyncio, time, IPython; x = 1")
	for code, line := range map[string]string{
		"!sleep 100 | cat\nx = 2": "!sleep 100",
		"y = !sleep 100\nx = 2":   "y = !sleep 100",
		"%%bash\nsleep 100":       "%%bash",
		"%time time.sleep(100)":   "%time",
		"try: await asyncio.sleep(100)\nfinally: await asyncio.sleep(0); tidy = True": "await asyncio.sleep(100)",
		"await asyncio.sleep(0); time.sleep(100)":                                     "time.sleep(100)",
	} {
		result := n.send(api.RunRequest{Code: code, TimeoutSeconds: 1})
		equal(t, code, fmt.Sprint(result.Status, " ", result.ContextReset), "timed_out false")
		contains(t, "stderr of "+code, result.Stderr, "KeyboardInterrupt", line)
		n.gives("await asyncio.sleep(0, x)", "1")
	}
	n.gives("tidy", "True")
	s.Until("! pgrep -x sleep")
}
