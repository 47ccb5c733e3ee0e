package guest

import (
	"errors"
	"sync"
	"syscall"
)

// reaper starts children and collects every exit, those of orphans too.
type reaper struct {
	started chan struct{}

	// mu makes starting a child and registering it one step, so that no exit
	// is taken for an orphan's.
	mu      sync.Mutex
	waiters map[int]chan syscall.WaitStatus
}

// process is a child of the guest.
type process struct {
	pid    int
	exited <-chan syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{started: make(chan struct{}, 1), waiters: map[int]chan syscall.WaitStatus{}}
	go r.collect()
	return r
}

func (r *reaper) start(program string, argv []string, attr *syscall.ProcAttr) (process, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(program, argv, attr)
	if err != nil {
		return process{}, err
	}
	return r.watch(pid), nil
}

// adopt waits for a process that has become the guest's child as an orphan.
func (r *reaper) adopt(pid int) process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watch(pid)
}

func (r *reaper) watch(pid int) process {
	exited := make(chan syscall.WaitStatus, 1)
	r.waiters[pid] = exited
	select {
	case r.started <- struct{}{}:
	default:
	}
	return process{pid: pid, exited: exited}
}

func (r *reaper) collect() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-r.started // With no child there can be no orphan either.
		}
		// Code that traces itself to PID 1 reports stops here, which are no exits.
		if err != nil || status.Stopped() {
			continue
		}
		r.report(pid, status)
	}
}

// report tells whoever waits for pid, once.
func (r *reaper) report(pid int, status syscall.WaitStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if exited, ok := r.waiters[pid]; ok {
		delete(r.waiters, pid)
		exited <- status
	}
}
