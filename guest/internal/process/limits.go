package process

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// backgroundPids is the most that a detached process may have. The rest is for
// the call that comes next.
func (t *Table) backgroundPids() int { return t.boot.MaxPids - t.boot.MaxPids/8 }

// MakeRoom kills the largest background job if those jobs have as good as all
// the processes that they may. Otherwise a fork bomb would outlive its call for good.
func (t *Table) MakeRoom() {
	_, detached := t.list()
	victim, _, total := largest(detached, func(p *Process) int { return p.cgroup.tasks() })
	if victim != nil && total >= t.backgroundPids()-t.boot.MaxPids/16 {
		victim.Kill()
	}
}

// KillLargest kills the process that is to blame for a session's memory. gVisor
// has no OOM killer, and at the host's limit the whole sandbox would die.
func (t *Table) KillLargest() {
	attached, detached := t.list()
	victim, held, _ := largest(slices.Concat(attached, detached), (*Process).memory)
	// If no call holds much, the memory is gVisor's own, as for a great many
	// files. That is no reason to end a background job, unless it goes on growing.
	last := time.Unix(t.lastOutOfMemory.Swap(time.Now().Unix()), 0)
	if held < t.boot.MemoryMB<<20/8 {
		victim, _, _ = largest(attached, (*Process).memory)
		if suspect, _, _ := largest(detached, (*Process).memory); suspect != nil && time.Since(last) < 30*time.Second {
			victim = suspect
		}
	}
	if victim != nil {
		victim.outOfMemory.Store(true)
		victim.Kill()
	}
}

func largest(all []*Process, size func(*Process) int) (found *Process, most, total int) {
	for _, p := range all {
		n := size(p)
		if total += n; n > most {
			found, most = p, n
		}
	}
	return found, most, total
}

// memory estimates the bytes that p holds. Pages that its processes share count
// more than once, which is good enough to rank by.
func (p *Process) memory() int {
	// About what gVisor itself spends on a process or thread.
	const taskBytes = 512 << 10
	// With many processes their number tells, and asking each would take too long.
	const maxAsked = 32
	held, pids := p.cgroup.tasks()*taskBytes, p.cgroup.pids()
	for _, pid := range pids[:min(len(pids), maxAsked)] {
		if pages := numbers("/proc/" + strconv.Itoa(pid) + "/statm"); len(pages) > 1 {
			held += pages[1] * os.Getpagesize()
		}
	}
	return held
}
