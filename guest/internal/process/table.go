// Package process is the guest's one table of processes. A command, a background
// process, a terminal's shell and a context's Python are all entries in it.
//
// Each has a cgroup inside gVisor, so that all that it starts can be found and
// ended, setsid or not. It is attached while a call waits for it. Once detached
// it runs in the background, and stays in the table until its cgroup is empty.
package process

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Table holds all that calls have started and that still runs.
type Table struct {
	boot   link.Boot
	reaper *reaper
	// lastOutOfMemory is in Unix seconds.
	lastOutOfMemory atomic.Int64

	mu                 sync.Mutex
	serial             int
	attached, detached []*Process
}

// NewTable sets up the cgroups, and begins to collect the guest's children.
func NewTable(boot link.Boot) (*Table, error) {
	return &Table{boot: boot, reaper: newReaper()}, cmp.Or(
		rootCgroup.write("cgroup.subtree_control", "+pids"),
		os.Mkdir(string(helperCgroup), 0o755),
		os.Mkdir(string(callsCgroup), 0o755),
		callsCgroup.write("pids.max", strconv.Itoa(boot.MaxPids)),
		callsCgroup.write("cgroup.subtree_control", "+pids"),
	)
}

// New adds a process that is attached, and has yet to be started.
func (t *Table) New() (*Process, error) {
	t.MakeRoom()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.serial++
	id := strconv.Itoa(t.serial)
	p := &Process{ID: id, table: t, cgroup: callsCgroup + cgroup("/"+id)}
	if err := os.Mkdir(string(p.cgroup), 0o755); err != nil {
		return nil, err
	}
	t.attached = append(t.attached, p)
	return p, nil
}

// Helper gives a process for the guest's own use, which no limit of the calls counts.
func (t *Table) Helper() *Process { return &Process{table: t, cgroup: helperCgroup} }

// Detach leaves what remains of p to run in the background.
func (p *Process) Detach() {
	t := p.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.attached, p); i >= 0 {
		t.attached, t.detached = slices.Delete(t.attached, i, i+1), append(t.detached, p)
	}
	t.detached = slices.DeleteFunc(t.detached, func(p *Process) bool { return syscall.Rmdir(string(p.cgroup)) != syscall.EBUSY })
	if slices.Contains(t.detached, p) {
		_ = p.cgroup.write("pids.max", strconv.Itoa(t.backgroundPids())) // The parent's limit holds in any case.
	}
}

func (t *Table) list() (attached, detached []*Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.attached), slices.Clone(t.detached)
}

// Busy reports whether anything runs, other than residents themselves.
func (t *Table) Busy() bool {
	return slices.ContainsFunc(slices.Concat(t.list()), func(p *Process) bool {
		n := len(p.cgroup.pids())
		return n > 1 || (n == 1 && !p.Resident.Load())
	})
}
