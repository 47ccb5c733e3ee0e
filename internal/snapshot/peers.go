package snapshot

import (
	"context"
	"os"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// Named describes the caller's snapshot of that name, even if it has expired. It gives the zero value if there is none.
func (s *Store) Named(ctx context.Context, name string) (api.Snapshot, error) {
	id, _, err := s.lookUp(ctx, name)
	if id == "" {
		return api.Snapshot{}, err
	}
	found, err := s.List(id)
	if len(found) == 0 {
		return api.Snapshot{}, err
	}
	return found[0].Snapshot, nil
}

// Unname takes a name from the caller's snapshot id, since one on another host has it now. It leaves a name that has moved on.
func (s *Store) Unname(ctx context.Context, name, id string) error {
	owner := tenant.OwnerOf(ctx)
	if owner == "" || !api.ValidSnapshotName(name) {
		return nil
	}
	s.naming.Lock()
	defer s.naming.Unlock()
	if named, err := s.resolve(owner, name); err != nil || named == "" || named != id {
		return err
	}
	if err := os.Remove(s.linkOf(owner, name)); err != nil {
		return err
	}
	return fsync.Path(s.namesDir())
}
