package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// gateWidth is more than the calls that a session can have. Each holds one
	// part of its gate, and a checkpoint all of it.
	gateWidth = 1 << 30
	// gateWait is how long a checkpoint waits for calls to end, while new ones wait for it.
	gateWait = 5 * time.Second
)

// note is what the daemon keeps in a checkpoint.
type note struct {
	SessionID string            `json:"session_id"`
	Image     string            `json:"image"`
	Env       map[string]string `json:"env,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	ExpiresAt time.Time         `json:"expires_at,omitzero"`
	// HeldMB is the memory that was in use.
	HeldMB int `json:"held_mb,omitempty"`
}

// alone runs f with no call beside it, and no other change of the sandbox.
func (s *session) alone(ctx context.Context, f func() error) error {
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	wait, stop := context.WithTimeoutCause(ctx, gateWait, api.Errorf(api.CodeSessionBusy,
		"session %s has a call running or a stream open: let it end, and try again", s.ID))
	defer stop()
	if s.gate.Acquire(wait, gateWidth) != nil {
		return context.Cause(wait)
	}
	defer s.gate.Release(gateWidth)
	return s.change(f)
}

// change runs f unless the sandbox has ended, and keeps its removal waiting meanwhile.
func (sb *sandbox) change(f func() error) error {
	sb.changing.Lock()
	defer sb.changing.Unlock()
	var err error
	if sb.life.Err() == nil {
		err = f()
	}
	if sb.life.Err() != nil {
		return context.Cause(sb.life)
	}
	return err
}

// storage knows the checkpoints that are being written, and the room that each may take.
type storage struct {
	mu      sync.Mutex
	writing map[string]int64
}

// reserve takes room within the quota and on the disk.
func (d *Daemon) reserve(name string, bytes int64) (release func(), err error) {
	d.storage.mu.Lock()
	defer d.storage.mu.Unlock()
	stored, err := d.runtime.Checkpoints()
	if err != nil {
		return nil, err
	}
	coming, used := bytes, int64(0)
	for _, reserved := range d.storage.writing {
		coming += reserved
	}
	for _, s := range stored {
		if !s.Partial {
			used += s.Bytes
		}
	}
	switch quota := int64(d.Settings().SnapshotQuotaMB); {
	case used+coming > quota*mb:
		return nil, api.Errorf(api.CodeDiskFull, "this may take %d MB, and %d of the %d MB for snapshots are taken: delete one, or raise SANDBOX_SNAPSHOT_QUOTA_MB",
			bytes/mb, (used+coming-bytes)/mb, quota)
	case coming > d.runtime.FreeBytes():
		return nil, errHostDiskFull
	}
	d.storage.writing[name] = bytes
	return func() {
		d.storage.mu.Lock()
		defer d.storage.mu.Unlock()
		delete(d.storage.writing, name)
	}, nil
}

var errHostDiskFull = api.Errorf(api.CodeDiskFull, "the host has no room for this session's state: free some in SANDBOX_STATE_DIR")

// checkpoint stores a session that is alone. Whatever comes of it, the sandbox
// is left without its link, for relink or a stop.
func (d *Daemon) checkpoint(s *session, name string, expires time.Time) error {
	d.inFlight.Add(1)
	defer d.inFlight.Add(-1)
	s.unkeep()
	held := d.runtime.MemoryHeld(s.ID, 0)
	// What the guest says of its disk is not to be believed.
	release, err := d.reserve(name, held+s.Shape.DiskBytes())
	if err != nil {
		return err
	}
	defer release()
	// gVisor cannot store a connection to the host.
	if client, _ := s.currentLink(); client != nil {
		ctx, cancel := context.WithTimeout(s.life, s.slack())
		client.Part(ctx)
		cancel()
	}
	l := s.lease.Load()
	text, _ := json.Marshal(note{
		SessionID: s.ID, Image: l.Image, Env: l.Env, CreatedAt: time.Now().UTC(), ExpiresAt: expires, HeldMB: int(held / mb),
	}) // It holds only plain values.
	err = d.runtime.Checkpoint(s.life, s.Sandbox, name, text)
	if errors.Is(err, syscall.ENOSPC) {
		return errHostDiskFull
	}
	return err
}

// relink takes up a sandbox that has run on after a checkpoint.
func (d *Daemon) relink(s *session) {
	d.keep(s.sandbox)
	if err := d.setDeadline(s.life, s.sandbox, s.lease.Load()); err != nil && s.life.Err() == nil {
		d.log.Warn("resume after a checkpoint", "session", s.ID, "error", err)
	}
}

// load reads a checkpoint and checks all of it. what names it in an error.
func (d *Daemon) load(name, what string) (*runtime.Checkpoint, note, error) {
	var n note
	c, err := d.runtime.ReadCheckpoint(name)
	if err == nil {
		err = errors.Join(json.Unmarshal(c.Note, &n), c.Verify())
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && !d.runtime.HasCheckpoint(name):
		return nil, n, api.Errorf(api.CodeSnapshotNotFound, "no such snapshot: %s", name)
	case errors.Is(err, runtime.ErrDamaged):
		d.log.Error("a checkpoint is damaged", "name", name, "error", err)
		return nil, n, api.Errorf(api.CodeSnapshotDamaged, "%s %s cannot be used: %v: delete it", what, name, err)
	case err != nil:
		return nil, n, api.Errorf(api.CodeBackend, "read %s %s: %v", what, name, err)
	}
	return c, n, nil
}

// reseed gives a fork random numbers of its own.
func (sb *sandbox) reseed(ctx context.Context) error {
	return sb.tell(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Forked(ctx) })
}
