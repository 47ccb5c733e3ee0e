package daemon

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// bootTimeout bounds a start, with room for a host that is overloaded.
	bootTimeout = time.Minute
	// livenessInterval is how often a sandbox that has no link is looked at.
	livenessInterval = 20 * time.Millisecond
)

// errDied is the cause of a wait for a sandbox that has no process.
var errDied = errors.New("the sandbox died")

// sandbox is a running gVisor and the link to its guest.
type sandbox struct {
	runtime.Sandbox

	// life ends with the sandbox, or with the daemon. Its cause is what a call is told.
	life context.Context
	end  context.CancelCauseFunc
	// doomed makes one destroy of the many that may be asked for.
	doomed sync.Once
	// removed is closed when nothing of the sandbox is left.
	removed     chan struct{}
	outOfMemory atomic.Bool

	// changing is held while the sandbox is stored, restored, leased anew or removed, and guards the next two.
	changing sync.Mutex
	// unkeep ends the watch on the link, and leaves the link as it is.
	unkeep func()
	// halted says that nothing of it is left but its record and its checkpoint.
	halted bool

	mu sync.Mutex
	// client is the latest link, which may have ended. relinked is closed when
	// another takes its place.
	client   *link.Client
	relinked chan struct{}
}

// newID begins with the node's digits, by which a proxy finds the host.
func (d *Daemon) newID(length int) string {
	random := make([]byte, length)
	rand.Read(random)
	return (d.Settings().NodeID + hex.EncodeToString(random))[:length]
}

// track makes the daemon answer for a sandbox, until destroy has removed it.
func (d *Daemon) track(description runtime.Sandbox) *sandbox {
	sb := &sandbox{Sandbox: description, removed: make(chan struct{}), relinked: make(chan struct{})}
	sb.life, sb.end = context.WithCancelCause(d.life)
	context.AfterFunc(sb.life, sb.closeLink)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sandboxes[sb.ID] = sb
	return sb
}

// boot gives a new sandbox whose guest answers. ctx ends only the wait for a
// turn: containerd does not always clean up after a call that is cancelled.
func (d *Daemon) boot(ctx context.Context, shape runtime.Shape, image runtime.Image, from *runtime.Checkpoint) (*sandbox, error) {
	if err := d.boots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer d.boots.Release(1)
	sb := d.track(runtime.Sandbox{ID: d.newID(api.SessionIDLength), Shape: shape, Image: image})
	if err := d.start(sb, from, nil); err != nil {
		fix := "see containerd's log, and check that this host can run gVisor"
		if d.runtime.OutOfMemory(sb.ID) {
			fix = "ask for more memory_mb, or free memory on the host"
		}
		d.destroy(sb, err)
		return nil, fmt.Errorf("%w: %s", err, fix)
	}
	d.keep(sb)
	return sb, nil
}

func (d *Daemon) start(sb *sandbox, from *runtime.Checkpoint, l *lease) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(sb.life), bootTimeout)
	defer cancel()
	if err := d.runtime.Create(ctx, sb.Sandbox, from, sb.record(l)); err != nil {
		return err
	}
	attach := func(pid int) (string, error) {
		resolvConf, err := d.network.Attach(ctx, sb.ID, pid)
		if err != nil {
			return "", api.Errorf(api.CodeBackend, "connect the session to the network: %v", err)
		}
		return resolvConf, nil
	}
	return d.connect(ctx, sb, func() error { return d.runtime.Start(ctx, sb.Sandbox, from, attach) })
}

// connect listens for the guest of sb, calls start, and waits for the guest
// for as long as the sandbox lives.
func (d *Daemon) connect(ctx context.Context, sb *sandbox, start func() error) error {
	listener, err := link.Listen(d.runtime.LinkDir(sb.ID))
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := start(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for pause := livenessInterval; sleep(ctx, pause); pause = min(pause+livenessInterval, time.Second) {
			if !d.runtime.Alive(sb.ID) {
				cancel(errDied)
			}
		}
	}()
	client, err := listener.Accept(ctx, sb.slack())
	if err != nil {
		return fmt.Errorf("wait for the guest of %s: %w", sb.ID, err)
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.client = client; sb.life.Err() != nil {
		client.Close()
	}
	close(sb.relinked)
	sb.relinked = make(chan struct{})
	return nil
}

// keep has the link replaced whenever it ends, until unkeep.
func (d *Daemon) keep(sb *sandbox) {
	ctx, cancel := context.WithCancel(sb.life)
	var running sync.Mutex
	sb.unkeep = func() {
		cancel()
		running.Lock()
		defer running.Unlock()
	}
	d.background(func() {
		running.Lock()
		defer running.Unlock()
		d.keepLinked(ctx, sb)
	})
}

// keepLinked is also where a death is noticed, since a link ends with its sandbox.
func (d *Daemon) keepLinked(ctx context.Context, sb *sandbox) {
	for ctx.Err() == nil {
		if client, _ := sb.currentLink(); client != nil {
			select {
			case <-client.Closed():
				d.causeOfDeath(sb)
			case <-ctx.Done():
				return
			}
		}
		attempt, cancel := context.WithTimeout(ctx, bootTimeout)
		err := d.connect(attempt, sb, func() error { return nil })
		cancel()
		if ctx.Err() == nil && err != nil && !d.runtime.Alive(sb.ID) {
			d.retire(sb, d.causeOfDeath(sb))
		}
		// The pause keeps code that poses as the guest from making the daemon spin.
		sleep(ctx, 100*time.Millisecond)
	}
}

func (sb *sandbox) closeLink() {
	if client, _ := sb.currentLink(); client != nil {
		client.Close()
	}
}

// causeOfDeath remembers what it has seen, because systemd removes a cgroup and
// its counts as soon as it is empty.
func (d *Daemon) causeOfDeath(sb *sandbox) api.Reason {
	if sb.outOfMemory.Load() || d.runtime.OutOfMemory(sb.ID) {
		sb.outOfMemory.Store(true)
		return api.ReasonOutOfMemory
	}
	return api.ReasonCrashed
}

// currentLink gives the link if it stands, and a channel that tells of the next.
func (sb *sandbox) currentLink() (*link.Client, <-chan struct{}) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.client != nil {
		select {
		case <-sb.client.Closed():
			sb.client = nil
		default:
		}
	}
	return sb.client, sb.relinked
}

func (sb *sandbox) awaitLink(ctx context.Context) (*link.Client, error) {
	for {
		client, relinked := sb.currentLink()
		if client != nil {
			return client, nil
		}
		select {
		case <-relinked:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// destroy is the one way out for a sandbox. When it returns the sandbox can run
// no more code; the rest is removed in the background, however many tries it takes.
func (d *Daemon) destroy(sb *sandbox, cause error) {
	sb.doomed.Do(func() {
		sb.end(cause)
		if err := d.runtime.Kill(sb.ID); err != nil {
			d.log.Error("kill sandbox", "session", sb.ID, "error", err)
		}
		d.background(func() { d.remove(sb) })
	})
}

func (d *Daemon) remove(sb *sandbox) {
	sb.changing.Lock()
	defer sb.changing.Unlock()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		ctx := context.WithoutCancel(d.life)
		err := d.runtime.Kill(sb.ID)
		if err == nil {
			err = d.network.Detach(ctx, sb.ID)
		}
		if err == nil {
			err = d.runtime.Destroy(ctx, sb.ID)
		}
		if err == nil {
			break
		}
		d.log.Warn("sandbox not yet removed", "session", sb.ID, "error", err)
		if !sleep(d.life, pause) {
			return // Its record stays, so the next daemon will try.
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.sandboxes, sb.ID)
	close(sb.removed)
}
