//go:build bench

package bench

import (
	"fmt"
	"image/color"
	"image/png"
	"strings"
	"testing"
)

// script is a shell command as an agent sends it.
type script struct {
	name, command, want string
	// image is the PNG that the command saves, if any.
	image string
}

const sales = `date,region,item,units,price
2024-01-05,north,tea,10,3.0
2024-01-19,south,cake,4,4.5
2024-02-02,north,cake,6,4.5
2024-02-16,east,tea,8,3.0
2024-03-01,south,tea,,3.0
2024-03-15,east,pie,5,6.0
`

// workspace holds the files that the scripts need.
var workspace = map[string]string{
	"sales.csv": sales,
	"notes.txt": "title\nfirst draft\nend\n",

	"revenue.py": `import pandas as pd

df = pd.read_csv("sales.csv")
df["revenue"] = df["units"] * df["price"]
print(df.groupby("region")["revenue"].sum().sort_values(ascending=False).to_dict())
`,
	"project/monthly.py": `#!/usr/bin/env python3
"""Units sold in each month."""
import argparse
import sys
from pathlib import Path


def load(path):
    import pandas as pd

    return pd.read_csv(path, parse_dates=["date"]).dropna()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path)
    df = load(parser.parse_args().input)
    for month, units in df.groupby(df["date"].dt.strftime("%Y-%m"))["units"].sum().items():
        print(f"{month}: {units:.0f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
`,
	"reports/__init__.py": "",
	"reports/pivot.py": `import os
import warnings

warnings.filterwarnings("ignore")
source = os.environ.get("SALES", "sales.csv")

import numpy as np
import pandas as pd

table = pd.read_csv(source).pivot_table(index="region", columns="item", values="units", aggfunc="sum", fill_value=0)
print(table.shape, int(np.sum(table.to_numpy())))
`,

	"sine.py": `import numpy as np
import matplotlib.pyplot as plt

x = np.linspace(0, 2 * np.pi, 200)
plt.plot(x, np.sin(x), label="sin")
plt.title("A sine wave")
plt.legend()
plt.savefig("sine.png")
print("saved")
`,
	"project/chart.py": `import sys


def draw(source, target):
    import pandas as pd

    totals = pd.read_csv(source).groupby("item")["units"].sum()
    ax = totals.plot(kind="bar", title="Units by item", rot=0)
    ax.figure.savefig(target)
    return len(totals)


if __name__ == "__main__":
    print(draw(*sys.argv[1:]), "bars")
`,
}

var pandasScripts = []script{
	{name: "a file", command: "python3 revenue.py", want: "{'north': 57.0, 'east': 54.0, 'south': 18.0}\n"},
	{name: "after cd, imported in a function", command: "cd project && python monthly.py ../sales.csv", want: "2024-01: 14\n2024-02: 14\n2024-03: 5\n"},
	{name: "-m, imported after other statements", command: "python3 -m reports.pivot", want: "(3, 3) 33\n"},
	{name: "-c", want: "(6, 5) 1\n4.0\n", command: `python3 -c "
import pandas as pd
df = pd.read_csv('sales.csv')
print(df.shape, df.isna().sum().sum())
print(df.describe().loc['mean', 'price'])
" 2>&1`},
	{name: "a here-document", want: "item  units\n tea   10.0\n tea    8.0\n", command: `python3 - <<'EOF'
from pandas import read_csv
best = read_csv("sales.csv").nlargest(2, "units")
print(best[["item", "units"]].to_string(index=False))
EOF`},
	{
		name: "a pipeline", want: "tea,3\n",
		command: `cat sales.csv | python3 -c 'import sys, pandas; print(pandas.read_csv(sys.stdin)["item"].value_counts().to_csv())' | grep tea`,
	},
}

// smallScripts use the standard library only. The first four list, read, edit and search, as an agent framework's file tools do.
var smallScripts = []script{
	{name: "list a folder", want: `{"path": "notes.txt", "is_dir": false}` + "\n", command: `python3 -c "
import os
import json
import base64

path = base64.b64decode('Lg==').decode('utf-8')
try:
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name.startswith('notes'):
                print(json.dumps({'path': entry.name, 'is_dir': entry.is_dir(follow_symlinks=False)}))
except (FileNotFoundError, PermissionError):
    pass
" 2>&1`},
	{name: "read lines", want: "     1\ttitle\n     2\tfirst draft\n", command: `python3 -c "
import codecs, os, stat, sys

path = 'notes.txt'
if not stat.S_ISREG(os.stat(path).st_mode):
    print('Error: not a file')
    sys.exit(1)
with open(path, 'rb') as f:
    lines = codecs.decode(f.read(), 'utf-8').splitlines()
for number, line in enumerate(lines[:2], 1):
    print(f'{number:6d}\t{line}')
" 2>&1`},
	{name: "edit, with a here-document", want: `{"count": 1}` + "\n", command: `python3 -c "
import sys, base64, json

edit = json.loads(base64.b64decode(sys.stdin.read().strip()))
with open(edit['path']) as f:
    text = f.read()
with open('edited.txt', 'w') as f:
    f.write(text.replace(edit['old'], edit['new']))
print(json.dumps({'count': text.count(edit['old'])}))
" 2>&1 <<'EOF'
eyJwYXRoIjogIm5vdGVzLnR4dCIsICJvbGQiOiAiZmlyc3QiLCAibmV3IjogImxhc3QifQ==
EOF`},
	{name: "glob", want: fmt.Sprintln("sales.csv", len(sales), "True"), command: `python3 -c "
import fnmatch, glob, os, time

for path in sorted(glob.glob('**/*', recursive=True)):
    if fnmatch.fnmatch(path, '*.csv'):
        info = os.stat(path)
        print(path, info.st_size, info.st_mtime < time.time() + 60)
" 2>&1`},
	{name: "arithmetic", command: `python -c 'print(sum(n * n for n in range(1000)))'`, want: "332833500\n"},
	{
		name: "a pipeline", want: "[('tea', 3)]\n",
		command: `cat sales.csv | python3 -c 'import collections, csv, sys; print(collections.Counter(row["item"] for row in csv.DictReader(sys.stdin)).most_common(1))'`,
	},
}

var plotScripts = []script{
	{name: "a file", command: "python3 sine.py", want: "saved\n", image: "sine.png"},
	{name: "after cd, pandas' own plot", command: "cd project && python chart.py ../sales.csv ../bars.png", want: "3 bars\n", image: "bars.png"},
	{name: "a here-document that picks Agg", want: "1000\n", image: "histogram.png", command: `python3 <<'EOF'
import random
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt

random.seed(1)
fig, ax = plt.subplots(figsize=(8, 5))
counts, _, _ = ax.hist([random.gauss(0, 1) for _ in range(1000)], bins=20, edgecolor="black")
ax.set_xlabel("Value")
ax.set_ylabel("Count")
fig.tight_layout()
fig.savefig("histogram.png", dpi=100)
print(int(counts.sum()))
EOF`},
	{name: "-c, imported after other statements", want: "5 points\n", image: "scatter.png", command: `python3 -c "
import csv
rows = [row for row in csv.DictReader(open('sales.csv')) if row['units']]
from matplotlib import pyplot as plt
plt.scatter([float(row['price']) for row in rows], [int(row['units']) for row in rows])
plt.grid(True)
plt.savefig('scatter.png', bbox_inches='tight')
plt.close()
print(len(rows), 'points')
" 2>&1`},
}

// checkPlot expects a whole PNG with something drawn on it.
func checkPlot(t *testing.T, content string) {
	t.Helper()
	picture, err := png.Decode(strings.NewReader(content))
	check(t, err)
	size, colours := picture.Bounds().Size(), map[color.Color]bool{}
	for y := range size.Y {
		colours[picture.At(size.X/2, y)] = true
	}
	if size.X < 400 || size.Y < 300 || len(colours) < 3 {
		t.Fatalf("a plot of %v pixels with %d colours down its middle", size, len(colours))
	}
}
