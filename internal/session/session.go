// Package session is one sandbox from its boot to its removal: its state, its
// link to the guest, its calls, and the watchers of its memory and CPU.
package session

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// State is where a session stands in its life.
type State string

// The states. docs/architecture.md has a diagram.
const (
	// Booting is the first state, also of a session that is being recovered.
	Booting State = "booting"
	// Pooled has run nobody's code, and waits for a create.
	Pooled State = "pooled"
	// Running is the only state in which calls begin.
	Running State = "running"
	// Checkpointing waits for running calls to end, and is then stored.
	Checkpointing State = "checkpointing"
	// Hibernated has a checkpoint in place of a sandbox.
	Hibernated State = "hibernated"
	// Waking is being restored from that checkpoint.
	Waking State = "waking"
	// Ended is being removed, or has been.
	Ended State = "ended"
)

// transitions gives the states that may follow each.
var transitions = map[State][]State{
	Booting:       {Pooled, Running, Hibernated, Ended},
	Pooled:        {Running, Ended},
	Running:       {Checkpointing, Ended},
	Checkpointing: {Running, Hibernated, Ended},
	Hibernated:    {Waking, Ended},
	Waking:        {Running, Hibernated, Ended},
}

// Live reports whether a caller holds a session that is in this state.
func (s State) Live() bool { return s != Booting && s != Pooled && s != Ended }

// Session is a sandbox, and the lease that makes it a caller's.
type Session struct {
	// Sandbox is as it booted. LiveShape has the memory and the CPUs of the moment.
	runtime.Sandbox
	host *Host

	// DeniedConnections and DeniedLookups count what the network has refused it.
	DeniedConnections, DeniedLookups atomic.Uint64
	diskUsed                         atomic.Int64
	outOfMemory                      atomic.Bool
	sampling                         atomic.Bool
	fromTemplate                     atomic.Bool
	// overruns counts the polls that found the sandbox above the usual memory limit of its cgroup.
	overruns atomic.Uint64
	// bootsFor is the key whose create waits for the boot, if one does.
	bootsFor atomic.Pointer[tenant.Key]
	// restoredBytes is the memory that a restore may still be loading, and restoredFrom the size of its checkpoint.
	restoredBytes, restoredFrom atomic.Int64

	// life ends with the session, or with the daemon. Its cause is what calls are told.
	life    context.Context
	endLife context.CancelCauseFunc
	// After the end, settled is closed when no change is under way, and removed when nothing is left.
	settled, removed chan struct{}

	usage usage

	streams, awaitedExits *semaphore.Weighted
	contexts              *tenant.Queue
	// visitorsWake lets one visitor at a time wait for a change, so that the owner's are not held up.
	visitorsWake *semaphore.Weighted
	// cpuRaise is held by the call that has the CPU limit raised.
	cpuRaise  *semaphore.Weighted
	cpuCredit *rate.Limiter
	limits    cgroupLimits

	// changing is held for all of a change that the host must follow: a boot, a
	// new lease, a checkpoint, a wake, the removal. It comes before mu.
	changing *semaphore.Weighted
	// unwatchLink ends watchLink, and leaves the link as it is.
	unwatchLink func()

	// mu is held over no wait. Whoever changes what it guards does so through update.
	mu      sync.Mutex
	changed chan struct{} // closed at the next update
	state   State
	// endedIn is the state before Ended.
	endedIn State
	lease   *Lease
	// stale says that the host may disagree with the state or the lease, until repair.
	stale bool
	// guest is the latest link, which may have ended.
	guest *link.Client
	// calls counts the calls and streams that have entered, and lastUse is when one last came or went.
	calls   int
	lastUse time.Time
	// timedOutAt is the timeout that has passed, of a session that hibernates then, until it is renewed.
	timedOutAt time.Time
	// noSlot says that the session has given its slot back.
	noSlot bool
	// uncut ends when the calls that have entered must give way to a checkpoint.
	uncut context.Context
	cut   context.CancelCauseFunc
	// background says that code may run between calls. Nothing tells when it has ended.
	background bool
}

// New gives a session in the state Booting. Nothing of it exists yet.
func (h *Host) New(sb runtime.Sandbox) *Session {
	s := &Session{
		Sandbox: sb, host: h, state: Booting,
		changed: make(chan struct{}), settled: make(chan struct{}), removed: make(chan struct{}),
		streams: semaphore.NewWeighted(api.MaxStreams), contexts: tenant.NewSerialQueue(),
		visitorsWake: semaphore.NewWeighted(1), awaitedExits: semaphore.NewWeighted(maxAwaitedExits),
		cpuRaise: semaphore.NewWeighted(1), cpuCredit: newCPUCredit(), changing: semaphore.NewWeighted(1),
		limits: cgroupLimits{writing: semaphore.NewWeighted(1), shape: sb.Shape},
	}
	s.life, s.endLife = context.WithCancelCause(h.life)
	s.uncut, s.cut = context.WithCancelCause(context.Background())
	context.AfterFunc(s.life, s.closeLink)
	return s
}

// State gives the state of the moment.
func (s *Session) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// setState is the one function that changes the state. It refuses only a session
// that has ended, which can happen at any time. mu must be held.
func (s *Session) setState(next State) error {
	if s.state == Ended {
		return context.Cause(s.life)
	}
	if !slices.Contains(transitions[s.state], next) {
		panic(fmt.Sprintf("session %s cannot go from %s to %s", s.ID, s.state, next))
	}
	s.state = next
	s.freeUnusedSlot()
	return nil
}

// moveTo is setState for a caller that does not hold mu.
func (s *Session) moveTo(next State) (err error) {
	s.update(func() { err = s.setState(next) })
	return err
}

// update runs f under mu, and has all who wait look again.
func (s *Session) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits until done, which runs under mu, is true. Otherwise it gives the cause of ctx's end.
func (s *Session) await(ctx context.Context, done func() bool) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		ok, changed := done(), s.changed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// change runs f when no other change is under way, unless the session has ended.
// If it ends meanwhile, that is the cause of f's failure.
func (s *Session) change(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	if s.changing.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer s.changing.Release(1)
	defer s.update(s.freeUnusedSlot)
	err := s.life.Err()
	if err == nil {
		err = f(ctx)
	}
	if err != nil && s.life.Err() != nil {
		return context.Cause(s.life)
	}
	return err
}

// bind gives a context that also ends with the session, and for the same cause.
func (s *Session) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(s.life, func() { cancel(context.Cause(s.life)) })
	return ctx, func(cause error) { unbind(); cancel(cause) }
}

// Log gives a log whose records name the session, and its key if it has one. mu must not be held.
func (s *Session) Log() *slog.Logger {
	if l := s.Lease(); l != nil && l.Owner != "" {
		return s.host.Log.With("session", s.ID, "key", s.host.Settings().Keys.Name(l.Owner))
	}
	return s.host.Log.With("session", s.ID)
}

// warn logs a failure of background work, unless the session's end explains it.
func (s *Session) warn(what string, err error) {
	if err != nil && s.life.Err() == nil {
		s.host.Log.Warn(what, "session", s.ID, "error", err)
	}
}
