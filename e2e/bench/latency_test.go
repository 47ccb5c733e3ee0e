//go:build bench

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const (
	data     = "item,price\ntea,3\ncake,4\n"
	oneLiner = `import pandas as pd; print(pd.read_csv("data.csv")["price"].sum())`
	// unrehearsed does what the warm Python's own warm-up never has.
	unrehearsed = `import pandas as pd
df = pd.read_csv("data.csv").assign(day=pd.to_datetime(["2024-01-01", "2024-01-02"]))
print(len(df.merge(df, on="item").pivot_table(index="item", values="price_x").rolling(1).max().to_json()))`
)

func story(create func() sandbox) {
	s := create()
	s.write("data.csv", data)
	s.exec(`awk -F, 'NR>1 {s+=$2} END {print s}' data.csv`, "7\n")
	s.python(oneLiner, "7\n")
	s.delete()
}

// creates times create alone.
func creates(n int, between func(), create func() sandbox) times {
	var last sandbox
	ts := measure(n, func() {
		if last != nil {
			last.delete()
		}
		between()
	}, func() { last = create() })
	last.delete()
	return ts
}

// pythonUser runs Python before its end, since templates are for sessions that do.
type pythonUser struct{ sandbox }

func (s pythonUser) delete() {
	s.python("import numpy", "")
	s.sandbox.delete()
}

// call is one that is timed n times in a session.
type call struct {
	what    string
	n       int
	between func()
	goal    float64
	send    func(sandbox)
}

func (c call) measure(n int, s sandbox) times { return measure(n, c.between, func() { c.send(s) }) }

func calls(t *testing.T) []call {
	return []call{
		{"exec `true`", 200, nil, 5, func(s sandbox) { s.exec("true", "") }},
		{"write a small file", 200, nil, 25, func(s sandbox) { s.write("data.csv", data) }},
		{"read a small file", 200, nil, 25, func(s sandbox) {
			if got := s.fetch("data.csv"); got != data {
				t.Fatalf("read %q, want %q", got, data)
			}
		}},
		{"pandas one-liner, 0.5 s apart", 20, settle, 100, func(s sandbox) { s.python(oneLiner, "7\n") }},
		{"the same, back to back", 20, nil, 12, func(s sandbox) { s.python(oneLiner, "7\n") }},
		{"pandas work that no warm-up did", 12, settle, 0, func(s sandbox) { s.python(unrehearsed, "34\n") }},
	}
}

func TestCalls(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	service.awaitPool()
	ours, theirs := service.create(api.CreateRequest{}), newBaseline(t, service.daemon).create()
	defer theirs.delete()
	service.awaitPool()
	for _, c := range calls(t) {
		compare(c.what, c.measure(c.n, ours), c.measure(max(c.n/4, 3), theirs), c.goal)
	}
}

func TestCreates(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	baseline := newBaseline(t, service.daemon)
	ours, theirs := service.sandbox, baseline.sandbox
	warm := service.awaitPool

	fromPool, stories := creates(12, warm, ours), measure(12, warm, func() { story(ours) })
	service.daemon.Set("SANDBOX_POOL_SIZE=0")
	service.daemon.Restart()
	cold := creates(12, settle, theirs)
	compare("create, from the pool", fromPool, cold, 25)
	compare("create with an empty pool, by a plain boot", creates(12, settle, ours), cold, 0.9)
	service.daemon.Set(harness.WithTemplates)
	service.daemon.Restart()
	service.daemon.AwaitTemplate()
	restores := creates(12, settle, func() sandbox { return pythonUser{ours()} })
	service.expectRestored(len(restores))
	compare("create with an empty pool, from a template", restores, cold, 0.9)
	compare("create, write, awk, pandas, delete", stories, measure(3, settle, func() { story(theirs) }), 25)
}

func TestNetworkedCreate(t *testing.T) {
	d := harness.NewWorld(t).Start("SANDBOX_POOL_SIZE=0")
	service := service{t, d, d.Client()} // Only the harness's client can dial into a world.
	plain := creates(15, settle, service.sandbox)
	networked := creates(15, settle, func() sandbox { return service.create(api.CreateRequest{Network: true}) })
	ratio := networked.median() / plain.median()
	figure("A create by a plain boot, with a network", fmt.Sprintf("%.0f ms, %.2f times one without", networked.median(), ratio), "1.5"+missed(ratio > 1.5))
}

func TestNumpy(t *testing.T) {
	const job = `import time, numpy as np
a = np.arange(1e6).reshape(1000, 1000) % 7
def once():
    began = time.perf_counter(); a @ a; np.sort(np.sin(a), axis=1)
    return time.perf_counter() - began
print(sorted(once() for _ in range(21))[10])`
	d := harness.Start(t)
	seconds := func(text string) float64 {
		n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		check(t, err)
		return n
	}
	inside, outside := seconds(d.Session().Run(job).OK().Stdout), seconds(newBaseline(t, d).native(job))
	figure("A CPU-bound numpy job", fmt.Sprintf("%.2f times as long as outside a sandbox", inside/outside), "")
}
