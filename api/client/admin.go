package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Admin calls the admin API of a daemon on this host, which is open to root and
// to the group llm-sandbox. It is safe for concurrent use.
type Admin struct{ client *Client }

// NewAdmin makes a client of the admin socket at socketPath.
func NewAdmin(socketPath string) *Admin {
	c := newClient("")
	c.useSocket(socketPath)
	// Calls are rare, so no connection is kept, and there is nothing to close.
	c.transport.DisableKeepAlives = true
	return &Admin{c}
}

// Status describes the daemon.
func (a *Admin) Status(ctx context.Context) (api.HostStatus, error) {
	return call[api.HostStatus](ctx, a.client, http.MethodGet, "/status", nil)
}

// Config gives the settings in force, with secrets hidden.
func (a *Admin) Config(ctx context.Context) (api.Config, error) {
	return call[api.Config](ctx, a.client, http.MethodGet, "/config", nil)
}

// Sessions lists every session, oldest first.
func (a *Admin) Sessions(ctx context.Context) (api.SessionList, error) {
	return call[api.SessionList](ctx, a.client, http.MethodGet, "/sessions", nil)
}

// Inspect describes a session as the host sees it.
func (a *Admin) Inspect(ctx context.Context, id string) (api.SessionDetail, error) {
	return call[api.SessionDetail](ctx, a.client, http.MethodGet, "/sessions/"+url.PathEscape(id), nil)
}

// Remove ends a session. Its caller is told the reason api.ReasonRemoved.
func (a *Admin) Remove(ctx context.Context, id string) (api.OK, error) {
	return call[api.OK](ctx, a.client, http.MethodDelete, "/sessions/"+url.PathEscape(id), nil)
}

// Snapshots lists every snapshot, oldest first.
func (a *Admin) Snapshots(ctx context.Context) (api.SnapshotList, error) {
	return call[api.SnapshotList](ctx, a.client, http.MethodGet, "/snapshots", nil)
}

// DeleteSnapshot removes a snapshot. It succeeds if that is gone already.
func (a *Admin) DeleteSnapshot(ctx context.Context, id string) (api.OK, error) {
	return call[api.OK](ctx, a.client, http.MethodDelete, "/snapshots/"+url.PathEscape(id), nil)
}

// Images lists the images on the host.
func (a *Admin) Images(ctx context.Context) (api.ImageList, error) {
	return call[api.ImageList](ctx, a.client, http.MethodGet, "/images", nil)
}

// PullImage fetches an image, anew if the host has it already.
func (a *Admin) PullImage(ctx context.Context, name string) (api.ImageList, error) {
	return call[api.ImageList](ctx, a.client, http.MethodPost, "/images/pull", api.PullRequest{Image: name})
}

// ImportImage stores the images of an OCI or `docker save` archive: under name,
// or under their own if it is empty.
func (a *Admin) ImportImage(ctx context.Context, name string, archive io.Reader) (api.ImageList, error) {
	target := "/images/import?" + url.Values{"name": {name}}.Encode()
	return callWith[api.ImageList](ctx, a.client, http.MethodPost, target, archive, http.Header{"Content-Type": {"application/x-tar"}})
}

// RemoveImage removes an image that nothing needs, and describes it.
func (a *Admin) RemoveImage(ctx context.Context, name string) (api.ImageList, error) {
	return call[api.ImageList](ctx, a.client, http.MethodDelete, "/images?"+url.Values{"name": {name}}.Encode(), nil)
}

// PruneImages removes the images that the settings do not allow and nothing needs, and lists them.
func (a *Admin) PruneImages(ctx context.Context) (api.ImageList, error) {
	return call[api.ImageList](ctx, a.client, http.MethodPost, "/images/prune", nil)
}

// DiskUsage says what takes the state disk.
func (a *Admin) DiskUsage(ctx context.Context) (api.DiskUsage, error) {
	return call[api.DiskUsage](ctx, a.client, http.MethodGet, "/disk", nil)
}

// Prepare fetches each allowed image that the host lacks, and tries whether a sandbox starts.
func (a *Admin) Prepare(ctx context.Context) (api.OK, error) {
	return call[api.OK](ctx, a.client, http.MethodPost, "/prepare", nil)
}

// Drain has the daemon refuse new sessions. Those that exist go on.
func (a *Admin) Drain(ctx context.Context) (api.HostStatus, error) {
	return call[api.HostStatus](ctx, a.client, http.MethodPost, "/drain", nil)
}

// DrainWith is Drain, with a limit on renewals that holds until Undrain.
func (a *Admin) DrainWith(ctx context.Context, req api.DrainRequest) (api.HostStatus, error) {
	return call[api.HostStatus](ctx, a.client, http.MethodPost, "/drain", req)
}

// Undrain has the daemon take new sessions again.
func (a *Admin) Undrain(ctx context.Context) (api.HostStatus, error) {
	return call[api.HostStatus](ctx, a.client, http.MethodPost, "/undrain", nil)
}

// Reload has the daemon read its settings again. If any is bad, nothing changes.
func (a *Admin) Reload(ctx context.Context) (api.Reloaded, error) {
	return call[api.Reloaded](ctx, a.client, http.MethodPost, "/reload", nil)
}

// Clean removes what belongs to no session.
func (a *Admin) Clean(ctx context.Context) (api.Cleaned, error) {
	return call[api.Cleaned](ctx, a.client, http.MethodPost, "/clean", nil)
}
