package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// cgroupsOf gives the folders of a sandbox's cgroup: one under v2, one a controller under v1.
func cgroupsOf(stateDir, idPattern string) []string {
	owner := sha256.Sum256([]byte(stateDir))
	name := fmt.Sprintf("llm-sandbox/llmsbx-%x-%s", owner[:4], idPattern)
	return append(glob("/sys/fs/cgroup", name), glob("/sys/fs/cgroup", "*", name)...)
}

// removeCgroups removes those that the run's daemons left, once their processes are dead.
func removeCgroups() (err error) {
	poll(Patience, func() bool {
		err = nil
		for _, dir := range glob(root, "d*") {
			for _, cgroup := range cgroupsOf(stateDirIn(dir), "*") {
				err = errors.Join(err, os.Remove(cgroup))
			}
		}
		return err == nil
	})
	return err
}

// control reads a file of the session's cgroup. One that does not exist is empty.
func (s *Session) control(file string) string {
	for _, dir := range cgroupsOf(s.daemon.StateDir, s.ID) {
		if value := strings.TrimSpace(readText(dir, file)); value != "" {
			return value
		}
	}
	return ""
}

// CPUWeight gives the session's weight beside other sandboxes, in the units of cgroup v2.
func (s *Session) CPUWeight() int {
	s.t.Helper()
	if shares, err := strconv.Atoi(s.control("cpu.shares")); err == nil {
		return shares * 100 / 1024
	}
	weight, err := strconv.Atoi(s.control("cpu.weight"))
	check(s.t, err)
	return weight
}

// CPU is what the host's cgroup has counted for a sandbox.
type CPU struct {
	Used time.Duration
	// Throttled is the number of 100 ms periods in which it used up its quota.
	Throttled int64
}

// CPU reads the session's counters, v1 or v2.
func (s *Session) CPU() CPU {
	s.t.Helper()
	stat := map[string]int64{}
	for line := range strings.Lines(s.control("cpu.stat")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		stat[name], _ = strconv.ParseInt(value, 10, 64)
	}
	nanoseconds, _ := strconv.ParseInt(s.control("cpuacct.usage"), 10, 64)
	used := max(time.Duration(nanoseconds), time.Duration(stat["usage_usec"])*time.Microsecond)
	if used == 0 {
		s.t.Fatalf("the cgroup of %s counts no CPU time", s.ID)
	}
	return CPU{Used: used, Throttled: stat["nr_throttled"]}
}

// Limits is what the host's cgroup allows a sandbox. A limit that is not set reads as 0.
type Limits struct {
	MemoryMB, Pids int64
	CPUs           float64
	MaySwap        bool
}

// Limits reads the session's cgroup, v1 or v2.
func (s *Session) Limits() Limits {
	read := s.control
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(text, 10, 64)
		if n < 0 || n >= 1<<60 { // v1's ways to say "max"
			return 0
		}
		return n
	}
	memory, swap := read("memory.max"), read("memory.swap.max")
	quota, period, _ := strings.Cut(read("cpu.max"), " ")
	maySwap := swap != "" && swap != "0"
	if memory == "" {
		memory, swap = read("memory.limit_in_bytes"), read("memory.memsw.limit_in_bytes")
		quota, period = read("cpu.cfs_quota_us"), read("cpu.cfs_period_us")
		maySwap = swap != memory && read("memory.swappiness") != "0"
	}
	return Limits{
		MemoryMB: number(memory) >> 20,
		Pids:     number(read("pids.max")),
		CPUs:     float64(number(quota)) / float64(max(1, number(period))),
		MaySwap:  maySwap,
	}
}

// SandboxMemoryMB gives the memory that the host charges to all sandboxes of the daemon.
func (d *Daemon) SandboxMemoryMB() int64 {
	var total int64
	for _, dir := range cgroupsOf(d.StateDir, "*") {
		bytes, _ := strconv.ParseInt(strings.TrimSpace(readText(dir, "memory.current")+readText(dir, "memory.usage_in_bytes")), 10, 64)
		total += bytes
	}
	return total >> 20
}
