package pod

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// A privileged container sees the node's cgroups. There its sandboxes would lie outside the pod's limits, and
// two replicas would take each other's for leftovers. So the pod has a cgroup namespace, with this tree:
//
//	/               the container, with its limits
//	/service        the daemon, containerd and the shims
//	/llm-sandbox    all sandboxes
const (
	cgroupMount   = "/sys/fs/cgroup"
	serviceCgroup = "service"

	mb = 1 << 20
	// At the container's memory limit the kernel kills everything in it. So the sandboxes get less than that: by
	// minReserve, or by one part in reserveShare if that is more.
	minReserve   = 400 * mb
	reserveShare = 20
	// minSandboxMemory is room for one small session.
	minSandboxMemory = 256 * mb
)

// cgroups is where the container's cgroup is mounted.
type cgroups string

func (c cgroups) read(cgroup, file string) string {
	text, _ := os.ReadFile(filepath.Join(string(c), cgroup, file)) // One that is missing has no content.
	return strings.TrimSpace(string(text))
}

// number is 0 for "max", and for a file that is missing.
func (c cgroups) number(cgroup, file string) int64 {
	n, _ := strconv.ParseInt(c.read(cgroup, file), 10, 64)
	return n
}

func (c cgroups) write(cgroup, file string, value any) error {
	return os.WriteFile(filepath.Join(string(c), cgroup, file), fmt.Append(nil, value), 0o644)
}

// ownCgroup gives a process's line of cgroup v2, and on v1 several lines.
func ownCgroup(pid string) string {
	text, _ := os.ReadFile("/proc/" + pid + "/cgroup") // Without it, no check passes.
	return strings.TrimSpace(string(text))
}

// confine builds the tree. The container's command must have made the namespace, which a program with threads cannot.
func (c cgroups) confine() error {
	var mounted unix.Statfs_t
	if err := unix.Statfs(string(c), &mounted); err != nil || mounted.Type != unix.CGROUP2_SUPER_MAGIC {
		return errors.New("this node does not have cgroup v2: choose others with nodeSelector")
	}
	if ownCgroup("self") != "0::/" || ownCgroup("1") != "0::/" {
		return errors.New("the container needs a cgroup namespace and a PID namespace of its own: start it as the Helm chart does")
	}
	err := unix.Unmount(string(c), unix.MNT_DETACH)
	if err == nil {
		err = unix.Mount("cgroup2", string(c), "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("mount the container's cgroup: %w: the container must be privileged", err)
	}
	if least := int64(minReserve + minSandboxMemory); c.number(".", "memory.max") < least {
		return fmt.Errorf("the container needs a memory limit of at least %d MB, and has %q: set resources.memory", least/mb, c.read(".", "memory.max"))
	}
	if err := c.delegate(); err != nil {
		return fmt.Errorf("enable the cpu, memory and pids controllers in the container: %w", err)
	}
	return c.capSandboxes()
}

// delegate moves every process to a leaf, since only a cgroup that has none can give its children controllers.
func (c cgroups) delegate() error {
	if err := os.MkdirAll(filepath.Join(string(c), serviceCgroup), 0o755); err != nil {
		return err
	}
	for deadline := time.Now().Add(callTimeout); ; time.Sleep(10 * time.Millisecond) {
		for pid := range strings.FieldsSeq(c.read(".", "cgroup.procs")) {
			_ = c.write(serviceCgroup, "cgroup.procs", pid) // It may have ended. If it stays, the next step fails.
		}
		// A probe of the kubelet's may just have entered.
		if err := c.write(".", "cgroup.subtree_control", "+cpu +memory +pids"); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

// capSandboxes stands in for llmsandbox.slice. The kubelet's podPidsLimit lies above the namespace, and cannot be seen.
func (c cgroups) capSandboxes() error {
	const all = runtime.CgroupParent
	limit := c.number(".", "memory.max")
	limit -= max(minReserve, limit/reserveShare)
	// Above memory.high the kernel slows the sandboxes down, which leaves time to choose the one that must end.
	err := errors.Join(os.MkdirAll(filepath.Join(string(c), all), 0o755),
		c.write(all, "memory.max", limit), c.write(all, "memory.high", limit-limit/16), c.write(all, "cpu.weight", 50))
	if pids := c.number(".", "pids.max"); pids > 0 {
		err = errors.Join(err, c.write(all, "pids.max", pids*3/4))
	}
	return err
}

// fullAt is the memory at which the sandboxes have next to none left for their files' cache.
func (c cgroups) fullAt() int64 { return c.number(runtime.CgroupParent, "memory.high") / 100 * 98 }

// capped reports whether the sandboxes together have less memory than the container.
func (c cgroups) capped() bool {
	sandboxes := c.number(runtime.CgroupParent, "memory.max")
	return sandboxes > 0 && sandboxes < c.number(".", "memory.max")
}

// holdSandboxes reports whether any is running.
func (c cgroups) holdSandboxes() bool {
	return strings.Contains(c.read(runtime.CgroupParent, "cgroup.events"), "populated 1")
}
