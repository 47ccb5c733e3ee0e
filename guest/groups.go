package guest

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Each call has a cgroup inside gVisor, so that all that it started can be
// found and ended, setsid or not. Their parent bounds the number of processes,
// and the guest stays outside it.
const (
	cgroupRoot = "/sys/fs/cgroup"
	callsRoot  = cgroupRoot + "/calls"
)

// group is the cgroup of one call. It lasts as long as the call's processes.
type group struct {
	path string
	// finished is guarded by groups.mu. What a finished call has left runs on
	// in the background.
	finished bool
	// outOfMemory says that the group was killed for its memory.
	outOfMemory atomic.Bool
	// leaving is the call's first process, if that has reported its exit ahead of it.
	leaving atomic.Int64
}

type groups struct {
	maxPids int

	mu     sync.Mutex
	serial int
	all    map[*group]struct{}
}

func newGroups(maxPids int) (*groups, error) {
	if err := writeControl(cgroupRoot, "cgroup.subtree_control", "+pids"); err != nil {
		return nil, err
	}
	if err := os.Mkdir(callsRoot, 0o755); err != nil {
		return nil, err
	}
	if err := writeControl(callsRoot, "pids.max", strconv.Itoa(maxPids)); err != nil {
		return nil, err
	}
	if err := writeControl(callsRoot, "cgroup.subtree_control", "+pids"); err != nil {
		return nil, err
	}
	return &groups{maxPids: maxPids, all: map[*group]struct{}{}}, nil
}

// open makes the group of a new call.
func (gs *groups) open() (*group, error) {
	gs.makeRoom()
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.serial++
	g := &group{path: path.Join(callsRoot, strconv.Itoa(gs.serial))}
	if err := os.Mkdir(g.dir(), 0o755); err != nil {
		return nil, err
	}
	gs.all[g] = struct{}{}
	return g, nil
}

// finish marks the end of g's call, and removes the groups that have emptied.
func (gs *groups) finish(g *group) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g.finished = true
	for g := range gs.all {
		if g.finished && syscall.Rmdir(g.dir()) != syscall.EBUSY {
			delete(gs.all, g)
		}
	}
	if _, lives := gs.all[g]; lives {
		_ = writeControl(g.dir(), "pids.max", strconv.Itoa(gs.backgroundPids())) // The parent's limit holds in any case.
	}
}

// list gives the groups of running calls, and those that finished calls have left.
func (gs *groups) list() (running, left []*group) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g := range gs.all {
		if g.finished {
			left = append(left, g)
		} else {
			running = append(running, g)
		}
	}
	return running, left
}

// backgroundPids is the most that a background job may have. The rest of the
// table is for the call that comes next.
func (gs *groups) backgroundPids() int { return gs.maxPids - gs.maxPids/8 }

// makeRoom ends the largest background job if those jobs have as good as all
// that they may. Otherwise a fork bomb would outlive its call for good.
func (gs *groups) makeRoom() {
	_, left := gs.list()
	var largest *group
	most, total := 0, 0
	for _, g := range left {
		n := countTasks(g.dir())
		if total += n; n > most {
			largest, most = g, n
		}
	}
	if largest != nil && total >= gs.backgroundPids()-gs.maxPids/16 {
		largest.kill()
	}
}

func (g *group) dir() string { return g.path }

// hasBackground reports whether a call that has ended has left processes running.
func (g *group) hasBackground() bool {
	if leaving := int(g.leaving.Load()); leaving != 0 {
		return slices.ContainsFunc(g.pids(), func(pid int) bool { return pid != leaving })
	}
	return countTasks(g.dir()) > 0
}

func (g *group) pids() []int {
	list, _ := os.ReadFile(path.Join(g.dir(), "cgroup.procs")) // A group that is gone has none.
	var pids []int
	for field := range bytes.FieldsSeq(list) {
		if pid, err := strconv.Atoi(string(field)); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (g *group) signal(signals ...syscall.Signal) {
	for _, pid := range g.pids() {
		for _, sig := range signals {
			_ = syscall.Kill(pid, sig) // It may have ended by itself.
		}
	}
}

// killWait bounds the wait for killed processes to go.
const killWait = 30 * time.Second

// kill ends every process of the group, and waits until they are gone.
func (g *group) kill() {
	for deadline := time.Now().Add(killWait); time.Now().Before(deadline); {
		if writeControl(g.dir(), "cgroup.kill", "1") != nil || g.awaitEmpty(200*time.Millisecond) {
			return
		}
	}
}

func (g *group) awaitEmpty(limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; countTasks(g.dir()) > 0; pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// countTasks counts the processes and threads of a cgroup; 0 if it is gone.
func countTasks(dir string) int {
	text, _ := os.ReadFile(path.Join(dir, "pids.current"))
	n, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	return n
}

func writeControl(dir, name, value string) error {
	f, err := os.OpenFile(path.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
