package server

import "github.com/llm-sandbox/llm-sandbox/api"

func (f field) snapshotID() string {
	id := f.string()
	if f.kind == kindString && !api.ValidSnapshotID(id) {
		f.fault("string_pattern_mismatch", "Snapshot id should be 32 to 36 lower-case hex digits")
	}
	return id
}

func makeSnapshot(c *call) error { return onSession(c, c.service.Snapshot) }

func hibernate(c *call) error { return onSession(c, c.service.Hibernate) }

func deleteSnapshot(c *call) error {
	id := c.param("snapshot_id").snapshotID()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.replyOK(c.service.DeleteSnapshot(c.ctx(), id))
}
