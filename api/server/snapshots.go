package server

import "github.com/llm-sandbox/llm-sandbox/api"

func (f field) snapshotID() string {
	id := f.string()
	if f.kind == kindString && !api.ValidSnapshotID(id) {
		f.fault("string_pattern_mismatch", "Snapshot id should be 32 to 36 lower-case hex digits")
	}
	return id
}

func makeSnapshot(c *call) action { return onSession(c, c.service.Snapshot) }

func hibernate(c *call) action { return onSession(c, c.service.Hibernate) }

func deleteSnapshot(c *call) action {
	id := c.param("snapshot_id").snapshotID()
	return func() error { return c.replyOK(c.service.DeleteSnapshot(c.ctx(), id)) }
}
