package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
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

// Limits is what the host's cgroup allows a sandbox. A limit that is not set reads as 0.
type Limits struct {
	MemoryMB, Pids int64
	CPUs           float64
	MaySwap        bool
}

// Limits reads the session's cgroup, v1 or v2.
func (s *Session) Limits() Limits {
	dirs := cgroupsOf(s.daemon.StateDir, s.ID)
	read := func(file string) (value string) {
		for _, dir := range dirs {
			if value = strings.TrimSpace(readText(dir, file)); value != "" {
				break
			}
		}
		return value
	}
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
