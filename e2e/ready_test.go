package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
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
