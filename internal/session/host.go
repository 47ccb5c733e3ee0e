package session

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Runtime is the part of package runtime that a session uses.
type Runtime interface {
	Create(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, record []byte) error
	Start(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, connect func(pid int) (resolvConf string, err error)) error
	SaveRecord(ctx context.Context, id string, record []byte) error
	Kill(id string) error
	Stop(ctx context.Context, id string) error
	Destroy(ctx context.Context, id string) error
	HasCheckpoint(name string) bool
	DropCheckpoint(name string) error

	SetDeadline(id string, at time.Time) error
	Yield(id string, yield bool) error
	LimitCPU(id string, cpus float64) error
	LimitMemory(id string, bytes int64) error
	CPUUsed(id string) time.Duration
	MemoryHeld(id string, floor int64) int64
	Alive(id string) bool
	OutOfMemory(id string) bool
}

// diskMeter is a Runtime that can tell how much a sandbox has written.
type diskMeter interface {
	DiskHeld(id string) (bytes int64, known bool)
}

// limitKeeper is a Runtime that must be told which limits are to last.
type limitKeeper interface {
	KeepLimits(ctx context.Context, id string, limits runtime.Limits) error
}

var (
	_ diskMeter   = (*runtime.Runtime)(nil)
	_ limitKeeper = (*runtime.Runtime)(nil)
)

// Network is the part of package netns that a session uses.
type Network interface {
	Attach(ctx context.Context, id string, pid int) (resolvConf string, err error)
	Allow(ctx context.Context, id string, list netns.AllowList) error
	Detach(ctx context.Context, id string) error
}

// Listener waits for one guest, as link.Listener does.
type Listener interface {
	Accept(ctx context.Context, patience time.Duration) (*link.Client, error)
	Close()
}

// Host is what the sessions of one daemon share.
type Host struct {
	Runtime    Runtime
	Network    Network
	Listen     func(id string) (Listener, error)
	Snapshots  *snapshot.Store
	Tombstones Tombstones
	Settings   func() *config.Settings
	Log        *slog.Logger

	// TakeSlot and FreeSlot count the sessions against the host's limit. A session
	// is given its first slot. They run under its lock, and must not block.
	TakeSlot func() error
	FreeSlot func()
	// CheckWake refuses to wake a session that its key may no longer have.
	CheckWake func(*Lease, runtime.Shape) error
	// OnEnd hears of the end of a session that a caller held, before anyone else
	// can. It runs under that session's lock, and must not block.
	OnEnd func(api.Reason)
	// OnRemoved hears that nothing is left of a sandbox.
	OnRemoved    func(id string)
	OnMemoryKill func()
	// OnQueued hears how long a call has waited for its slot, and OnCPU of the CPU time that a session has used.
	OnQueued, OnCPU func(time.Duration)
	// OnPython hears that a session has run a script, or has used its warm Python.
	OnPython func()
	// ServeService answers a connection that code has made to one of its session's services, until ctx ends.
	ServeService func(ctx context.Context, s *Session, name string, conn net.Conn)

	// Work counts the calls, transfers, checkpoints and wakes that are running.
	Work Gauge

	commands, shortCalls, boots *tenant.Queue
	memorySteps                 *semaphore.Weighted
	// timeouts is the queue of the sessions that hibernate at their timeout.
	timeouts *semaphore.Weighted

	// suspending is set for good by BeginSuspend.
	suspending atomic.Bool
	// renewalLimit is the latest end that a renewal may give a session, or nil.
	renewalLimit atomic.Pointer[time.Time]

	// life ends at Close. serving ends earlier, and with it the streams.
	life, serving     context.Context
	stop, stopServing context.CancelCauseFunc

	// mu keeps Go from adding to background while Close waits for it.
	mu         sync.Mutex
	background sync.WaitGroup
}

// maxBoots bounds the sandboxes that start at once. More would only slow each other.
const maxBoots = 8

var errStopping = api.Errorf(api.CodeDraining, "the daemon is restarting: try again")

// Open makes the host ready for sessions, and gives a context that ends at Close.
func (h *Host) Open(ctx context.Context) context.Context {
	slots := h.Settings().MaxConcurrency
	h.commands, h.shortCalls = tenant.NewQueue(slots), tenant.NewQueue(slots)
	h.boots, h.memorySteps = tenant.NewQueue(maxBoots), semaphore.NewWeighted(maxHostSteps)
	h.timeouts = semaphore.NewWeighted(maxTimeoutCheckpoints)
	h.life, h.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	h.serving, h.stopServing = context.WithCancelCause(h.life)
	return h.life
}

// Go runs f in the background, unless the host is closing.
func (h *Host) Go(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() == nil {
		h.background.Go(f)
	}
}

// EndStreams ends the streams that would never end by themselves, and refuses more.
func (h *Host) EndStreams() { h.stopServing(errStopping) }

// Serving ends at EndStreams.
func (h *Host) Serving() context.Context { return h.serving }

// Close stops the background work, and waits for it. Sandboxes run on.
func (h *Host) Close() {
	h.mu.Lock()
	h.stop(errStopping)
	h.mu.Unlock()
	h.background.Wait()
}

// Gauge counts work in progress. The zero value is ready.
type Gauge struct {
	count atomic.Int64
	ended atomic.Pointer[time.Time]
}

// Begin counts one piece of work, until end is called.
func (g *Gauge) Begin() (end func()) {
	g.count.Add(1)
	return func() {
		g.ended.Store(new(time.Now()))
		g.count.Add(-1)
	}
}

// Count gives the pieces of work in progress.
func (g *Gauge) Count() int { return int(g.count.Load()) }

// Busy reports whether there is work, or was within that time.
func (g *Gauge) Busy(within time.Duration) bool {
	ended := g.ended.Load()
	return g.Count() > 0 || (ended != nil && time.Since(*ended) < within)
}

// Sleep reports whether the pause passed before ctx ended.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
