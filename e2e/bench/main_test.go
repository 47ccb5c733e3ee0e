//go:build bench

// Package bench measures the daemon over HTTP, beside a baseline in the same
// run. Run it with sudo make bench, on a machine that does nothing else.
package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// The tables are printed last, as Markdown.
var comparisons, figures []string

func TestMain(m *testing.M) {
	code := harness.Main(m)
	if len(comparisons) > 0 {
		fmt.Println("\n| In ms | p50 | p99 | Baseline p50 | Baseline p99 | Times as fast | Goal |\n|---|--:|--:|--:|--:|--:|--:|")
	}
	for _, row := range comparisons {
		fmt.Println(row)
	}
	if len(figures) > 0 {
		fmt.Println("\n| What | Measured | Goal |\n|---|---|---|")
	}
	for _, row := range figures {
		fmt.Println(row)
	}
	os.Exit(code)
}

// times are sorted.
type times []time.Duration

func (ts times) ms(quantile float64) float64 {
	return float64(ts[min(int(quantile*float64(len(ts))), len(ts)-1)]) / float64(time.Millisecond)
}

func (ts times) median() float64 { return ts.ms(0.5) }

// measure times work n times. between, which may be nil, runs before each and is not timed.
func measure(n int, between, work func()) times {
	ts := make(times, n)
	for i := range ts {
		if between != nil {
			between()
		}
		began := time.Now()
		work()
		ts[i] = time.Since(began)
	}
	slices.Sort(ts)
	return ts
}

// compare reports a missed goal, and does not fail: that is the machine's doing as much as the code's.
func compare(what string, ours, baseline times, goal float64) {
	ratio, verdict := baseline.median()/ours.median(), ""
	if goal > 0 {
		verdict = fmt.Sprintf("%g%s", goal, missed(ratio < goal))
	}
	comparisons = append(comparisons, fmt.Sprintf("| %s | %.1f | %.1f | %.0f | %.0f | %.1f | %s |",
		what, ours.median(), ours.ms(0.99), baseline.median(), baseline.ms(0.99), ratio, verdict))
}

func figure(what, measured, goal string) {
	figures = append(figures, fmt.Sprintf("| %s | %s | %s |", what, measured, goal))
}

func missed(is bool) string {
	if is {
		return " (missed)"
	}
	return ""
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox is what the daemon and the baseline both offer. Each call checks its answer.
type sandbox interface {
	exec(command, want string)
	python(code, want string)
	write(path, content string)
	read(path, want string)
	delete()
}

// service calls a daemon with the plain client: the harness's own spends time on validation.
type service struct {
	t      *testing.T
	daemon *harness.Daemon
	client *client.Client
}

func serviceOf(t *testing.T, d *harness.Daemon) service {
	c, err := client.New("http://"+d.Address, d.Token)
	check(t, err)
	return service{t, d, c}
}

func (s service) create(req api.CreateRequest) session {
	created, err := s.client.Create(s.t.Context(), req)
	check(s.t, err)
	s.daemon.Adopt(created.ID)
	return session{s.t, created}
}

// awaitPool returns when n sandboxes are warm, and the host has settled.
func (s service) awaitPool(n int) {
	harness.Eventually(s.t, "a warm pool", func() bool { return s.daemon.Status().PoolWarm >= n })
	settle()
}

// settle leaves time for what goes on behind an answer, such as a delete's cleaning.
func settle() { time.Sleep(500 * time.Millisecond) }

type session struct {
	t   *testing.T
	api *client.Session
}

func (s session) expect(result api.Result, err error, want string) {
	if check(s.t, err); result.ExitCode != 0 || result.Stdout != want {
		s.t.Fatalf("got %+v, want %q", result, want)
	}
}

func (s session) exec(command, want string) {
	result, err := s.api.Exec(s.t.Context(), api.ExecRequest{Command: command})
	s.expect(result, err, want)
}

func (s session) python(code, want string) {
	result, err := s.api.Run(s.t.Context(), api.RunRequest{Code: code})
	s.expect(result, err, want)
}

func (s session) write(path, content string) {
	check(s.t, s.api.WriteFile(s.t.Context(), path, []byte(content)))
}

func (s session) read(path, want string) {
	content, err := s.api.ReadFile(s.t.Context(), path)
	s.expect(api.Result{Stdout: string(content)}, err, want)
}

func (s session) delete() { check(s.t, s.api.Delete(s.t.Context())) }
