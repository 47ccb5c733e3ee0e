package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestNotReadyWhileTheShimCannotStart(t *testing.T) {
	t.Parallel()
	d := start(t)
	shim := given(filepath.Glob(filepath.Join(d.StateDir, "runtimes", "*", "containerd-shim-*")))(t)[0]
	check(t, os.Rename(shim, shim+".aside"))
	check(t, os.WriteFile(shim, []byte("#!/bin/sh\necho a broken shim >&2; exit 1\n"), 0o755))
	d.Do("POST /sessions", "{}").Refused(502, api.CodeBackend)
	d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, "a broken shim")

	check(t, os.Rename(shim+".aside", shim))
	eventually(t, "/readyz to recover without a create", func() bool { return d.Do("GET /readyz", "").Status == 200 })
}

func TestNotReadyWhileTheStateDiskIsFull(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	check(t, syscall.Mount("tmpfs", d.StateDir, "tmpfs", 0, "size=300m"))
	defer func() { check(t, syscall.Unmount(d.StateDir, syscall.MNT_DETACH)) }()
	d.Start()
	defer d.Stop()
	d.Do("GET /readyz", "").OK()

	var disk syscall.Statfs_t
	check(t, syscall.Statfs(d.StateDir, &disk))
	filler := given(os.Create(filepath.Join(d.StateDir, "filler")))(t)
	defer filler.Close()
	check(t, syscall.Fallocate(int(filler.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize))
	d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, "SANDBOX_STATE_DIR")
	check(t, filler.Truncate(0))
	d.Do("GET /readyz", "").OK()
}
