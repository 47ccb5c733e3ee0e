// Package pool does the work of a create ahead of it. It keeps sandboxes that
// have started and have run nobody's code, and templates that they start from.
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

// A boot takes both a core and containerd's time, so a refill waits until no
// caller has been served for quietTime, but not for longer than maxYield.
const (
	quietTime = 50 * time.Millisecond
	maxYield  = 2 * time.Second
)

// Kind is all that is fixed when a sandbox boots.
type Kind struct {
	Image string
	Shape runtime.Shape
}

// Want is what the settings ask of a pool.
type Want struct {
	// Standard is the kind of a create that asks for nothing.
	Standard Kind
	// Size is the least to keep of each kind. With 0 the pool is empty.
	Size int
	// Beyond Size the pool grows only while all of it fits in Bytes, and is fewer
	// than the Slots that are free for sessions.
	Bytes int64
	Slots int
	// Copies says that it may hold copies of templates.
	Copies bool
}

// Source is what a pool needs from its daemon.
type Source struct {
	Want  func() Want
	Image func(ctx context.Context, name string) (runtime.Image, error)
	Boot  func(context.Context, runtime.Shape, runtime.Image) (*session.Session, error)
	// Outdated reports whether a shape has a data set that has been replaced or removed.
	Outdated func(runtime.Shape) bool
	// Busy reports whether a caller is being served, or was within that time.
	Busy func(within time.Duration) bool
	Go   func(func())
	Log  *slog.Logger
}

// Pool is the sandboxes that wait for a create. It keeps as many of a kind as
// the largest burst that it remembers, within what is wanted.
type Pool struct {
	source  Source
	changed signal

	mu      sync.Mutex
	ready   []*entry // oldest first
	demands demands
	misses  misses
}

type entry struct {
	*session.Session
	kind Kind
	// warmedUp is nil until its warm-up has ended.
	warmedUp atomic.Pointer[warmUp]
}

// warmUp is how one has ended: whether there is a warm Python, and the memory of the sandbox.
type warmUp struct {
	warm  bool
	bytes int64
}

// New gives an empty pool, which Start fills.
func New(source Source) *Pool {
	return &Pool{source: source, changed: newSignal(), demands: demands{}}
}

// Take gives a sandbox of that kind and image, or nil, and notes the demand.
func (p *Pool) Take(kind Kind, image runtime.Image) *session.Session {
	defer p.Check()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demands.note(kind)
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
			ready++
			if w := e.warmedUp.Load(); w != nil && w.warm {
				warm++
			}
		}
	}
	return ready, warm
}

// Kinds gives the kinds that are in demand, the default first.
func (p *Pool) Kinds() []Kind {
	standard := p.source.Want().Standard
	p.mu.Lock()
	asked := slices.Collect(maps.Keys(p.demands))
	p.mu.Unlock()
	outdated := slices.DeleteFunc(asked, func(kind Kind) bool { return !p.source.Outdated(kind.Shape) })

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kind := range outdated {
		delete(p.demands, kind)
	}
	return p.demands.kinds(standard)
}

// Check has the pool see at once whether it holds what is wanted.
func (p *Pool) Check() { p.changed.send() }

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
			p.changed.await(ctx)
		}
	}
}

// refill ends what is outdated, and boots at most one sandbox, of the kind that has fewest.
func (p *Pool) refill(ctx context.Context) (added bool, err error) {
	want, kinds, have := p.source.Want(), p.Kinds(), map[Kind]int{}
	p.keep(func(e *entry) bool {
		have[e.kind]++
		return slices.Contains(kinds, e.kind) && have[e.kind] <= p.target(e.kind, want) && (want.Copies || !e.FromTemplate())
	})
	if want.Size == 0 {
		return false, nil
	}
	slices.SortStableFunc(kinds, func(a, b Kind) int { return have[a] - have[b] })
	for _, kind := range kinds {
		added, kindErr := p.refillKind(ctx, kind, want)
		if added {
			return true, err
		}
		if kindErr != nil && kind != want.Standard {
			// A kind that fails is tried again only when a caller asks for it.
			p.mu.Lock()
			delete(p.demands, kind)
			p.mu.Unlock()
		}
		if kindErr != nil {
			err = kindErr
		}
	}
	return false, err
}

// target gives the most to keep of a kind. mu must be held.
func (p *Pool) target(kind Kind, want Want) int {
	if want.Size == 0 {
		return 0
	}
	return max(want.Size, p.demands.burst(kind))
}

// lacks reports whether to add one of a kind. Beyond the least size, that waits
// for the warm-up of the others, which shows how much memory one takes.
func (p *Pool) lacks(kind Kind, want Want) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var have int
	var held, each int64
	measured := true
	for _, e := range p.ready {
		var bytes int64
		if w := e.warmedUp.Load(); w != nil {
			bytes = w.bytes
		} else {
			measured = false
		}
		if held += bytes; e.kind == kind {
			have, each = have+1, max(each, bytes)
		}
	}
	return have < want.Size || (have < p.target(kind, want) && measured && held+each <= want.Bytes && len(p.ready) < want.Slots)
}

func (p *Pool) refillKind(ctx context.Context, kind Kind, want Want) (added bool, err error) {
	image, err := p.source.Image(ctx, kind.Image)
	if err != nil {
		return false, err
	}
	p.keep(func(e *entry) bool { return e.kind != kind || e.Image.Digest == image.Digest })
	if !p.lacks(kind, want) {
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
	p.source.Go(func() {
		// A copy has only its spares to make, which is not worth a busy host's time. Nor are
		// the imports of one that is taken before they end, as all are under steady load.
		for began := time.Now(); (s.FromTemplate() || time.Since(began) < maxYield) && p.source.Busy(quietTime) && session.Sleep(s.Context(), quietTime); {
			if s.State() != session.Pooled {
				return
			}
		}
		warm := s.WarmUp()
		e.warmedUp.Store(&warmUp{warm, s.MemoryHeld()})
		p.Check()
	})
	context.AfterFunc(s.Context(), p.Check)
	return true, nil
}

// keep ends the sandboxes that are not wanted, and forgets those that have died. wanted runs under mu.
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
