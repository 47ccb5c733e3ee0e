//go:build bench

package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const (
	// busySessions and busyCallers are most of the default host's sessions, and twice its slots.
	busySessions = 16
	busyCallers  = 64
	// maxLoadTime ends a load whose measurement hangs.
	maxLoadTime = 2 * time.Minute
)

// underLoad runs measure while so many callers repeat a job, and gives the jobs that they did in a second.
func underLoad(t *testing.T, callers int, job func(caller int), measure func()) float64 {
	ctx, stop := context.WithTimeout(t.Context(), maxLoadTime)
	var all sync.WaitGroup
	var done atomic.Int64
	defer all.Wait()
	defer stop()
	for i := range callers {
		all.Go(func() {
			for ; ctx.Err() == nil; done.Add(1) {
				job(i)
			}
		})
	}
	time.Sleep(3 * time.Second)
	before, began := done.Load(), time.Now()
	measure()
	if ctx.Err() != nil {
		t.Error("the load ended before the measurement did")
	}
	return float64(done.Load()-before) / time.Since(began).Seconds()
}

func TestFairness(t *testing.T) {
	d := harness.Start(t, defaultPool)
	busy, quiet := serviceOf(t, d.Key("busy")), serviceOf(t, d.Key("quiet"))
	serviceOf(t, d).awaitPool()
	own, theirs := quiet.sandbox(), make([]sandbox, busySessions)
	for i := range theirs {
		theirs[i] = busy.create(api.CreateRequest{})
	}
	execs := func() times {
		return measure(60, func() { time.Sleep(50 * time.Millisecond) }, func() { own.exec("echo hello", "hello\n") })
	}
	inEach := func(command, want string) func(int) {
		return func(caller int) { theirs[caller%len(theirs)].exec(command, want) }
	}
	for _, load := range []struct {
		what    string
		callers int
		job     func(caller int)
	}{
		{"computes", busyCallers, inEach(`awk 'BEGIN { for (i = 0; i < 5e5; i++) n++; print n }'`, "500000\n")},
		{"sends small commands", busyCallers, inEach("true", "")},
		{"creates and deletes sessions", 4, func(int) { busy.lifetime() }},
	} {
		time.Sleep(refillDelay)
		awaitIdleHost(t)
		var loaded times
		idle := execs()
		rate := underLoad(t, load.callers, load.job, func() { loaded = execs() })
		t.Logf("the busy key %s: %.1f jobs a second", load.what, rate)
		ratio := loaded.median() / idle.median()
		figure(fmt.Sprintf("A key's exec while another %s from %d callers", load.what, load.callers),
			fmt.Sprintf("%.1f ms (p99 %.0f), %.1f times that on an idle host", loaded.median(), loaded.ms(0.99), ratio), "at most 3"+missed(ratio > 3))
	}
}
