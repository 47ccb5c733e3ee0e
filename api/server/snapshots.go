package server

import "github.com/llm-sandbox/llm-sandbox/api"

func makeSnapshot(c *call) action { return onSession(c, c.service.Snapshot) }

func deleteSnapshot(c *call) action {
	return c.remove(c.param("snapshot_id").snapshotID(), c.service.DeleteSnapshot)
}

func (f field) snapshotID() string {
	return f.matching(api.ValidSnapshotID, "Snapshot id should be 32 to 36 lower-case hex digits")
}
