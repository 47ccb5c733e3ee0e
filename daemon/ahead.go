package daemon

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/pool"
)

// setUpAhead makes the pool and the templates, which do a create's work ahead of it.
func (d *Daemon) setUpAhead() {
	keeper, _ := d.host.Runtime.(pool.TemplateRuntime) // With a backend of another's, sandboxes boot plainly.
	d.templates = pool.NewTemplates(pool.TemplateSource{
		Runtime: keeper, Verify: d.snapshots.Verify, Boot: d.boot, Outdated: d.hasOutdatedData, Log: d.log,
		On:    func() bool { return d.Settings().Templates && !d.draining.Load() },
		Kinds: func() []pool.Kind { return d.pool.Kinds() },
	})
	d.pool = pool.New(pool.Source{
		Want: d.wantInPool, Image: d.host.Runtime.Image, Boot: d.templates.Boot, Outdated: d.hasOutdatedData, Busy: d.busy, Go: d.shared.Go, Log: d.log,
	})
	d.shared.OnPython = d.pool.NotePython
	d.stopTemplates, d.closeAhead = func() {}, func() {}
}

func (d *Daemon) startAhead(ctx context.Context) {
	d.templates.Adopt()
	closePool := d.pool.Start(ctx)
	ctx, d.stopTemplates = context.WithCancel(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() { d.templates.Keep(ctx) })
	d.closeAhead = func() {
		d.stopTemplates()
		closePool()
		keeping.Wait()
	}
}

func (d *Daemon) wantInPool() pool.Want {
	settings := d.Settings()
	want := pool.Want{
		Standard: pool.Kind{Image: settings.Image, Shape: shapeOf(settings, api.CreateRequest{})},
		Size:     settings.PoolSize, Bytes: int64(settings.PoolMemoryMB) << 20, Slots: math.MaxInt, Copies: settings.Templates,
	}
	if settings.MaxSessions > 0 {
		want.Slots = settings.MaxSessions - int(d.admitted.Load())
	}
	if d.draining.Load() {
		want.Size = 0
	}
	return want
}

func (d *Daemon) busy(within time.Duration) bool {
	return d.creates.Busy(within) || d.shared.Work.Busy(within)
}
