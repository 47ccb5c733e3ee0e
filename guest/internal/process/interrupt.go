package process

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
)

// Interrupt is Ctrl-C: it spares what has left the program's process group.
func (p *Process) Interrupt() { _ = syscall.Kill(-p.first.pid, syscall.SIGINT) }

// Members gives the pids in p.
func (p *Process) Members() []int { return p.cgroup.pids() }

// InterruptExcept is Interrupt for a shell, whose jobs share its group while its commands may leave that.
// It spares those earlier members, and what descends from them.
func (p *Process) InterruptExcept(earlier []int) {
	_ = syscall.Kill(p.first.pid, syscall.SIGINT) // First, so that it starts no other command.
	members := p.Members()
	for _, pid := range members {
		ancestor := pid
		for range members {
			if !slices.Contains(members, ancestor) || slices.Contains(earlier, ancestor) {
				break
			}
			ancestor = parentOf(ancestor)
		}
		if pid != p.first.pid && (ancestor == p.first.pid || !slices.Contains(earlier, ancestor)) {
			_ = syscall.Kill(pid, syscall.SIGINT)
		}
	}
}

// parentOf gives 0 for a process that has gone.
func parentOf(pid int) (parent int) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	var state string
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return parent
}
