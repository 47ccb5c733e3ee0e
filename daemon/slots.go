package daemon

import "github.com/llm-sandbox/llm-sandbox/api"

// admit takes a slot, which the session gives back when it ends, or is on disk after its timeout.
func (d *Daemon) admit(limit int) error {
	for {
		taken := d.admitted.Load()
		if limit > 0 && taken >= int64(limit) {
			return api.Errorf(api.CodeTooManySessions, "all %d sessions are in use: delete one, try again, or raise SANDBOX_MAX_SESSIONS", limit)
		}
		if d.admitted.CompareAndSwap(taken, taken+1) {
			return nil
		}
	}
}

// readmit takes a slot for a session that gave its own back. A host that has been drained stays empty.
func (d *Daemon) readmit() error {
	if d.draining.Load() {
		return api.Errorf(api.CodeDraining, "this host is draining, so a session that has timed out stays on disk: try again later, or run `llm-sandbox undrain` on it")
	}
	return d.admit(d.Settings().MaxSessions)
}

// freeSlot tells the pool too, which grows only as far as slots are free.
func (d *Daemon) freeSlot() {
	d.admitted.Add(-1)
	d.pool.Check()
}
