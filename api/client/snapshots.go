package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// ErrNameIgnored says that the daemon did not give a snapshot its name.
var ErrNameIgnored = errors.New("the daemon ignored the snapshot's name, which takes a key and a daemon that has keys")

// Snapshot stores the session's files, processes and variables. The session
// goes on, and a CreateRequest that names the snapshot makes a copy of it.
func (s *Session) Snapshot(ctx context.Context) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, s.client, http.MethodPost, s.target("/snapshots", nil), nil)
}

// SnapshotWith is [Session.Snapshot] with a name or a timeout, which take a key.
// If the daemon ignores the name, the snapshot is deleted and the error is [ErrNameIgnored].
func (s *Session) SnapshotWith(ctx context.Context, req api.SnapshotRequest) (api.Snapshot, error) {
	snapshot, err := call[api.Snapshot](ctx, s.client, http.MethodPost, s.target("/snapshots", nil), req)
	if err != nil || req.Name == "" || snapshot.Name == req.Name {
		return snapshot, err
	}
	if err := s.client.DeleteSnapshot(ctx, snapshot.SnapshotID); err != nil {
		return api.Snapshot{}, fmt.Errorf("%w; snapshot %s is left to expire: %w", ErrNameIgnored, snapshot.SnapshotID, err)
	}
	return api.Snapshot{}, ErrNameIgnored
}

// DeleteSnapshot removes the snapshot with that id or name. It also succeeds if that is gone already.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/snapshots/"+url.PathEscape(id), nil)
}
