// Package snapshot keeps the host's checkpoints: it holds them to their quota,
// lists them, and removes those that have expired. A checkpoint is a snapshot
// if it has a snapshot's id, and a hibernated session if it has the session's.
package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	mb = 1 << 20
	// maxWait bounds the wait for other checkpoints to be written.
	maxWait = time.Minute
)

// Runtime is the part of package runtime that a Store uses.
type Runtime interface {
	Checkpoint(ctx context.Context, sb runtime.Sandbox, name string, note []byte) error
	Checkpoints() ([]runtime.Stored, error)
	HasCheckpoint(name string) bool
	ReadCheckpoint(name string) (*runtime.Checkpoint, error)
	RemoveCheckpoint(ctx context.Context, name string) error
	Pins(ctx context.Context) ([]string, error)
	Unpin(ctx context.Context, name string) error
	FreeBytes() int64
}

// Store is the checkpoints of one host.
type Store struct {
	Runtime  Runtime
	Verify   func(*runtime.Checkpoint) error
	Settings func() *config.Settings
	Log      *slog.Logger

	// mu is never held over a call to containerd.
	mu sync.Mutex
	// claims has the names that are being written or removed, and the bytes that each may take.
	claims map[string]int64
	// released is closed when a claim ends.
	released chan struct{}
}

// Note is what the daemon keeps in a checkpoint.
type Note struct {
	SessionID string            `json:"session_id"`
	Image     string            `json:"image"`
	Env       map[string]string `json:"env,omitempty"`
	Shell     string            `json:"shell,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	ExpiresAt time.Time         `json:"expires_at,omitzero"`
	// HeldMB is the memory that was in use before the checkpoint began.
	HeldMB int `json:"held_mb,omitempty"`
}

// Checkpoint is one that has been read and checked.
type Checkpoint struct {
	*runtime.Checkpoint
	Note Note
	// Bytes is its size on the disk, unless it is a template.
	Bytes int64
	// Template says that it has run nobody's code.
	Template bool
}

var (
	errDiskFull      = api.Errorf(api.CodeDiskFull, "the host has no room for this session's state: free some in SANDBOX_STATE_DIR")
	errOthersWriting = api.Errorf(api.CodeOverloaded, "other checkpoints are still being written: try again")
)

// Claim takes a name, and room for that many bytes within the quota and on the
// disk. It waits while other claims are all that stands in the way.
func (s *Store) Claim(ctx context.Context, name string, bytes int64) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, errOthersWriting)
	defer cancel()
	for {
		retry, err := s.tryClaim(name, bytes)
		if err != nil {
			return nil, err
		}
		if retry == nil {
			return func() { s.release(name) }, nil
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryClaim gives a channel if the claim has to wait.
func (s *Store) tryClaim(name string, bytes int64) (retry <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims == nil {
		s.claims, s.released = map[string]int64{}, make(chan struct{})
	}
	if _, taken := s.claims[name]; taken {
		return s.released, nil
	}
	if bytes > 0 {
		if err := s.CheckRoom(bytes); err != nil {
			return nil, err
		}
		if claimed := sum(s.claims); claimed > 0 && s.CheckRoom(bytes+claimed) != nil {
			return s.released, nil // Most checkpoints take less than they have claimed.
		}
	}
	s.claims[name] = bytes
	return nil, nil
}

// Enlarge raises a claim to that many bytes, or fails. It does not wait.
func (s *Store) Enlarge(name string, bytes int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes <= s.claims[name] {
		return nil
	}
	if err := s.CheckRoom(bytes); err != nil {
		return err
	}
	if s.CheckRoom(bytes+sum(s.claims)-s.claims[name]) != nil {
		return errOthersWriting
	}
	s.claims[name] = bytes
	return nil
}

// CheckRoom tells whether the quota and the disk have room for that many bytes beside the checkpoints that are whole.
func (s *Store) CheckRoom(bytes int64) error {
	sizes, err := s.sizes()
	if err == nil {
		err = s.checkQuota(bytes, sum(sizes))
	}
	if err == nil && bytes > s.Runtime.FreeBytes() {
		return errDiskFull
	}
	return err
}

func (s *Store) checkQuota(bytes, used int64) error {
	if quota := int64(s.Settings().SnapshotQuotaMB); used+bytes > quota*mb {
		return api.Errorf(api.CodeDiskFull, "this may take %d MB, and %d of the %d MB for snapshots are taken: delete one, or raise SANDBOX_SNAPSHOT_QUOTA_MB",
			bytes/mb, used/mb, quota)
	}
	return nil
}

// sizes gives the bytes of each checkpoint that is whole.
func (s *Store) sizes() (map[string]int64, error) {
	all, err := s.Runtime.Checkpoints()
	sizes := map[string]int64{}
	for _, stored := range all {
		if !stored.Partial {
			sizes[stored.Name] = stored.Bytes
		}
	}
	return sizes, err
}

func sum(sizes map[string]int64) (total int64) {
	for _, bytes := range sizes {
		total += bytes
	}
	return total
}

func (s *Store) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claims, name)
	close(s.released)
	s.released = make(chan struct{})
}

// Write stores a sandbox under a name that the caller has claimed.
func (s *Store) Write(ctx context.Context, sb runtime.Sandbox, name string, note Note) error {
	text, _ := json.Marshal(note) // It holds only plain values.
	err := s.Runtime.Checkpoint(ctx, sb, name, text)
	if errors.Is(err, syscall.ENOSPC) {
		return errDiskFull
	}
	if err == nil {
		if err = s.checkClaim(name); err != nil {
			err = errors.Join(err, s.Runtime.RemoveCheckpoint(context.WithoutCancel(ctx), name))
		}
	}
	return err
}

// checkClaim refuses a checkpoint that has outgrown its claim, unless the quota
// has room for that too. A sandbox runs on between its claim and its checkpoint.
func (s *Store) checkClaim(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sizes, err := s.sizes()
	if err != nil || sizes[name] <= s.claims[name] {
		return err
	}
	for other, claimed := range s.claims {
		sizes[other] = max(sizes[other], claimed)
	}
	return s.checkQuota(sizes[name], sum(sizes)-sizes[name])
}

// Open reads a checkpoint and checks all of it.
func (s *Store) Open(name string) (c Checkpoint, err error) {
	what := "the stored state of session"
	if api.ValidSnapshotID(name) {
		what = "snapshot"
	}
	if c.Checkpoint, err = s.Runtime.ReadCheckpoint(name); err == nil {
		err = errors.Join(json.Unmarshal(c.Checkpoint.Note, &c.Note), s.Verify(c.Checkpoint))
	}
	switch {
	case err == nil:
		sizes, _ := s.sizes() // It is only for an estimate.
		c.HeldMB, c.Bytes = max(c.HeldMB, c.Note.HeldMB), sizes[name]
		return c, nil
	case !s.Runtime.HasCheckpoint(name):
		return c, NotFound(name)
	case errors.Is(err, runtime.ErrDamaged):
		s.Log.Error("a checkpoint is damaged", "name", name, "error", err)
		return c, api.Errorf(api.CodeSnapshotDamaged, "%s %s cannot be used: %v: delete it", what, name, err)
	}
	return c, api.Errorf(api.CodeBackend, "read %s %s: %v", what, name, err)
}
