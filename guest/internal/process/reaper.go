package process

import (
	"errors"
	"syscall"
	"time"
)

// exitDelay lets a call's answer go before gVisor frees the memory of a child that has reported early.
const exitDelay = 10 * time.Millisecond

// Child is one process whose exit the guest waits for. It has a status once exited is closed.
type Child struct {
	pid    int
	owner  *Process
	exited chan struct{}
	status syscall.WaitStatus
}

// PID gives the child's process id.
func (c *Child) PID() int { return c.pid }

// Exited is closed when the child has exited.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Status says how a child that has exited did.
func (c *Child) Status() syscall.WaitStatus { return c.status }

// watch waits for the child whose pid start gives.
func (p *Process) watch(start func() (pid int, err error)) (*Child, error) {
	t := p.table
	t.starting.Lock()
	defer t.starting.Unlock()
	pid, err := start()
	if err != nil {
		return nil, err
	}
	t.children[pid] = &Child{pid: pid, owner: p, exited: make(chan struct{})}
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
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, &usage)
		if errors.Is(err, syscall.ECHILD) {
			<-t.started // With no child there can be no orphan either.
		}
		// Code that traces itself to PID 1 reports stops here, which are no exits.
		if err == nil && !status.Stopped() {
			t.reportReaped(pid, status, &usage)
		}
	}
}

// reportReaped makes no system call for an orphan. A fork bomb leaves so many that a call's exit would wait behind them.
func (t *Table) reportReaped(pid int, status syscall.WaitStatus, usage *syscall.Rusage) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if t.children[pid] != nil {
		t.reportLocked(pid, status, peakOfChild(usage))
	}
}

// ReportEarly takes a child's word for the code that it is exiting with, and kills
// it after exitDelay. From now on it no longer counts as its call's.
func (t *Table) ReportEarly(pid int, code byte) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if t.children[pid] != nil {
		_, peak := memoryOf(pid)
		_ = endedCgroup.take(pid) // It may be gone.
		t.reportLocked(pid, syscall.WaitStatus(code)<<8, peak)
		time.AfterFunc(exitDelay, func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	}
}

// AwaitEnded waits, for at most limit, until the children that have reported early are gone.
func (t *Table) AwaitEnded(limit time.Duration) { endedCgroup.awaitEmpty(limit) }

// Report tells whoever waits for pid, once. peak is the most bytes that it, or a child that it waited for, has held.
func (t *Table) Report(pid int, status syscall.WaitStatus, peak int64) {
	t.starting.Lock()
	defer t.starting.Unlock()
	t.reportLocked(pid, status, peak)
}

func (t *Table) reportLocked(pid int, status syscall.WaitStatus, peak int64) {
	if c := t.children[pid]; c != nil {
		delete(t.children, pid)
		c.status = status
		c.owner.notePeak(peak)
		close(c.exited)
	}
}
