package checks

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const cgroupMount = "/sys/fs/cgroup"

// cgroup is a path below the mount of the hierarchy, or of each controller. It
// is read here, apart from package runtime, whose work is what is being checked.
type cgroup string

func unifiedCgroups() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupMount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func (c cgroup) dir(controller string) string {
	if unifiedCgroups() {
		controller = ""
	}
	return filepath.Join(cgroupMount, controller, string(c))
}

func (c cgroup) exists() bool { return exists(c.dir("memory")) }

func (c cgroup) pids() []string { return words(c.dir("memory"), "cgroup.procs") }

// number gives a word of a control file, or -1 for "max" and for one that is missing.
func (c cgroup) number(file string, index int) int64 {
	controller, _, _ := strings.Cut(file, ".")
	if all := words(c.dir(controller), file); index < len(all) {
		if n, err := strconv.ParseInt(all[index], 10, 64); err == nil {
			return n
		}
	}
	return -1
}

func (c cgroup) limits() runtime.Limits {
	memory, quota, period := c.number("memory.max", 0), c.number("cpu.max", 0), c.number("cpu.max", 1)
	if !unifiedCgroups() {
		memory, quota, period = c.number("memory.limit_in_bytes", 0), c.number("cpu.cfs_quota_us", 0), c.number("cpu.cfs_period_us", 0)
	}
	if quota > 0 && period > 0 {
		quota = quota * 100_000 / period
	}
	return runtime.Limits{MemoryBytes: memory, CPUQuota: quota, Threads: c.number("pids.max", 0)}
}

// words reads a small file of the kernel's. One that is missing has none.
func words(path ...string) []string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.Fields(string(text))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
