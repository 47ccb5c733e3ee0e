//go:build stress

package stress

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const (
	// heapMarginKB allows for the reasons of ended sessions and for maps that have grown. In a full
	// run it is less than 1 KB for each lifetime that is measured.
	heapMarginKB = 256
	// maxFailures ends a run that has shown enough.
	maxFailures = 20
)

// storm drives lifetimes through a run.
type storm struct {
	*run
	callers int
	seed    uint64
	rng     *rand.Rand
	begun   int

	tally  sync.Mutex
	passed map[string]int
	failed int
}

// TestLifetimes kills the daemon all through the first 60% of the lifetimes. The last daemon then
// warms up on 10%, and is compared with itself across the other 30%. Sandboxes and containerd are
// killed in both parts.
func TestLifetimes(t *testing.T) {
	total := size(t, "STRESS_LIFETIMES", 1000, 10)
	daemonKills := size(t, "STRESS_DAEMON_KILLS", (25*total+999)/1000, 0)
	containerdKills := size(t, "STRESS_CONTAINERD_KILLS", (5*total+999)/1000, 0)
	s := &storm{callers: size(t, "STRESS_CALLERS", 16, 1), seed: uint64(size(t, "STRESS_SEED", 1, 0)), passed: map[string]int{}}
	s.rng = rand.New(rand.NewPCG(s.seed, 0))
	// With no slot to spare, one that leaks refuses a create.
	s.run = newRun(t, "SANDBOX_MAX_SESSIONS="+strconv.Itoa(s.callers))
	defer s.summarize(time.Now())

	s.phase(total*6/10, daemonKills, containerdKills-containerdKills/2)
	s.phase(total/10, 0, 0)
	before, measured := s.vitalsAtRest(), total-s.begun
	s.phase(measured, 0, containerdKills/2)
	s.checkVitals(before, measured)
	s.checkSlots()
}

// phase runs n lifetimes with faults at seeded places among them. It begins with a template and a
// sandbox in the pool, and ends with neither, and with a leak check.
func (s *storm) phase(n, daemonKills, containerdKills int) {
	faults := map[int][]func(time.Duration){}
	plan := func(count int, fault func(time.Duration)) {
		for range count {
			at := s.rng.IntN(n)
			faults[at] = append(faults[at], fault)
		}
	}
	plan(daemonKills, s.killDaemon)
	plan(containerdKills, s.killContainerd)

	s.fillPool()
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel() // a fault that fails ends the test from here
	busy := make(chan struct{}, s.callers)
	for i := range n {
		busy <- struct{}{}
		if s.failures() >= maxFailures {
			s.t.Fatalf("stopped after %d failures", maxFailures)
		}
		s.begun++
		number := s.begun
		callers.Go(func() {
			s.live(ctx, number)
			<-busy
		})
		for _, fault := range faults[i] {
			time.Sleep(upTo(s.rng, 300*time.Millisecond))
			fault(upTo(s.rng, time.Second))
		}
	}
	callers.Wait()
	if _, err := s.daemon.Admin().Drain(s.t.Context()); err != nil {
		s.t.Fatalf("drain: %v", err)
	}
	harness.Eventually(s.t, "the templates to go", func() bool { return len(s.daemon.Templates()) == 0 })
	s.daemon.CheckNoLeaks()
	s.daemon.Containerd.CheckEmpty(s.t)
	if n := s.world.Contacts(harness.Denied...); n > 0 {
		s.t.Errorf("mocks at denied addresses were reached %d times", n)
	}
	s.t.Logf("%d lifetimes done, nothing left on the host", s.begun)
}

func (s *storm) fillPool() {
	if _, err := s.daemon.Admin().Undrain(s.t.Context()); err != nil {
		s.t.Fatalf("undrain: %v", err)
	}
	harness.Eventually(s.t, "a sandbox in the pool", func() bool { return s.daemon.Status().PoolReady > 0 })
	s.daemon.AwaitTemplate()
}

func (s *storm) live(ctx context.Context, number int) {
	rng := rand.New(rand.NewPCG(s.seed, uint64(number)))
	k := pickKind(rng)
	err := k.live(ctx, s.run, rng)
	s.tally.Lock()
	defer s.tally.Unlock()
	switch {
	case err == nil:
		s.passed[k.name]++
	case ctx.Err() == nil:
		s.failed++
		s.t.Errorf("%s%s lifetime %d (%s): %v", s.logOf(err), time.Now().Format(time.TimeOnly+".000"), number, k.name, err)
	}
}

func (s *storm) failures() int {
	s.tally.Lock()
	defer s.tally.Unlock()
	return s.failed
}

// vitalsAtRest gives the least of several readings, as connections take a moment to close.
func (s *storm) vitalsAtRest() harness.Vitals {
	s.client.CloseIdleConnections()
	least := s.daemon.Vitals()
	for range 10 {
		time.Sleep(200 * time.Millisecond)
		v := s.daemon.Vitals()
		least.Goroutines = min(least.Goroutines, v.Goroutines)
		least.Descriptors = min(least.Descriptors, v.Descriptors)
		least.HeapKB = min(least.HeapKB, v.HeapKB)
	}
	return least
}

func (s *storm) checkVitals(before harness.Vitals, lifetimes int) {
	var after harness.Vitals
	defer func() {
		report("one daemon", "across %d lifetimes: goroutines %d to %d, descriptors %d to %d, heap %d to %d KB", lifetimes,
			before.Goroutines, after.Goroutines, before.Descriptors, after.Descriptors, before.HeapKB, after.HeapKB)
	}()
	harness.Eventually(s.t, fmt.Sprintf("the daemon to be back at %+v", before), func() bool {
		after = s.vitalsAtRest()
		return after.Goroutines <= before.Goroutines && after.Descriptors <= before.Descriptors && after.HeapKB <= before.HeapKB+heapMarginKB
	})
}

// checkSlots takes every slot, and finds that there is not one more.
func (s *storm) checkSlots() {
	s.fillPool()
	for range s.callers {
		s.daemon.Session()
	}
	if _, err := s.client.Create(s.t.Context(), api.CreateRequest{}); api.CodeOf(err) != api.CodeTooManySessions {
		s.t.Fatalf("a create beyond %d slots gave %v, want too_many_sessions", s.callers, err)
	}
	report("at the end", "no leak on the host, all %d slots free", s.callers)
}

func (s *storm) summarize(began time.Time) {
	var mix []string
	for _, k := range kinds {
		mix = append(mix, fmt.Sprint(s.passed[k.name], " ", k.name))
	}
	report("lifetimes", "%d from %d callers in %v, seed %d: %d failed; passed: %s",
		s.begun, s.callers, time.Since(began).Round(time.Second), s.seed, s.failed, strings.Join(mix, ", "))
	report("killed", "the daemon %d times, containerd %d times, %d sandboxes",
		s.daemonDown.edges.Load()/2, s.containerdDown.edges.Load()/2, s.crashes.Load())
	report("calls", "%d, of which %d past their deadline (the closest took %.0f%% of it)", s.calls.Load(), s.late.Load(), 100*s.closest)
	report("used", "%d acknowledged writes, %d cells, %d uploads to a mock, %d sandboxes from the pool",
		s.writes.Load(), s.cells.Load(), s.fetches.Load(), s.pooled.Load())
	report("cost of the kills", "%d retries; %d creates unanswered, %d of which left a session",
		s.retries.Load(), s.lostCreates.Load(), s.orphans.Load())
}
