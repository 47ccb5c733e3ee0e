// Package daemon is the registry of sessions: it admits them, finds them for
// calls, and recovers them after a restart. It knows nothing of HTTP.
package daemon

import (
	"context"
	"io"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/logs"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/dataset"
	"github.com/llm-sandbox/llm-sandbox/internal/pool"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/netns"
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

// Network is what the daemon needs to give sandboxes the internet. See package
// netns for what each method promises.
type Network interface {
	Start(ctx context.Context, lists map[string]netns.AllowList, report func(id string, denials netns.Denials))
	Close()

	Attach(ctx context.Context, id string, pid int) (resolvConf string, err error)
	Allow(ctx context.Context, id string, list netns.AllowList) error
	Detach(ctx context.Context, id string) error
	Leases() map[string]netip.Addr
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
	log     *slog.Logger
	started time.Time
	metrics *metrics

	// shared is what the sessions share. It owns all background work.
	shared    *session.Host
	sessions  registry
	snapshots *snapshot.Store
	datasets  *dataset.Store
	pool      *pool.Pool
	templates *pool.Templates
	// stopTemplates leaves them as they are. closeAhead also ends the pool's sandboxes, and waits.
	stopTemplates, closeAhead func()
	// stopWaking leaves the suspended sessions that are not yet awake as they are.
	stopWaking context.CancelFunc
	// recovered is for the Clean of a daemon that serves nobody.
	recovered []*session.Session

	reloading sync.Mutex
	settings  atomic.Pointer[Settings]
	draining  atomic.Bool
	// bootFault is why the default image last failed to start, until it starts again.
	bootFault atomic.Pointer[error]

	// admitted counts the sessions that have a slot, and the creates that will become one.
	admitted atomic.Int64
	creates  session.Gauge
	quotas   tenant.Ledger
	// retries has the creates that share an idempotency key go one at a time.
	retries *tenant.Queue
}

// New takes over the sessions that an earlier daemon left, and is then ready for calls.
func New(ctx context.Context, settings *Settings, host Host) (*Daemon, error) {
	listen := func(id string) (session.Listener, error) { return link.Listen(host.Runtime.LinkDir(id)) }
	return start(ctx, settings, host, listen, (*runtime.Checkpoint).Verify)
}

// start is New, with the two uses of the host that Runtime does not cover.
func start(ctx context.Context, settings *Settings, host Host, listen func(id string) (session.Listener, error), verify func(*runtime.Checkpoint) error) (*Daemon, error) {
	host.Log = logs.Wrap(host.Log)
	d := &Daemon{host: host, log: host.Log, started: time.Now(), retries: tenant.NewSerialQueue()}
	d.settings.Store(settings)
	d.quotas.Keys = settings.Keys
	keyChanges, _ := settings.Keys.Refresh() // followKeys logs a fault.
	networks := networkRights(settings.Keys)
	d.metrics = d.newMetrics()
	d.datasets = &dataset.Store{Dir: runtime.DatasetsDir(settings.StateDir)}
	d.snapshots = &snapshot.Store{Runtime: host.Runtime, Verify: verify, Settings: d.Settings, Log: d.log, CheckShape: d.checkDataExists}
	d.shared = &session.Host{
		Runtime: host.Runtime, Network: host.Network, Listen: listen, Snapshots: d.snapshots, Settings: d.Settings, Log: d.log,
		Tombstones: session.Tombstones(filepath.Join(settings.RunDir, "ended")),
		TakeSlot:   d.readmit, FreeSlot: d.freeSlot, CheckWake: d.checkWake,
		OnEnd: d.noteEnd, OnRemoved: d.sessions.remove, OnMemoryKill: d.metrics.memoryKills.Inc,
		OnQueued: func(waited time.Duration) { d.metrics.queueWait.Observe(waited.Seconds()) },
		OnCPU:    func(used time.Duration) { d.metrics.sessionsCPU.Add(used.Seconds()) },
	}
	d.sessions.host, d.sessions.byID = d.shared, map[string]*session.Session{}
	d.resumeDrain()
	d.setUpAhead()
	d.setUpServices()
	life := d.shared.Open(ctx)
	if err := d.recover(ctx, life); err != nil {
		d.Close()
		return nil, err
	}
	var waking context.Context
	waking, d.stopWaking = context.WithCancel(life)
	if host.Load != nil {
		d.shared.Go(func() { d.wakeSuspended(waking) })
		d.shared.Go(func() { d.keepSwept(life) })
		d.shared.Go(func() { d.keepDataSwept(life) })
		d.shared.Go(func() { d.retryBoots(life) })
		d.shared.Go(func() { d.keepSampling(life) })
		d.shared.Go(func() { d.guardDisk(life) })
		d.startAhead(life)
	}
	if settings.Keys != nil {
		d.shared.Go(func() { d.followKeys(life, keyChanges, networks) })
		d.shared.Go(func() { d.shareCPUs(life) })
	}
	return d, nil
}

// Close stops the background work. Sessions go on, for the next daemon.
func (d *Daemon) Close() {
	d.closeAhead()
	d.shared.Close()
	d.host.Network.Close()
}

// Settings gives the settings in force. They must not be changed.
func (d *Daemon) Settings() *Settings { return d.settings.Load() }
