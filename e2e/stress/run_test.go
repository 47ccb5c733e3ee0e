//go:build stress

package stress

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// run is one daemon with its default pool and templates, on the host of a world of mocks,
// and what its callers know of the faults done to it.
type run struct {
	t      *testing.T
	world  *harness.World
	daemon *harness.Daemon
	client *client.Client

	daemonDown, containerdDown outage

	// creating is read-locked from the request for a session until its id is in known.
	creating sync.RWMutex
	known    sync.Map

	calls, retries, late, lostCreates, orphans, pooled, writes, cells, fetches, crashes atomic.Int64

	mu sync.Mutex
	// closest is the largest share of its deadline that any call took.
	closest float64
}

func newRun(t *testing.T, settings ...string) *run {
	w := harness.NewWorld(t)
	d := w.Start(append(settings, "SANDBOX_POOL_SIZE")...)
	d.AwaitTemplate()
	return &run{t: t, world: w, daemon: d, client: d.Client()}
}

// outage counts the times that a service went or came back, so it is odd while that is away.
type outage struct{ edges atomic.Int64 }

func (o *outage) during(fault func()) {
	o.edges.Add(1)
	defer o.edges.Add(1)
	fault()
}

// watch gives a function that reports whether the service has been away at any time since.
func (o *outage) watch() func() bool {
	before := o.edges.Load()
	return func() bool { return before%2 == 1 || o.edges.Load() != before }
}

// call is a request that is safe to repeat.
type call struct {
	name     string
	deadline time.Duration
	// boots marks a call that needs a slot and containerd. No other may notice that containerd is away.
	boots bool
	send  func(context.Context) error
}

// The deadlines of calls that name no timeout of their own.
const (
	bootDeadline  = 75 * time.Second
	plainDeadline = 30 * time.Second
)

// commandDeadline allows a second for TERM, the guest's slack, and two seconds for the way here.
func commandDeadline(seconds int, cpus float64) time.Duration {
	return time.Duration((float64(seconds) + 1 + (1 + 2/min(cpus, 1)) + 2) * float64(time.Second))
}

// do makes a call, and repeats it only after an error that a fault of the test explains.
func (r *run) do(ctx context.Context, c call) error {
	for giveUp := time.Now().Add(harness.Patience); ; r.retries.Add(1) {
		daemonWent, containerdWent := r.daemonDown.watch(), r.containerdDown.watch()
		err := r.attempt(ctx, c)
		if err == nil {
			return nil
		}
		var explained bool
		switch code := api.CodeOf(err); {
		case unanswered(err):
			explained = daemonWent()
		case code == api.CodeTooManySessions: // orphans hold slots until the restart is over
			explained = c.boots && daemonWent()
		case code == api.CodeBackend:
			explained = c.boots && containerdWent()
		}
		if !explained || time.Now().After(giveUp) || ctx.Err() != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (r *run) attempt(ctx context.Context, c call) error {
	ctx, cancel := context.WithTimeout(ctx, c.deadline)
	defer cancel()
	began := time.Now()
	err := c.send(ctx)
	share := float64(time.Since(began)) / float64(c.deadline)
	if !errors.Is(err, syscall.ECONNREFUSED) {
		r.calls.Add(1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closest = max(r.closest, share)
	if share >= 1 {
		r.late.Add(1)
		return fmt.Errorf("no answer by the deadline of %v", c.deadline)
	}
	return err
}

func unanswered(err error) bool {
	_, ok := errors.AsType[*url.Error](err)
	return ok
}

// killDaemon kills the daemon, and starts another.
func (r *run) killDaemon(pause time.Duration) {
	r.daemonDown.during(func() {
		r.daemon.Kill()
		time.Sleep(pause)
		// Once the lock is had, every id that the dead daemon gave out is known.
		r.creating.Lock()
		lost := r.lostCreates.Load()
		r.creating.Unlock()
		r.daemon.Start() // The log now names every session that it recovered.
		r.deleteOrphans(lost)
	})
}

// deleteOrphans deletes the sessions whose create was cut off before its reply. They would rightly
// live until their timeout, but a short one would also clear away the leaks that the run looks for.
func (r *run) deleteOrphans(lostCreates int64) {
	for _, record := range r.daemon.Records("session recovered") {
		id, _ := record["session"].(string)
		if _, known := r.known.LoadOrStore(id, true); known {
			continue
		}
		if r.orphans.Add(1) > lostCreates {
			r.t.Errorf("session %s was recovered, but all %d unanswered creates are accounted for", id, lostCreates)
		}
		r.daemon.Adopt(id)
		r.daemon.Attach(id).Delete()
	}
}

// killContainerd kills the run's own containerd, and starts another.
func (r *run) killContainerd(pause time.Duration) {
	r.containerdDown.during(func() {
		r.daemon.Containerd.Stop(r.t, syscall.SIGKILL)
		time.Sleep(pause)
		r.daemon.Containerd.Start(r.t)
		harness.Eventually(r.t, "the daemon to be ready again", func() bool { return r.client.Ready(r.t.Context()) == nil })
	})
}

var sessionID = regexp.MustCompile(`\b[0-9a-f]{16}\b`)

// logOf gives the daemon's last lines about the session that err names.
func (r *run) logOf(err error) string {
	id := sessionID.FindString(err.Error())
	var lines []string
	for line := range strings.Lines(r.daemon.Log()) {
		if id != "" && strings.Contains(line, id) {
			lines = append(lines, fmt.Sprintf("%.300s\n", strings.TrimSpace(line)))
		}
	}
	return strings.Join(lines[max(0, len(lines)-8):], "")
}
