package process

import (
	"fmt"
	"slices"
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
	// A fork bomb hovers just under the limit. A pool of threads may stay there.
	free, few := t.backgroundPids()-total, t.boot.MaxPids/16
	if victim != nil && (free <= 0 || (free <= few && len(victim.cgroup.pids()) > few)) {
		victim.Kill(fmt.Sprintf("killed: the background had %d of the session's %d processes and threads, and calls need the rest", total, t.boot.MaxPids))
	}
}

const outOfMemory = "killed: out of memory (memory_mb)"

// KillLargest kills the process that is to blame for a session's memory. gVisor
// has no OOM killer, and at the host's limit the whole sandbox would die.
func (t *Table) KillLargest() {
	// All calls stand still meanwhile. Among hundreds of busy processes, the
	// guest would take half a minute to choose, while their memory grows.
	t.starting.Lock() // A child that froze in mid-start would hold up the whole guest.
	_, _ = t.freezer.WriteAt([]byte("1"), 0)
	victim := t.toBlame()
	if victim != nil {
		victim.holders.Store(new(t.otherHolders(victim)))
		victim.sendKill(outOfMemory)
	}
	_, _ = t.freezer.WriteAt([]byte("0"), 0)
	t.starting.Unlock()
	if victim != nil {
		victim.cgroup.awaitEmpty(killWait)
	}
}

func (t *Table) toBlame() *Process {
	attached, detached := t.list()
	last := t.lastOutOfMemory
	t.lastOutOfMemory = time.Now()
	if victim, held, _ := largest(slices.Concat(attached, detached), (*Process).memory); held >= t.boot.MemoryMB<<20/8 {
		return victim
	}
	// If no call holds much, the memory is gVisor's own, as for a great many
	// files. That is no reason to end a background job, unless it goes on growing.
	victim, _, _ := largest(attached, (*Process).memory)
	if suspect, _, _ := largest(detached, (*Process).memory); suspect != nil && time.Since(last) < 30*time.Second {
		return suspect
	}
	return victim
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
