package daemon

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// maxKinds bounds the kinds of sandbox that are kept ready, beside the default one.
	maxKinds = 3
	// kindLife is how long a kind is kept ready after it was last asked for.
	kindLife = 15 * time.Minute
	// poolInterval is how soon the pool notices a new image, or tries again after a failure.
	poolInterval = 5 * time.Second
	// A boot takes both a core and containerd's time, so a refill waits for a
	// lull in the calls, but not for longer than maxYield.
	lull     = 50 * time.Millisecond
	maxYield = 2 * time.Second
)

// kind is all that is fixed when a sandbox boots.
type kind struct {
	image string
	shape runtime.Shape
}

// demand is what callers have asked of one kind.
type demand struct {
	last  time.Time
	count int
}

// pooled is a sandbox that has started and has run nobody's code.
type pooled struct {
	*sandbox
	kind kind
	warm atomic.Bool
}

type pool struct {
	changed chan struct{}
	// lastBusy is when a caller was last served, in Unix nanoseconds.
	lastBusy atomic.Int64

	mu      sync.Mutex
	ready   []*pooled // oldest first
	demands map[kind]demand
}

func newPool() *pool { return &pool{changed: make(chan struct{}, 1), demands: map[kind]demand{}} }

func (p *pool) nudge() { signal(p.changed) }

// forget drops the demands, which were clamped by settings that may have changed.
func (p *pool) forget() {
	p.mu.Lock()
	clear(p.demands)
	p.mu.Unlock()
	p.nudge()
}

func (p *pool) noteBusy() { p.lastBusy.Store(time.Now().UnixNano()) }

// take gives a sandbox of that kind and image, or nil, and notes the demand.
func (p *pool) take(k kind, image runtime.Image) *sandbox {
	defer p.nudge()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demands[k] = demand{time.Now(), p.demands[k].count + 1}
	i := slices.IndexFunc(p.ready, func(sb *pooled) bool { return sb.kind == k && sb.Image.Digest == image.Digest && sb.life.Err() == nil })
	if i < 0 {
		return nil
	}
	sb := p.ready[i]
	p.ready = slices.Delete(p.ready, i, i+1)
	return sb.sandbox
}

// remove takes out the sandboxes that match.
func (p *pool) remove(match func(*pooled) bool) (removed []*pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = slices.DeleteFunc(p.ready, func(sb *pooled) bool {
		if match(sb) {
			removed = append(removed, sb)
			return true
		}
		return false
	})
	return removed
}

func (p *pool) count(match func(*pooled) bool) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sb := range p.ready {
		if match(sb) && sb.life.Err() == nil {
			n++
		}
	}
	return n
}

// kinds gives the kinds to keep ready: the default, and those asked for lately.
// Limits of a caller's own must be asked for twice, since they may never recur.
func (p *pool) kinds(settings *Settings) []kind {
	p.mu.Lock()
	defer p.mu.Unlock()
	const maxDemands = 64
	recent := slices.SortedFunc(maps.Keys(p.demands), func(a, b kind) int { return p.demands[b].last.Compare(p.demands[a].last) })
	kinds := []kind{{settings.Image, shapeOf(settings, api.CreateRequest{})}}
	for i, k := range recent {
		plain := k.shape
		plain.Strict, plain.Network = false, false
		if i >= maxDemands || time.Since(p.demands[k].last) > kindLife || !allows(settings, k.image) {
			delete(p.demands, k)
		} else if k != kinds[0] && len(kinds) <= maxKinds && (plain == kinds[0].shape || p.demands[k].count > 1) {
			kinds = append(kinds, k)
		}
	}
	return kinds
}

// keepPoolFull runs until the daemon closes.
func (d *Daemon) keepPoolFull() {
	for lastFault := ""; d.life.Err() == nil; {
		more, err := d.refill()
		if err != nil && err.Error() != lastFault && d.life.Err() == nil {
			lastFault = err.Error()
			d.log.Warn("fill the pool", "error", err)
		}
		if !more {
			select {
			case <-d.pool.changed:
			case <-time.After(poolInterval):
			case <-d.life.Done():
			}
		}
	}
}

// refill drops what is outdated, and boots at most one sandbox, of the kind that has fewest.
func (d *Daemon) refill() (more bool, err error) {
	d.yield()
	settings := d.Settings()
	kinds := d.pool.kinds(settings)
	if d.draining.Load() || settings.PoolSize == 0 {
		kinds = nil
	}
	d.discard(func(sb *pooled) bool { return sb.life.Err() != nil || !slices.Contains(kinds, sb.kind) })
	ready := func(k kind) int { return d.pool.count(func(sb *pooled) bool { return sb.kind == k }) }
	slices.SortStableFunc(kinds, func(a, b kind) int { return ready(a) - ready(b) })
	for _, k := range kinds {
		stocked, kindErr := d.refillKind(k, settings.PoolSize)
		if stocked {
			return true, err
		}
		if kindErr != nil {
			// A kind that fails is tried again only when a caller asks for it.
			d.pool.mu.Lock()
			delete(d.pool.demands, k)
			d.pool.mu.Unlock()
			err = kindErr
		}
	}
	return false, err
}

func (d *Daemon) refillKind(k kind, size int) (stocked bool, err error) {
	image, err := d.runtime.Image(d.life, k.image)
	if err != nil {
		return false, err
	}
	kept := 0
	d.discard(func(sb *pooled) bool {
		if sb.kind == k && sb.Image.Digest == image.Digest && kept < size {
			kept++
			return false
		}
		return sb.kind == k
	})
	if kept >= size {
		return false, nil
	}
	err = d.stock(k, image)
	return err == nil, err
}

func (d *Daemon) discard(match func(*pooled) bool) {
	for _, sb := range d.pool.remove(match) {
		d.retire(sb.sandbox, deleted)
	}
}

func (d *Daemon) yield() {
	ctx, cancel := context.WithTimeout(d.life, maxYield)
	defer cancel()
	for d.inFlight.Load()+d.creating.Load() > 0 || time.Since(time.Unix(0, d.pool.lastBusy.Load())) < lull {
		if !sleep(ctx, lull/2) {
			return
		}
	}
}

// stock adds a sandbox to the pool. It can be taken at once, while its Python
// warms up on whatever CPU the sessions leave.
func (d *Daemon) stock(k kind, image runtime.Image) error {
	booted, err := d.boot(d.life, k.shape, image, nil)
	if err != nil {
		return err
	}
	if err := d.runtime.Yield(booted.ID, true); err != nil {
		d.destroy(booted, err)
		return err
	}
	sb := &pooled{sandbox: booted, kind: k}
	d.pool.mu.Lock()
	d.pool.ready = append(d.pool.ready, sb)
	d.pool.mu.Unlock()
	context.AfterFunc(sb.life, d.pool.nudge)
	d.background(func() {
		// Without a warm Python it serves all the same.
		_ = sb.tell(sb.life, func(ctx context.Context, guest *link.Client) error {
			warm, err := guest.WarmUp(ctx, d.Settings().Shell)
			sb.warm.Store(warm)
			return err
		})
	})
	return nil
}
