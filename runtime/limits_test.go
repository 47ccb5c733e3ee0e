package runtime

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// cgroupFiles are those of a 512 MB, half-CPU sandbox, as each version spells them.
var cgroupFiles = map[bool]map[string]string{
	false: {
		"memory.limit_in_bytes": "671088640\n", "memory.memsw.limit_in_bytes": "671088640\n",
		"cpu.cfs_quota_us": "50000\n", "cpu.cfs_period_us": "100000\n", "pids.max": "2048\n",
	},
	true: {"memory.max": "671088640\n", "memory.swap.max": "0\n", "cpu.max": "50000 100000\n", "pids.max": "2048\n"},
}

func TestSystemdIsToldOfLimitsThatLast(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if err := os.WriteFile(filepath.Join(dir, "systemctl"), []byte("#!/bin/sh\necho \"$@\"; exit 1"), 0o700); err != nil {
		t.Fatal(err)
	}
	r, limits := &Runtime{cgroups: hierarchy{prefix: "test", v2: true}}, Shape{MemoryMB: 512, CPUs: 1.5}.Limits()
	if err := r.KeepLimits(t.Context(), "id", limits); err != nil {
		t.Errorf("without systemd: %v", err)
	}
	r.cgroups.systemd = true
	const want = "set-property --runtime test-id.scope MemoryMax=671088640 CPUQuota=150%"
	if err := r.KeepLimits(t.Context(), "id", limits); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want the failure of systemctl %s", err, want)
	}
}

func TestALimitThatDidNotLandIsRefused(t *testing.T) {
	want := Shape{MemoryMB: 512, CPUs: 0.5, Pids: 256}.Limits()
	for v2, files := range cgroupFiles {
		c := hierarchy{mount: t.TempDir(), prefix: "test", v2: v2}.of("id")
		put := func(name, content string) {
			if err := os.MkdirAll(filepath.Dir(c.file(name)), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(c.file(name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if c.check(want) == nil {
			t.Errorf("v2=%v: a missing cgroup passes", v2)
		}
		for name, content := range files {
			put(name, content)
		}
		if err := c.check(want); err != nil {
			t.Errorf("v2=%v: %v", v2, err)
		}
		for name, content := range files {
			put(name, strings.Replace(content, strings.Fields(content)[0], c.pick("-1", "max"), 1))
			if c.check(want) == nil && name != "cpu.cfs_period_us" {
				t.Errorf("v2=%v: %s without a limit passes", v2, name)
			}
			put(name, content)
		}
	}
}
