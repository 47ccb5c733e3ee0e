package harness

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// Status asks the admin socket.
func (d *Daemon) Status() api.HostStatus {
	d.t.Helper()
	status, err := client.NewAdmin(filepath.Join(d.RunDir, "admin.sock")).Status(context.Background())
	check(d.t, err)
	return status
}

// Sandboxes gives the id of each sandbox that has a folder, in the pool or not.
func (d *Daemon) Sandboxes() (ids []string) {
	for _, dir := range glob(d.RunDir, "sandboxes", "*") {
		ids = append(ids, filepath.Base(dir))
	}
	return ids
}

// emptyPool drains a daemon that has a pool, whose sandboxes would pass for leaks.
func (d *Daemon) emptyPool() {
	if d.Running() && !slices.Contains(d.settings, noPool) {
		_, err := client.NewAdmin(filepath.Join(d.RunDir, "admin.sock")).Drain(context.Background())
		check(d.t, err)
	}
}

// noPool is the harness's default, since most tests would only wait for a pool.
const noPool = "SANDBOX_POOL_SIZE=0"
