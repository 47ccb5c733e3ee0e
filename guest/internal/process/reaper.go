package process

import (
	"errors"
	"sync"
	"syscall"
)

// reaper collects every exit, those of orphans too.
type reaper struct {
	started chan struct{}

	// mu makes starting a child and registering it one step, so that no exit
	// is taken for an orphan's.
	mu       sync.Mutex
	children map[int]*child
}

// child has a status once exited is closed.
type child struct {
	pid    int
	exited chan struct{}
	status syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{started: make(chan struct{}, 1), children: map[int]*child{}}
	go r.collect()
	return r
}

// watch waits for the child whose pid start gives.
func (r *reaper) watch(start func() (pid int, err error)) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := start()
	if err != nil {
		return nil, err
	}
	r.children[pid] = &child{pid: pid, exited: make(chan struct{})}
	select {
	case r.started <- struct{}{}:
	default:
	}
	return r.children[pid], nil
}

func (r *reaper) collect() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-r.started // With no child there can be no orphan either.
		}
		// Code that traces itself to PID 1 reports stops here, which are no exits.
		if err == nil && !status.Stopped() {
			r.report(pid, status)
		}
	}
}

// report tells whoever waits for pid, once.
func (r *reaper) report(pid int, status syscall.WaitStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.children[pid]; c != nil {
		delete(r.children, pid)
		c.status = status
		close(c.exited)
	}
}
