package process

import (
	"errors"
	"syscall"
)

// child has a status once exited is closed.
type child struct {
	pid    int
	exited chan struct{}
	status syscall.WaitStatus
}

// watch waits for the child whose pid start gives.
func (t *Table) watch(start func() (pid int, err error)) (*child, error) {
	t.starting.Lock()
	defer t.starting.Unlock()
	pid, err := start()
	if err != nil {
		return nil, err
	}
	t.children[pid] = &child{pid: pid, exited: make(chan struct{})}
	select {
	case t.started <- struct{}{}:
	default:
	}
	return t.children[pid], nil
}

// reap collects every exit, those of orphans too.
func (t *Table) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-t.started // With no child there can be no orphan either.
		}
		// Code that traces itself to PID 1 reports stops here, which are no exits.
		if err == nil && !status.Stopped() {
			t.report(pid, status)
		}
	}
}

// report tells whoever waits for pid, once.
func (t *Table) report(pid int, status syscall.WaitStatus) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if c := t.children[pid]; c != nil {
		delete(t.children, pid)
		c.status = status
		close(c.exited)
	}
}
