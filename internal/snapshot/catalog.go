package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// NotFound is the error for a snapshot that does not exist.
func NotFound(id string) error {
	return api.Errorf(api.CodeSnapshotNotFound, "no such snapshot: %.64s", id)
}

// Find opens the snapshot that a caller names.
func (s *Store) Find(id string) (Checkpoint, error) {
	if !api.ValidSnapshotID(id) {
		return Checkpoint{}, NotFound(id)
	}
	c, err := s.Open(id)
	if err == nil && time.Now().After(c.Note.ExpiresAt) {
		err = NotFound(id)
	}
	return c, err
}

// List describes the snapshots with those ids, or else all, oldest first.
func (s *Store) List(ids ...string) ([]api.SnapshotDetail, error) {
	all, err := s.Runtime.Checkpoints()
	list := []api.SnapshotDetail{}
	for _, stored := range all {
		if stored.Partial || !api.ValidSnapshotID(stored.Name) || (ids != nil && !slices.Contains(ids, stored.Name)) {
			continue
		}
		// One that cannot be read still expires.
		note := Note{CreatedAt: stored.Written.UTC(), ExpiresAt: s.Expiry(stored.Written)}
		var detail api.SnapshotDetail
		c, err := s.Runtime.ReadCheckpoint(stored.Name)
		if err == nil {
			err = json.Unmarshal(c.Note, &note)
		}
		if err != nil {
			detail.Problem = err.Error()
		}
		detail.SessionID, detail.Image = note.SessionID, note.Image
		detail.Snapshot = api.Snapshot{SnapshotID: stored.Name, SizeBytes: stored.Bytes, CreatedAt: note.CreatedAt, ExpiresAt: note.ExpiresAt}
		list = append(list, detail)
	}
	slices.SortFunc(list, func(a, b api.SnapshotDetail) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list, err
}

// Expiry gives the end of a snapshot that is made at that time.
func (s *Store) Expiry(made time.Time) time.Time {
	return made.UTC().Add(time.Duration(s.Settings().SnapshotSeconds) * time.Second)
}

// Delete removes a snapshot. That there is none is no error.
func (s *Store) Delete(ctx context.Context, id string) error {
	if !api.ValidSnapshotID(id) || !s.Runtime.HasCheckpoint(id) {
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
	s.Log.Info("snapshot removed", "snapshot", id)
	return nil
}

// RemoveRemains removes the files and the pin of a checkpoint that was dropped,
// or never finished. It leaves one that is whole, or is being written.
func (s *Store) RemoveRemains(ctx context.Context, name string) error {
	if busy, _ := s.tryClaim(name, 0); busy != nil {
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
	for _, snapshot := range list {
		if time.Now().After(snapshot.ExpiresAt) {
			err = errors.Join(err, s.Delete(ctx, snapshot.SnapshotID))
		}
	}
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
