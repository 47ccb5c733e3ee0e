//go:build bench

// Package bench measures the daemon over HTTP, beside a baseline in the same
// run. Run it with sudo make bench, on a machine that does nothing else.
package bench

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const (
	// defaultPool undoes the harness's own default, which is no pool.
	defaultPool = "SANDBOX_POOL_SIZE"
	// refillDelay is the longest that the pool puts a refill off.
	refillDelay = 2 * time.Second
)

func TestMain(m *testing.M) {
	code := harness.Main(m)
	for _, table := range []*table{&byScript, &comparisons, &rates, &figures, &releases} {
		table.print()
	}
	os.Exit(code)
}

// samples is n, or 1 under -short, which only tries the benchmark out.
func samples(n int) int {
	if testing.Short() {
		return 1
	}
	return n
}

type times []time.Duration

func (ts times) ms(quantile float64) float64 {
	sorted := slices.Sorted(slices.Values(ts))
	return float64(sorted[min(int(quantile*float64(len(ts))), len(ts)-1)]) / float64(time.Millisecond)
}

func (ts times) median() float64 { return ts.ms(0.5) }

// measure times work n times. between, which may be nil, runs before each and is not timed.
func measure(n int, between, work func()) times {
	ts := make(times, samples(n))
	for i := range ts {
		if between != nil {
			between()
		}
		began := time.Now()
		work()
		ts[i] = time.Since(began)
	}
	return ts
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox is what the daemon and the baseline both offer. Each call that has a want checks its answer.
type sandbox interface {
	exec(command, want string)
	python(code, want string)
	write(path, content string)
	fetch(path string) string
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

func (s service) sandbox() sandbox { return s.create(api.CreateRequest{}) }

// awaitPool returns when the default pool of two is warm, and the host has settled.
func (s service) awaitPool() {
	harness.Eventually(s.t, "a warm pool", func() bool { return s.daemon.Status().PoolWarm >= 2 })
	awaitIdleHost(s.t)
}

// expectRestored makes sure that a figure about templates is not one of plain boots.
func (s service) expectRestored(n int) {
	if restored := s.daemon.Metric(`sandboxes_obtained_total{source="template"}`); restored != float64(n) {
		s.t.Errorf("%g of %d sessions came from a template", restored, n)
	}
}

// settle leaves time for what goes on behind an answer, such as a delete's cleaning.
func settle() { time.Sleep(500 * time.Millisecond) }

type session struct {
	t   *testing.T
	api *client.Session
}

func (s session) expect(result api.Result, err error, want string) {
	if check(s.t, err); result.ExitCode != 0 || result.Stdout != want || result.Stderr != "" {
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

func (s session) fetch(path string) string {
	content, err := s.api.ReadFile(s.t.Context(), path)
	check(s.t, err)
	return string(content)
}

func (s session) delete() { check(s.t, s.api.Delete(s.t.Context())) }
