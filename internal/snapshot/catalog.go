package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// NotFound is the error for a snapshot that does not exist.
func NotFound(id string) error {
	return api.Errorf(api.CodeSnapshotNotFound, "no such snapshot: %.64s", id)
}

// Find opens the caller's snapshot that has that id or name.
func (s *Store) Find(ctx context.Context, ref string) (Checkpoint, error) {
	id, _, err := s.lookUp(ctx, ref)
	if err != nil {
		return Checkpoint{}, api.Errorf(api.CodeBackend, "find snapshot %.64s: %v", ref, err)
	}
	if id == "" {
		return Checkpoint{}, NotFound(ref)
	}
	c, err := s.Open(id)
	if api.CodeOf(err) == api.CodeSnapshotNotFound || (err == nil && (time.Now().After(c.Note.ExpiresAt) || !tenant.MayUse(ctx, c.Note.Owner))) {
		return Checkpoint{}, NotFound(ref)
	}
	return c, err
}

// lookUp gives the id and the owner of the snapshot that ref stands for, or no id if
// there is none for the caller. It reads none of gVisor's files.
func (s *Store) lookUp(ctx context.Context, ref string) (id, owner string, err error) {
	if id = ref; tenant.OwnerOf(ctx) != "" && api.ValidSnapshotName(ref) {
		id, err = s.resolve(tenant.OwnerOf(ctx), ref)
	}
	if err != nil || !api.ValidSnapshotID(id) || !s.Runtime.HasCheckpoint(id) {
		return "", "", err
	}
	note, _, unreadable := s.read(id)
	if owner = note.Owner; unreadable != nil {
		stored, err := s.stored()
		r, exists := stored[id]
		if !exists {
			return "", "", err
		}
		owner = r.owner
	}
	if !tenant.MayUse(ctx, owner) {
		return "", "", nil
	}
	return id, owner, nil
}

func (s *Store) read(id string) (note Note, shape runtime.Shape, err error) {
	c, err := s.Runtime.ReadCheckpoint(id)
	if err == nil {
		shape, err = c.Shape, json.Unmarshal(c.Note, &note)
	}
	return note, shape, err
}

// Entry is a snapshot in a list.
type Entry struct {
	api.SnapshotDetail
	Owner  string
	Labels map[string]string
	Shape  runtime.Shape
}

// Expired reports whether the snapshot only awaits its removal.
func (e Entry) Expired() bool { return time.Now().After(e.ExpiresAt) }

// List describes the snapshots with those ids, or else all, oldest first.
func (s *Store) List(ids ...string) ([]Entry, error) {
	return s.list(func(stored runtime.Stored) bool { return ids == nil || slices.Contains(ids, stored.Name) })
}

// ListOf describes a key's snapshots, oldest first.
func (s *Store) ListOf(owner string) ([]Entry, error) {
	return s.list(func(stored runtime.Stored) bool { return stored.Owner == owner })
}

func (s *Store) list(wanted func(runtime.Stored) bool) (list []Entry, err error) {
	all, err := s.Runtime.Checkpoints()
	names, namesErr := s.names()
	for _, stored := range all {
		if !stored.Partial && api.ValidSnapshotID(stored.Name) && wanted(stored) {
			list = append(list, s.describe(stored, names[stored.Name]))
		}
	}
	slices.SortFunc(list, func(a, b Entry) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list, errors.Join(err, namesErr)
}

func (s *Store) describe(stored runtime.Stored, name string) (e Entry) {
	note, shape, err := s.read(stored.Name)
	if err != nil {
		// It still expires, but not before the latest time that its owner can have asked for: the fault may pass.
		written := stored.Written.UTC()
		note = Note{Owner: stored.Owner, CreatedAt: written, ExpiresAt: written.Add(s.Lifetime(stored.Owner, math.MaxInt))}
		e.Problem = err.Error()
	}
	e.Snapshot = api.Snapshot{SnapshotID: stored.Name, Name: name, SizeBytes: stored.Bytes, CreatedAt: note.CreatedAt, ExpiresAt: note.ExpiresAt}
	e.SessionID, e.Image, e.Key = note.SessionID, note.Image, s.Settings().Keys.Name(note.Owner)
	e.Owner, e.Labels = note.Owner, note.Labels
	e.Shape, e.Datasets = shape, shape.Datasets
	return e
}

// Shapes gives those of the snapshots that can be forked. It fails if it cannot tell one.
func (s *Store) Shapes() (shapes []runtime.Shape, err error) {
	all, err := s.Runtime.Checkpoints()
	for _, stored := range all {
		if stored.Partial || !api.ValidSnapshotID(stored.Name) {
			continue
		}
		if c, err := s.Runtime.ReadCheckpoint(stored.Name); err == nil {
			shapes = append(shapes, c.Shape)
		} else if !errors.Is(err, runtime.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read snapshot %s: %w", stored.Name, err)
		}
	}
	return shapes, err
}

// Lifetime gives how long a snapshot is kept whose owner asks for that many seconds. Only a key can ask, and 0 is the default.
func (s *Store) Lifetime(owner string, seconds int) time.Duration {
	settings := s.Settings()
	if owner == "" || seconds <= 0 {
		seconds = settings.SnapshotSeconds
	}
	return time.Duration(min(seconds, max(settings.MaxSnapshotSeconds, settings.SnapshotSeconds))) * time.Second
}

// Delete removes the caller's snapshot that has that id or name. That there is none is no error.
func (s *Store) Delete(ctx context.Context, ref string) error {
	id, owner, err := s.lookUp(ctx, ref)
	if id == "" {
		return err
	}
	return s.Remove(ctx, owner, id)
}

// Remove is Delete by id, for the daemon itself. The owner is for the log.
func (s *Store) Remove(ctx context.Context, owner, id string) error {
	if !s.Runtime.HasCheckpoint(id) {
		return nil
	}
	release, err := s.Claim(ctx, id, 0)
	if err != nil {
		return err
	}
	defer release()
	// Once it is dropped, a sweep finishes whatever fails here.
	if err := s.Runtime.RemoveCheckpoint(context.WithoutCancel(ctx), id); err != nil && s.Runtime.HasCheckpoint(id) {
		return err
	}
	log := s.Log
	if owner != "" {
		log = log.With("key", s.Settings().Keys.Name(owner))
		_ = s.pruneNames()
	}
	log.InfoContext(ctx, "snapshot removed", "snapshot", id)
	return nil
}

func (s *Store) removeExpired(ctx context.Context, list []Entry) (err error) {
	for _, e := range list {
		if e.Expired() {
			err = errors.Join(err, s.Remove(ctx, e.Owner, e.SnapshotID))
		}
	}
	return err
}

// RemoveRemains removes the files and the pin of a checkpoint that was dropped,
// or never finished. It leaves one that is whole, or is being written.
func (s *Store) RemoveRemains(ctx context.Context, name string) error {
	if busy, _ := s.tryClaim(name, room{}); busy != nil {
		return nil
	}
	defer s.release(name)
	if s.Runtime.HasCheckpoint(name) {
		return nil
	}
	return errors.Join(s.Runtime.RemoveCheckpoint(ctx, name), s.Runtime.Unpin(ctx, name))
}

// Sweep removes the snapshots that have expired, and what a crash left of any checkpoint.
func (s *Store) Sweep(ctx context.Context) error {
	list, err := s.List()
	err = errors.Join(err, s.removeExpired(ctx, list), s.pruneNames())
	names, pinsErr := s.Runtime.Pins(ctx)
	all, listErr := s.Runtime.Checkpoints()
	for _, stored := range all {
		if stored.Partial {
			names = append(names, stored.Name)
		}
	}
	for _, name := range names {
		err = errors.Join(err, s.RemoveRemains(ctx, name))
	}
	return errors.Join(err, pinsErr, listErr)
}
