package runtime

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestSystemdHasTimeToRemoveAScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := hierarchy{mount: t.TempDir(), prefix: "llmsbx-test", v2: true, systemd: true}.of("id")
		dir := filepath.Join(c.mount, c.path)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		removed := make(chan error)
		go func() { removed <- c.remove() }()
		if time.Sleep(scopeTimeout / 2); !exists(dir) {
			t.Error("the cgroup went before systemd could find it empty")
		}
		if err := <-removed; err != nil || exists(dir) {
			t.Errorf("a cgroup that systemd leaves is not removed: %v", err)
		}
	})
}
