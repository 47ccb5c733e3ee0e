package server

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
)

type snapshotNamer interface {
	SnapshotWith(ctx context.Context, id string, req api.SnapshotRequest) (api.Snapshot, error)
}

func makeSnapshot(c *call) action {
	service, ok := c.service.(snapshotNamer)
	if !ok || c.key == nil {
		return onSession(c, c.service.Snapshot)
	}
	id, body := c.sessionID(), c.body()
	longest := max(c.settings.MaxSnapshotSeconds, c.settings.SnapshotSeconds)
	req := api.SnapshotRequest{
		Name:           body.nullable("name").matching(api.ValidSnapshotName, api.SnapshotNameRule),
		TimeoutSeconds: capped(body.nullable("timeout_seconds"), longest, "SANDBOX_MAX_SNAPSHOT_SECONDS").positive(),
	}
	return func() error {
		made, err := service.SnapshotWith(c.ctx(), id, req)
		c.takeName(made.Name)
		return c.reply(made, err)
	}
}

func deleteSnapshot(c *call) action {
	ref := c.param("snapshot_id").snapshotID()
	here := c.remove(ref, c.service.DeleteSnapshot)
	return func() error { return c.atSnapshot(ref, here) }
}

// snapshotID takes from a key also a name, which stands for an id.
func (f field) snapshotID() string {
	const rule = "Snapshot id should be 32 to 36 lower-case hex digits"
	if f.parent.call.key == nil {
		return f.matching(api.ValidSnapshotID, rule)
	}
	valid := func(ref string) bool { return api.ValidSnapshotID(ref) || api.ValidSnapshotName(ref) }
	return f.matching(valid, rule+". "+api.SnapshotNameRule)
}
