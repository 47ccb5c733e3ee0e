package python

import (
	"bufio"
	"net"
	"strconv"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

const (
	// forkTimeout is how long a script waits for a spare before it takes a plain Python.
	forkTimeout = 2 * time.Second
	// dropTimeout is how long a checkpoint waits for each step of a spare's end.
	dropTimeout = 200 * time.Millisecond
)

// spare is a fork that waits for one script. It sends up to four lines of a number each: its
// pid, that it is ready, that it takes the script, and its exit code if it leaves in the quick way.
type spare struct {
	conn  *net.UnixConn
	lines *bufio.Scanner
	// pid is set when forked is closed, and is 0 if the fork has failed.
	pid           int
	forked, ready chan struct{}
}

func newSpare(conn *net.UnixConn) *spare {
	s := &spare{conn: conn, lines: bufio.NewScanner(conn), forked: make(chan struct{}), ready: make(chan struct{})}
	go func() {
		s.pid, _ = s.next()
		close(s.forked)
		s.next()
		close(s.ready)
	}()
	return s
}

func (s *spare) next() (number int, ok bool) {
	ok = s.lines.Scan()
	number, err := strconv.Atoi(s.lines.Text())
	return number, ok && err == nil
}

// awaitReady reports whether there is a spare, once it has nothing left to prepare.
func (s *spare) awaitReady() bool {
	if s == nil {
		return false
	}
	select {
	case <-s.ready:
		return s.pid > 1
	case <-time.After(importTimeout):
		return false
	}
}

// drop ends a spare that has no script.
func (s *spare) drop(table *process.Table) {
	_ = s.conn.SetDeadline(time.Now().Add(dropTimeout))
	defer s.conn.Close()
	if <-s.forked; s.pid <= 1 {
		return
	}
	if child, err := table.Helper().Adopt(s.pid); err == nil {
		_ = syscall.Kill(s.pid, syscall.SIGKILL)
		select {
		case <-child.Exited():
		case <-time.After(dropTimeout):
			table.Report(s.pid, 0, 0)
		}
	}
}

// run has the spare run o in p. If it gives nil, nothing of the script has run.
func (s *spare) run(table *process.Table, p *process.Process, o order) *process.Child {
	// A spare that is late must no longer be able to say that it takes the script.
	defer time.AfterFunc(forkTimeout, func() { _ = s.conn.CloseRead() }).Stop()
	_ = s.conn.SetWriteDeadline(time.Now().Add(forkTimeout))
	var child *process.Child
	if <-s.forked; s.pid > 1 {
		child, _ = p.Adopt(s.pid)
	}
	if child == nil || !s.takes(o) {
		_ = s.conn.Close()
		table.ReportEarly(s.pid, 1)
		return nil
	}
	// The kernel takes longer to free a spare than most scripts take.
	go func() {
		defer s.conn.Close()
		if code, ok := s.next(); ok {
			table.ReportEarly(s.pid, byte(code))
		}
	}()
	return child
}

func (s *spare) takes(o order) bool {
	size, text := o.encode()
	if process.SendFDs(s.conn, size, o.fds...) != nil {
		return false
	}
	if _, err := s.conn.Write(text); err != nil {
		return false
	}
	<-s.ready
	_, ok := s.next()
	return ok
}
