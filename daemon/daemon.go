// Package daemon keeps sessions: it admits them, carries their calls, and ends
// them. It knows nothing of HTTP.
package daemon

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Runtime is what the daemon needs from an isolation backend. See package
// runtime for what each method promises.
type Runtime interface {
	Ready(ctx context.Context) error
	Image(ctx context.Context, name string) (runtime.Image, error)
	Images(ctx context.Context) ([]api.Image, error)
	PullImage(ctx context.Context, name string) (api.Image, error)
	ImportImages(ctx context.Context, name string, archive io.Reader) ([]api.Image, error)

	Create(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, record []byte) error
	Start(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, connect func(pid int) (resolvConf string, err error)) error
	Kill(id string) error
	Stop(ctx context.Context, id string) error
	Destroy(ctx context.Context, id string) error

	Checkpoint(ctx context.Context, sb runtime.Sandbox, name string, note []byte) error
	Checkpoints() ([]runtime.Stored, error)
	HasCheckpoint(name string) bool
	ReadCheckpoint(name string) (*runtime.Checkpoint, error)
	DropCheckpoint(name string) error
	RemoveCheckpoint(ctx context.Context, name string) error
	Pins(ctx context.Context) ([]string, error)
	Unpin(ctx context.Context, name string) error
	FreeBytes() int64

	SaveRecord(ctx context.Context, id string, record []byte) error
	Records(ctx context.Context) (map[string][]byte, error)

	Traces(ctx context.Context) (recorded map[string]bool, err error)
	PruneReleases(ctx context.Context) error

	SetDeadline(id string, at time.Time) error
	Cgroup(id string) (path string, limits api.HostLimits)
	Yield(id string, yield bool) error
	LimitCPU(id string, cpus float64) error
	LimitMemory(id string, bytes int64) error
	CPUUsed(id string) time.Duration
	MemoryHeld(id string, floor int64) int64

	LinkDir(id string) string
	Alive(id string) bool
	OutOfMemory(id string) bool
}

// Host is what surrounds a daemon.
type Host struct {
	Runtime Runtime
	Network Network
	Log     *slog.Logger
	// Version and Listeners are for its status.
	Version   string
	Listeners []string
	// Load reads the settings for a reload, and Apply does the host's part of it.
	// A daemon without them serves nobody, keeps no pool, and sweeps only for Clean.
	Load  func() (*Settings, error)
	Apply func(*Settings) error
}

// Daemon is the set of sessions on one host.
type Daemon struct {
	host    Host
	started time.Time
	metrics *metrics
	storage storage
	pool    *pool
	runtime Runtime
	network Network
	log     *slog.Logger

	// inherited is what recovery found, for the Clean of a daemon that serves nobody.
	inherited []*sandbox

	reloading sync.Mutex
	settings  atomic.Pointer[Settings]
	draining  atomic.Bool
	// inFlight counts the calls that are running, and creating the creates.
	inFlight, creating atomic.Int64
	sweeping           sync.Mutex

	// life ends at Close. All background work runs under it and in work.
	life context.Context
	stop context.CancelFunc
	work sync.WaitGroup
	// serving ends a little earlier, and with it the open streams.
	serving     context.Context
	stopServing context.CancelFunc
	// creates queues those that share an idempotency key.
	creates queues

	calls *semaphore.Weighted
	boots *semaphore.Weighted
	loans *semaphore.Weighted

	mu sync.Mutex
	// sandboxes holds every sandbox from before its record is made until after
	// it is removed. Anything else on the host is a leftover.
	sandboxes map[string]*sandbox
	sessions  map[string]*session
	// admitted counts the sessions, and the creates that will become one.
	admitted int
	ended    obituaries
}

// maxBoots bounds the sandboxes that start at once. More would only slow each other.
const maxBoots = 8

// New takes over the sessions that an earlier daemon left, and is then ready for calls.
func New(ctx context.Context, settings *Settings, host Host) (*Daemon, error) {
	d := &Daemon{
		host:      host,
		storage:   storage{writing: map[string]int64{}},
		pool:      newPool(),
		started:   time.Now(),
		runtime:   host.Runtime,
		network:   host.Network,
		log:       host.Log,
		calls:     semaphore.NewWeighted(int64(settings.MaxConcurrency)),
		boots:     semaphore.NewWeighted(maxBoots),
		loans:     semaphore.NewWeighted(maxLoans),
		ended:     obituaries(filepath.Join(settings.RunDir, "ended")),
		sandboxes: map[string]*sandbox{},
		sessions:  map[string]*session{},
	}
	d.settings.Store(settings)
	if _, err := os.Stat(d.drainMarker()); err == nil {
		d.draining.Store(true)
	}
	d.metrics = d.newMetrics()
	d.life, d.stop = context.WithCancel(context.WithoutCancel(ctx))
	d.serving, d.stopServing = context.WithCancel(d.life)
	if err := d.recover(ctx); err != nil {
		d.Close()
		return nil, err
	}
	if host.Load != nil {
		d.background(d.keepSwept)
		d.background(d.keepPoolFull)
	}
	return d, nil
}

// Close stops the background work. Sessions go on, for the next daemon.
func (d *Daemon) Close() {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.work.Wait()
	for _, sb := range d.pool.remove(func(*pooled) bool { return true }) {
		d.remove(sb.sandbox)
	}
	d.network.Close()
}

// background runs f unless the daemon is closing.
func (d *Daemon) background(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() == nil {
		d.work.Go(f)
	}
}

// Settings gives the settings in force. They must not be changed.
func (d *Daemon) Settings() *Settings { return d.settings.Load() }

// Ready reports why a create would fail now, if it would.
func (d *Daemon) Ready(ctx context.Context) error {
	if err := d.checkDraining(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if err := d.runtime.Ready(ctx); err != nil {
		return api.Errorf(api.CodeNotReady, "%v", err)
	}
	name := d.Settings().Image
	if _, err := d.runtime.Image(ctx, name); err != nil {
		return api.Errorf(api.CodeNotReady, "the image %s is not ready: %v", name, err)
	}
	return nil
}

// sleep reports whether the pause passed before ctx ended.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
