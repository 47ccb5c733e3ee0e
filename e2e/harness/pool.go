package harness

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Status asks the admin socket.
func (d *Daemon) Status() api.HostStatus {
	d.t.Helper()
	admin := d.Admin()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	status, err := admin.Status(ctx)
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

// Templates gives the folder of each template, whole or not.
func (d *Daemon) Templates() []string { return glob(d.StateDir, "templates", "*") }

// AwaitTemplate waits until the daemon has a template, and the sandbox that it was made from is gone.
func (d *Daemon) AwaitTemplate() {
	d.t.Helper()
	Eventually(d.t, "a template", func() bool {
		return d.Status().Templates > 0 && !slices.ContainsFunc(d.Sandboxes(), func(id string) bool {
			return len(glob(d.StateDir, "templates", "*-"+id+"*")) > 0
		})
	})
}

// emptyPool drains a daemon that has a pool or templates, which then go.
func (d *Daemon) emptyPool() {
	if !d.Running() && len(d.Templates()) > 0 {
		d.Restart()
	}
	if d.Running() && (!slices.Contains(d.settings, noPool) || slices.Contains(d.settings, WithTemplates)) {
		_, err := d.Admin().Drain(context.Background())
		check(d.t, err)
		Eventually(d.t, "the templates to go", func() bool { return len(d.Templates()) == 0 })
	}
}

const (
	// noPool is the harness's default, since most tests would only wait for a pool. It turns templates off too.
	noPool = "SANDBOX_POOL_SIZE=0"
	// WithTemplates is the setting for templates without a pool.
	WithTemplates = "SANDBOX_TEMPLATES=1"
)
