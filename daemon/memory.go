package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// At the host's memory limit a whole sandbox dies, with its files. So the
// daemon watches the host's cgroup, which also counts gVisor's own memory, and
// has the guest kill the offender before that. This spares well-meant code; it
// is the host's limit that holds hostile code.
const (
	mb = 1 << 20

	// overhead is what an idle sandbox holds, which is not the caller's to pay for.
	overhead = 32 * mb
	// warmShare is more than a warm Python holds. It is given up when the caller needs it.
	warmShare = 128 * mb
	// leeway is how far memory must grow again if a kill did not bring it down.
	leeway = 16 * mb

	// A kill takes time, in which the offender allocates on. So the host's limit
	// rises by loan until it has landed, for at most maxLoans sessions at once.
	loan     = 256 * mb
	maxLoans = 8

	// fastestGrowth, in bytes a second, says how long a look can be put off.
	fastestGrowth = 4 << 30
	shortestLook  = 5 * time.Millisecond
	longestLook   = 250 * time.Millisecond
)

// activity tells whether any code may be running in a session, so that an idle
// one costs nothing to watch.
type activity struct {
	mu    sync.Mutex
	calls int
	// background stays set: nothing says when the last job has ended.
	background bool
	woken      chan struct{}
}

func newActivity() *activity { return &activity{woken: make(chan struct{}, 1)} }

func (a *activity) change(calls int, background bool) {
	a.mu.Lock()
	a.calls += calls
	a.background = a.background || background
	a.mu.Unlock()
	signal(a.woken)
}

func (a *activity) inCall() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.calls > 0
}

// await reports whether the session became active before ctx ended.
func (a *activity) await(ctx context.Context) bool {
	for {
		a.mu.Lock()
		active := a.calls > 0 || a.background
		a.mu.Unlock()
		if active {
			return ctx.Err() == nil
		}
		select {
		case <-a.woken:
		case <-ctx.Done():
			return false
		}
	}
}

// watchMemory runs for as long as the session does.
func (d *Daemon) watchMemory(s *session) {
	allowed := int64(s.Shape.MemoryMB)*mb + overhead
	trigger := allowed
	var shed time.Time
	for s.activity.await(s.life) {
		held := d.runtime.MemoryHeld(s.ID, allowed/2)
		if held > allowed-warmShare && time.Since(shed) > time.Second {
			shed = time.Now()
			go s.shed(s.life)
		}
		if held > trigger {
			held = d.relieve(s, allowed)
			// Files and the like stay after a kill. Leave room for a call that removes them.
			trigger = held + leeway
		}
		trigger = max(allowed, min(trigger, held+leeway))
		wait := time.Duration(float64(trigger+leeway-held) / fastestGrowth * float64(time.Second))
		sleep(s.life, min(max(wait, shortestLook), longestLook))
	}
}

// relieve has the guest kill a call, and gives the memory that is held after.
func (d *Daemon) relieve(s *session, allowed int64) (held int64) {
	if d.loans.TryAcquire(1) {
		defer d.loans.Release(1)
		if err := d.runtime.LimitMemory(s.ID, s.Shape.Limits().MemoryBytes+loan); err != nil && d.runtime.Alive(s.ID) {
			d.log.Warn("lend memory", "session", s.ID, "error", err)
		}
		defer d.endLoan(s.sandbox)
	}
	if s.shed(s.life) {
		if held, _ := d.awaitRelease(s, allowed); held <= allowed {
			return held
		}
	}
	d.metrics.memoryKills.Inc()
	d.log.Info("session over its memory", "session", s.ID, "memory_mb", s.Shape.MemoryMB)
	// The loan cannot end while another offender holds it.
	ctx, cancel := context.WithTimeout(s.life, overtime)
	defer cancel()
	for {
		if err := s.tell(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Relieve(ctx) }); err != nil && s.life.Err() == nil {
			d.log.Warn("memory not relieved", "session", s.ID, "error", err)
		}
		if held, growing := d.awaitRelease(s, allowed); !growing || ctx.Err() != nil {
			return held
		}
	}
}

// shed has the guest give up its warm Python, and reports whether it had one.
func (sb *sandbox) shed(ctx context.Context) (had bool) {
	if sb.Shape.Preload == "" {
		return false
	}
	// If it does not answer, the kill comes next.
	ctx, cancel := context.WithTimeout(ctx, sb.slack()/8)
	defer cancel()
	_ = sb.tell(ctx, func(ctx context.Context, guest *link.Client) (err error) {
		had, err = guest.Shed(ctx)
		return err
	})
	return had
}

// awaitRelease gives gVisor a moment to hand freed memory back to the host. It
// stops early if another offender makes memory grow meanwhile.
func (d *Daemon) awaitRelease(s *session, allowed int64) (held int64, growing bool) {
	ctx, cancel := context.WithTimeout(s.life, s.slack()/4)
	defer cancel()
	least := d.runtime.MemoryHeld(s.ID, allowed)
	for held = least; held > allowed && held < least+leeway && sleep(ctx, shortestLook); {
		held = d.runtime.MemoryHeld(s.ID, allowed)
		least = min(least, held)
	}
	return held, held > allowed && held >= least+leeway
}

// endLoan restores the memory limit. A sandbox that cannot give it back ends instead.
func (d *Daemon) endLoan(sb *sandbox) {
	if err := d.runtime.LimitMemory(sb.ID, sb.Shape.Limits().MemoryBytes); err != nil && sb.life.Err() == nil && d.runtime.Alive(sb.ID) {
		d.log.Warn("restore the memory limit", "session", sb.ID, "error", err)
		d.retire(sb, api.ReasonOutOfMemory)
	}
}
