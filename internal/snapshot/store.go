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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/runtime"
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
	// CheckShape refuses a sandbox that could be stored, but never restored.
	CheckShape func(runtime.Shape) error

	// mu is never held over a call to containerd.
	mu sync.Mutex
	// claims has the names that are being written or removed, and the room that each may take.
	claims rooms
	// released is closed when a claim ends.
	released chan struct{}

	// quotasLifted leaves the disk as the only limit.
	quotasLifted atomic.Bool
	// naming is held while the names change.
	naming sync.Mutex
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
	// Owner is the id of a key, or empty for the shared token.
	Owner  string            `json:"owner,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Suspended says that the session was stored only because its daemon stopped.
	Suspended bool `json:"suspended,omitempty"`
}

// Checkpoint is one that has been read and checked.
type Checkpoint struct {
	*runtime.Checkpoint
	Note Note
	// ID is a snapshot's, or a hibernated session's.
	ID string
	// Bytes is its size on the disk, unless it is a template.
	Bytes int64
	// Template says that it has run nobody's code.
	Template bool
}

// Write stores a sandbox under a name that the caller has claimed.
func (s *Store) Write(ctx context.Context, sb runtime.Sandbox, name string, note Note) error {
	text, _ := json.Marshal(note) // It holds only plain values.
	sb.Owner = note.Owner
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

// IsSuspended reports whether a checkpoint's note says so. It reads nothing else of it.
func (s *Store) IsSuspended(name string) bool {
	var note Note
	c, err := s.Runtime.ReadCheckpoint(name)
	return err == nil && json.Unmarshal(c.Note, &note) == nil && note.Suspended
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
		stored, _ := s.stored() // It is only for an estimate.
		c.ID, c.HeldMB, c.Bytes = name, max(c.HeldMB, c.Note.HeldMB), stored[name].bytes
		return c, nil
	case !s.Runtime.HasCheckpoint(name):
		return c, NotFound(name)
	case errors.Is(err, runtime.ErrDamaged):
		s.Log.Error("a checkpoint is damaged", "name", name, "error", err)
		return c, api.Errorf(api.CodeSnapshotDamaged, "%s %s cannot be used: %v: delete it", what, name, err)
	}
	return c, api.Errorf(api.CodeBackend, "read %s %s: %v", what, name, err)
}
