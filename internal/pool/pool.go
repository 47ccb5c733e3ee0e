// Package pool keeps sandboxes that have booted and have run nobody's code, so
// that a create need not wait for a boot.
package pool

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// maxKinds bounds the kinds of sandbox that are kept ready, beside the default one.
	maxKinds   = 3
	maxDemands = 64
	// kindLife is how long a kind is kept ready after it was last asked for.
	kindLife = 15 * time.Minute
	// interval is how soon the pool notices a new image, or tries again after a failure.
	interval = 5 * time.Second
	// A boot takes both a core and containerd's time, so a refill waits until no
	// caller has been served for quietTime, but not for longer than maxYield.
	quietTime = 50 * time.Millisecond
	maxYield  = 2 * time.Second
)

// Kind is all that is fixed when a sandbox boots.
type Kind struct {
	Image string
	Shape runtime.Shape
}

// Source is what a pool needs from its daemon.
type Source struct {
	// Want gives the default kind, and how many to keep of each kind.
	Want  func() (Kind, int)
	Image func(ctx context.Context, name string) (runtime.Image, error)
	Boot  func(context.Context, runtime.Shape, runtime.Image) (*session.Session, error)
	// Busy reports whether a caller is being served, or was within that time.
	Busy func(within time.Duration) bool
	Go   func(func())
	Log  *slog.Logger
}

// Pool is the sandboxes that wait for a create.
type Pool struct {
	source  Source
	changed chan struct{}

	mu      sync.Mutex
	ready   []*entry // oldest first
	demands map[Kind]demand
}

type entry struct {
	*session.Session
	kind Kind
	warm atomic.Bool
}

// demand is what callers have asked of one kind.
type demand struct {
	last  time.Time
	count int
}

// New gives an empty pool, which Start fills.
func New(source Source) *Pool {
	return &Pool{source: source, changed: make(chan struct{}, 1), demands: map[Kind]demand{}}
}

// Take gives a sandbox of that kind and image, or nil, and notes the demand.
func (p *Pool) Take(kind Kind, image runtime.Image) *session.Session {
	defer p.Check()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demands[kind] = demand{time.Now(), p.demands[kind].count + 1}
	for i, e := range p.ready {
		if e.kind == kind && e.Image.Digest == image.Digest && e.State() == session.Pooled {
			p.ready = slices.Delete(p.ready, i, i+1)
			return e.Session
		}
	}
	return nil
}

// Counts gives the sandboxes that wait, and those of them whose Python is warm.
func (p *Pool) Counts() (ready, warm int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.ready {
		if e.State() == session.Pooled {
			if ready++; e.warm.Load() {
				warm++
			}
		}
	}
	return ready, warm
}

// Check has the pool see at once whether it holds what is wanted.
func (p *Pool) Check() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// Forget drops the demands, which were clamped by settings that may have changed.
func (p *Pool) Forget() {
	p.mu.Lock()
	clear(p.demands)
	p.mu.Unlock()
	p.Check()
}

// Start keeps the pool full until stop, which also ends the sandboxes in it.
func (p *Pool) Start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { p.keepFull(ctx) })
	return func() {
		cancel()
		running.Wait()
		p.keep(func(*entry) bool { return false })
	}
}

func (p *Pool) keepFull(ctx context.Context) {
	for lastFault := ""; ctx.Err() == nil; {
		for began := time.Now(); p.source.Busy(quietTime) && time.Since(began) < maxYield && session.Sleep(ctx, quietTime/2); {
			continue
		}
		added, err := p.refill(ctx)
		if err != nil && err.Error() != lastFault && ctx.Err() == nil {
			lastFault = err.Error()
			p.source.Log.Warn("fill the pool", "error", err)
		}
		if !added {
			select {
			case <-p.changed:
			case <-time.After(interval):
			case <-ctx.Done():
			}
		}
	}
}

// refill ends what is outdated, and boots at most one sandbox, of the kind that has fewest.
func (p *Pool) refill(ctx context.Context) (added bool, err error) {
	standard, size := p.source.Want()
	kinds, have := p.kinds(standard), map[Kind]int{}
	p.keep(func(e *entry) bool {
		have[e.kind]++
		return slices.Contains(kinds, e.kind) && have[e.kind] <= size
	})
	if size == 0 {
		return false, nil
	}
	slices.SortStableFunc(kinds, func(a, b Kind) int { return have[a] - have[b] })
	for _, kind := range kinds {
		added, kindErr := p.refillKind(ctx, kind, size)
		if added {
			return true, err
		}
		if kindErr != nil {
			// A kind that fails is tried again only when a caller asks for it.
			p.mu.Lock()
			delete(p.demands, kind)
			p.mu.Unlock()
			err = kindErr
		}
	}
	return false, err
}

// kinds gives the kinds to keep ready: the default, and those asked for lately.
// Limits of a caller's own must be asked for twice, since they may never recur.
func (p *Pool) kinds(standard Kind) []Kind {
	p.mu.Lock()
	defer p.mu.Unlock()
	kinds := []Kind{standard}
	for i, kind := range slices.SortedFunc(maps.Keys(p.demands), func(a, b Kind) int { return p.demands[b].last.Compare(p.demands[a].last) }) {
		plain := kind.Shape
		plain.Strict, plain.Network = false, false
		if i >= maxDemands || time.Since(p.demands[kind].last) > kindLife {
			delete(p.demands, kind)
		} else if kind != standard && len(kinds) <= maxKinds && (plain == standard.Shape || p.demands[kind].count > 1) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (p *Pool) refillKind(ctx context.Context, kind Kind, size int) (added bool, err error) {
	image, err := p.source.Image(ctx, kind.Image)
	if err != nil {
		return false, err
	}
	p.keep(func(e *entry) bool {
		if e.kind == kind && e.Image.Digest == image.Digest {
			size--
			return true
		}
		return e.kind != kind
	})
	if size <= 0 {
		return false, nil
	}
	s, err := p.source.Boot(ctx, kind.Shape, image)
	if err == nil {
		err = s.Park()
	}
	if err != nil {
		return false, err
	}
	e := &entry{Session: s, kind: kind}
	p.mu.Lock()
	p.ready = append(p.ready, e)
	p.mu.Unlock()
	// It can be taken at once, while its Python warms up.
	p.source.Go(func() { e.warm.Store(s.WarmUp()) })
	context.AfterFunc(s.Context(), p.Check)
	return true, nil
}

// keep ends the sandboxes that are not wanted, and forgets those that have died.
func (p *Pool) keep(wanted func(*entry) bool) {
	var unwanted []*entry
	p.mu.Lock()
	p.ready = slices.DeleteFunc(p.ready, func(e *entry) bool {
		drop := e.State() != session.Pooled || !wanted(e)
		if drop {
			unwanted = append(unwanted, e)
		}
		return drop
	})
	p.mu.Unlock()
	for _, e := range unwanted {
		e.End(session.Deleted)
	}
}
