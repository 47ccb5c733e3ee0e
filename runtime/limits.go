package runtime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	mb = 1 << 20

	// memoryMarginMB lies between the caller's memory and the host's limit. At
	// that limit the whole sandbox dies, so gVisor's own needs go in here.
	memoryMarginMB = 128
	// cpuPeriod is the span, in microseconds, over which CPU time is rationed.
	cpuPeriod = 100_000
	// defaultWeight is the kernel's own on cgroup v2.
	defaultWeight = 100
)

// Limits are what the host's cgroup holds a sandbox to.
type Limits struct {
	MemoryBytes int64
	// CPUQuota is in microseconds for each 100 ms.
	CPUQuota int64
	Threads  int64
}

// Limits gives the host's limits for a sandbox of this shape.
func (s Shape) Limits() Limits {
	return Limits{
		MemoryBytes: int64(s.MemoryMB+memoryMarginMB) * mb,
		CPUQuota:    cpuQuota(s.CPUs),
		// gVisor takes about three host threads for a process, and dies if it is
		// refused one. This stops only code that has lifted the guest's limit.
		Threads: int64(6*s.Pids + 512),
	}
}

// cpuQuota is in whole percent, which is all that systemd keeps of a quota.
func cpuQuota(cpus float64) int64 { return int64(math.Round(cpus*100)) * cpuPeriod / 100 }

// number reads a control file of one number. "max" and a missing file give -1.
func (c cgroup) number(name string) int64 { return numberAt(c.fields(name), 0) }

func numberAt(fields []string, i int) int64 {
	if i < len(fields) {
		if n, err := strconv.ParseInt(fields[i], 10, 64); err == nil {
			return n
		}
	}
	return -1
}

func (c cgroup) limits() Limits {
	quota, period := c.number("cpu.cfs_quota_us"), c.number("cpu.cfs_period_us")
	if c.v2 {
		fields := c.fields("cpu.max")
		quota, period = numberAt(fields, 0), numberAt(fields, 1)
	}
	if quota > 0 && period > 0 {
		quota = quota * cpuPeriod / period
	}
	return Limits{MemoryBytes: c.number(c.pick("memory.limit_in_bytes", "memory.max")), CPUQuota: quota, Threads: c.number("pids.max")}
}

// Cgroup gives the path of a sandbox's cgroup, and the limits that it has.
func (r *Runtime) Cgroup(id string) (path string, limits api.HostLimits) {
	c := r.cgroups.of(id)
	got := c.limits()
	return c.path, api.HostLimits{MemoryBytes: got.MemoryBytes, CPUs: float64(got.CPUQuota) / cpuPeriod, Threads: got.Threads}
}

// check compares the cgroup with what was asked for: runsc skips in silence
// the limits that it cannot set.
func (c cgroup) check(want Limits) error {
	if got := c.limits(); got != want {
		return fmt.Errorf("cgroup %s has the limits %+v, not %+v: enable the memory, cpu and pids controllers", c.path, got, want)
	}
	// A kernel that does not account for swap has no such file.
	swapFile, noSwap := "memory.memsw.limit_in_bytes", want.MemoryBytes
	if c.v2 {
		swapFile, noSwap = "memory.swap.max", 0
	}
	if len(c.fields(swapFile)) > 0 && c.number(swapFile) != noSwap {
		return fmt.Errorf("cgroup %s may swap: see its %s", c.path, swapFile)
	}
	return nil
}

// MemoryHeld gives the bytes that a sandbox holds and the host cannot reclaim.
// Below floor it may answer with a larger, cheaper figure that is also below floor.
func (r *Runtime) MemoryHeld(id string, floor int64) int64 { return r.cgroups.of(id).memoryHeld(floor) }

func (c cgroup) memoryHeld(floor int64) int64 {
	if withCache := c.number(c.pick("memory.usage_in_bytes", "memory.current")); withCache < floor {
		return max(withCache, 0)
	}
	stat := c.table("memory.stat")
	if c.v2 {
		return stat["anon"] + stat["shmem"] + stat["slab_unreclaimable"] + stat["kernel_stack"] + stat["pagetables"] + stat["sock"]
	}
	return stat["total_rss"] + stat["total_shmem"] + max(c.number("memory.kmem.usage_in_bytes"), 0)
}

// KillLargest ends the sandbox that holds the most memory if all together hold limit or more, and gives its id. The
// kernel's own choice goes by the memory of single processes, which says little of a sandbox. It is for cgroup v2.
func KillLargest(config Config, limit int64) (id string, err error) {
	h := newHierarchy(Owner(config.StateDir))
	if (cgroup{h, path.Dir(h.named("").path)}).memoryHeld(limit) < limit {
		return "", nil
	}
	var most int64
	for _, each := range h.ids() {
		if held := h.of(each).memoryHeld(0); held > most {
			id, most = each, held
		}
	}
	if id == "" {
		return "", nil
	}
	// The write has the kernel do it, and so count it for OutOfMemory.
	largest := h.of(id)
	err = errors.Join(ignoreMissing(largest.write("memory.max", "0")), largest.kill())
	// Until its memory is free, another call would take the next largest.
	for began := time.Now(); largest.memoryHeld(0) > mb && time.Since(began) < stepTimeout; {
		time.Sleep(10 * time.Millisecond)
	}
	return id, err
}

// CPUUsed gives the CPU time that a sandbox has had.
func (r *Runtime) CPUUsed(id string) time.Duration {
	c := r.cgroups.of(id)
	if c.v2 {
		return time.Duration(c.table("cpu.stat")["usage_usec"]) * time.Microsecond
	}
	return time.Duration(max(c.number("cpuacct.usage"), 0))
}

// LimitCPU changes the CPU that the host allows a sandbox.
func (r *Runtime) LimitCPU(id string, cpus float64) error {
	c, quota := r.cgroups.of(id), strconv.FormatInt(cpuQuota(cpus), 10)
	return c.write(c.pick("cpu.cfs_quota_us", "cpu.max"), quota)
}

// KeepLimits tells systemd the memory and the CPU that a sandbox is to keep. At each
// daemon-reload, systemd writes what it knows over what LimitMemory and LimitCPU have set.
func (r *Runtime) KeepLimits(ctx context.Context, id string, limits Limits) error {
	if !r.cgroups.systemd {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, scopeTimeout)
	defer cancel()
	systemctl := exec.CommandContext(ctx, "systemctl", "set-property", "--runtime", path.Base(r.cgroups.of(id).path),
		fmt.Sprintf("MemoryMax=%d", limits.MemoryBytes), fmt.Sprintf("CPUQuota=%d%%", limits.CPUQuota*100/cpuPeriod))
	systemctl.WaitDelay = time.Second
	if output, err := systemctl.CombinedOutput(); err != nil {
		return fmt.Errorf("tell systemd the limits of %s: %w: %.500q", id, err, output)
	}
	return nil
}

// Yield has a sandbox take only the CPU that the others leave, or its full share again.
func (r *Runtime) Yield(id string, yield bool) error {
	c := r.cgroups.of(id)
	if yield {
		return c.write(c.pick("cpu.shares", "cpu.weight"), c.pick("2", "1"))
	}
	return r.WeighCPU(id, defaultWeight)
}

// WeighCPU sets a sandbox's part of the CPUs beside the others, from 1 to 10,000. A new sandbox has 100.
func (r *Runtime) WeighCPU(id string, weight int) error { return r.cgroups.of(id).weigh(weight) }

func (c cgroup) weigh(weight int) error {
	return c.write(c.pick("cpu.shares", "cpu.weight"), c.pick(strconv.Itoa(weight*1024/defaultWeight), strconv.Itoa(weight)))
}

// LimitMemory changes the memory that the host allows a sandbox.
func (r *Runtime) LimitMemory(id string, bytes int64) error {
	c, limit := r.cgroups.of(id), strconv.FormatInt(bytes, 10)
	if c.v2 {
		return c.write("memory.max", limit)
	}
	// The limit on memory and swap together may never be the lower of the two.
	first, second := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
	if !exists(c.file(second)) {
		second = first
	} else if bytes > c.number(first) {
		first, second = second, first
	}
	return errors.Join(c.write(first, limit), c.write(second, limit))
}
