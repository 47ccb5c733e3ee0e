package guest

import (
	"bytes"
	"os"
	"strconv"
	"time"
)

// taskWeight is about what gVisor itself spends on a process or thread.
const taskWeight = 512 << 10

// relieve kills the call that is to blame for a session's memory. gVisor has no
// OOM killer, and at the host's limit the whole sandbox would die.
func (g *guest) relieve() {
	running, left := g.groups.list()
	victim, weight := heaviest(append(running, left...))
	// If no call holds much, the memory is gVisor's own, as for a great many
	// files. That is no reason to end a background job, unless it goes on growing.
	last := time.Unix(g.lastRelief.Swap(time.Now().Unix()), 0)
	if weight < int64(g.boot.MemoryMB)<<20/8 {
		victim, _ = heaviest(running)
		if suspect, _ := heaviest(left); suspect != nil && time.Since(last) < 30*time.Second {
			victim = suspect
		}
	}
	if victim != nil {
		victim.outOfMemory.Store(true)
		victim.kill()
	}
}

func heaviest(groups []*group) (victim *group, most int64) {
	for _, g := range groups {
		if weight := g.weight(); weight > most {
			victim, most = g, weight
		}
	}
	return victim, most
}

// weight estimates the bytes that a group holds. Pages that its processes share
// count more than once, which is good enough to rank by.
func (g *group) weight() int64 {
	weight := int64(countTasks(g.dir())) * taskWeight
	// With many processes their number tells, and asking each would take too long.
	const maxAsked = 32
	pids := g.pids()
	for _, pid := range pids[:min(len(pids), maxAsked)] {
		statm, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm") // It may have ended.
		if fields := bytes.Fields(statm); len(fields) > 1 {
			pages, _ := strconv.ParseInt(string(fields[1]), 10, 64)
			weight += pages * int64(os.Getpagesize())
		}
	}
	return weight
}
