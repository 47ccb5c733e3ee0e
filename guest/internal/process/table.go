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
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Table holds all that calls have started and that still runs.
type Table struct {
	boot link.Boot
	// freezer is kept open, so that a starved guest stops all calls in one step.
	freezer *os.File
	started chan struct{}

	// starting makes starting a child and registering it one step, so that no
	// exit is taken for an orphan's. It is taken before mu.
	starting        sync.Mutex
	children        map[int]*Child
	lastOutOfMemory time.Time

	mu     sync.Mutex
	serial int
	all    []*Process
}

// NewTable sets up the cgroups, and begins to collect the guest's children.
func NewTable(boot link.Boot) (*Table, error) {
	err := cmp.Or(
		rootCgroup.write("cgroup.subtree_control", "+pids +cpu"),
		os.Mkdir(string(helperCgroup), 0o755),
		os.Mkdir(string(endedCgroup), 0o755),
		endedCgroup.write("pids.max", "0"),
		os.Mkdir(string(callsCgroup), 0o755),
		callsCgroup.write("pids.max", strconv.Itoa(boot.MaxPids)),
		callsCgroup.write("cgroup.subtree_control", "+pids +cpu"),
	)
	freezer, openErr := os.OpenFile(string(callsCgroup)+"/cgroup.freeze", os.O_WRONLY, 0)
	_, nullErr := devNull() // Before code can use up the descriptors.
	_, statErr := procStat()
	t := &Table{boot: boot, freezer: freezer, started: make(chan struct{}, 1), children: map[int]*Child{}}
	go t.reap()
	return t, cmp.Or(err, openErr, nullErr, statErr)
}

// New adds a process that is attached, and has yet to be started. label says what it runs.
func (t *Table) New(user User, label string) (*Process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.serial++
	id := strconv.Itoa(t.serial)
	p := &Process{ID: id, User: user, table: t, cgroup: callsCgroup + cgroup("/"+id), label: label, began: time.Now()}
	if err := os.Mkdir(string(p.cgroup), 0o755); err != nil {
		return nil, err
	}
	t.all = append(t.all, p)
	return p, nil
}

// Helper gives a process for the guest's own use, which no limit of the calls counts.
func (t *Table) Helper() *Process { return &Process{table: t, cgroup: helperCgroup} }

// KillHelpers ends all the guest's own processes, and does not wait for that.
func (t *Table) KillHelpers() { t.Helper().sendKill("") }

// Owner gives the process that pid belongs to, or nil.
func (t *Table) Owner(pid int) *Process {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	_, name, _ := strings.Cut(strings.TrimSpace(string(text)), "0::")
	for _, p := range slices.Concat(t.list()) {
		if p.cgroup == rootCgroup+cgroup(name) {
			return p
		}
	}
	return nil
}

// Attach gives a detached process the limits of a call again.
func (p *Process) Attach() {
	p.detached.Store(false)
	_ = p.cgroup.write("pids.max", "max") // It may have ended.
	p.table.MakeRoom()
}

// Detach leaves what remains of p to run in the background.
func (p *Process) Detach() {
	t := p.table
	t.mu.Lock()
	defer t.mu.Unlock()
	p.detached.Store(true)
	t.all = slices.DeleteFunc(t.all, func(p *Process) bool { return p.detached.Load() && syscall.Rmdir(string(p.cgroup)) != syscall.EBUSY })
	if slices.Contains(t.all, p) {
		_ = p.cgroup.write("pids.max", strconv.Itoa(t.backgroundPids())) // The parent's limit holds in any case.
	}
}

func (t *Table) list() (attached, detached []*Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.all {
		if p.detached.Load() {
			detached = append(detached, p)
		} else {
			attached = append(attached, p)
		}
	}
	return attached, detached
}

// Busy reports whether anything runs, other than residents themselves.
func (t *Table) Busy() bool {
	return slices.ContainsFunc(slices.Concat(t.list()), (*Process).busy)
}

// Background describes what runs while no call waits for it, other than residents themselves.
func (t *Table) Background() (all []link.Background) {
	_, detached := t.list()
	for _, p := range detached {
		if p.busy() && len(all) < link.MaxBackground {
			all = append(all, link.Background{Command: p.label, Age: max(time.Since(p.began), 0)})
		}
	}
	return all
}

func (p *Process) busy() bool {
	n := len(p.cgroup.pids())
	return n > 1 || (n == 1 && !p.Resident.Load())
}
