package guest

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// stdinTimeout is how long a background process has to take in what is written to it.
const stdinTimeout = 10 * time.Second

type jobs struct {
	// starting is held from the check of the cap until the job is listed.
	starting sync.Mutex

	mu   sync.Mutex
	list []*job // oldest first
}

func (js *jobs) find(id string) (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.list {
		if j.describe().ProcessID == id {
			return j, nil
		}
	}
	return nil, api.Errorf(api.CodeProcessNotFound, "no such process: %s", id)
}

func (js *jobs) makeRoom() error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if len(js.list) < api.MaxProcesses {
		return nil
	}
	i := slices.IndexFunc(js.list, func(j *job) bool { return !j.describe().Running })
	if i < 0 {
		return api.Errorf(api.CodeLimitReached, "a session has at most %d background processes: end one", api.MaxProcesses)
	}
	js.list = slices.Delete(js.list, i, i+1)
	return nil
}

func (js *jobs) describe() (all link.Processes) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for i, j := range js.list {
		all[i] = new(j.describe())
	}
	return all
}

func (g *guest) startJob(req link.Request, s *link.Stream) error {
	g.jobs.starting.Lock()
	defer g.jobs.starting.Unlock()
	if err := g.jobs.makeRoom(); err != nil {
		return err
	}
	req.Command.MaxOutput = math.MaxInt64
	c, err := g.start(req.Command, s.Data(), inputOf(req.Command, s, process.Input{Pipe: true}))
	if err != nil {
		return err
	}
	c.process.Detach() // The limits of the background hold from its start.
	started := api.Process{ProcessID: req.Job.ID, Command: c.label, StartedAt: time.Now().UTC(), Running: true}
	j := &job{state: started, changed: make(chan struct{}), ended: make(chan struct{}), process: c.process, stdin: c.stdio.Stdin}
	g.jobs.mu.Lock()
	g.jobs.list = append(g.jobs.list, j)
	g.jobs.mu.Unlock()
	go func() {
		defer c.close()
		stdout, stderr := &jobWriter{job: j}, &jobWriter{job: j, stderr: true}
		exit := c.wait(context.Background(), stdout, stderr)
		stdout.flush()
		stderr.flush()
		j.exited(exit)
	}()
	return s.Send(started)
}

func (g *guest) controlJob(req link.Job, s *link.Stream) error {
	j, err := g.jobs.find(req.ID)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(s.Data())
	if err != nil {
		return err
	}
	if err := poke(j.process, j.stdin, data, req.EOF, req.Signal); err != nil {
		return err
	}
	return s.Send(j.describe())
}

// poke writes to a process, closes its input and signals it, each if asked to. stdin may be nil.
func poke(p *process.Process, stdin *os.File, data []byte, eof bool, signal int) error {
	if len(data) > 0 {
		_ = stdin.SetWriteDeadline(time.Now().Add(stdinTimeout))
		if n, err := stdin.Write(data); errors.Is(err, os.ErrDeadlineExceeded) {
			return api.Errorf(api.CodeStdinClosed, "the process took only %d bytes in %v", n, stdinTimeout)
		} else if err != nil {
			return api.Errorf(api.CodeStdinClosed, "the process has ended, or its input is closed")
		}
	}
	if eof {
		_ = stdin.Close() // It may be closed already.
	}
	switch signal := syscall.Signal(signal); signal {
	case 0:
	case syscall.SIGKILL:
		p.Kill("")
	default:
		p.Signal(signal)
	}
	return nil
}

// awaitExit answers when a background process has ended, or a spawned one.
func (g *guest) awaitExit(req link.Request, s *link.Stream) error {
	var ended <-chan struct{}
	var exit *link.Exit
	if req.Job.ID != "" {
		j, err := g.jobs.find(req.Job.ID)
		if err != nil {
			return err
		}
		ended, exit = j.ended, &j.exit
	} else {
		p, err := g.spawns.find(req.Control, true)
		if err != nil {
			return err
		}
		ended, exit = p.exited, &p.exit
	}
	select {
	case <-ended:
		return s.Send(exit)
	case <-s.Context().Done():
		return nil
	}
}

func (g *guest) sendOutput(req link.Job, s *link.Stream) error {
	j, err := g.jobs.find(req.ID)
	if err != nil {
		return err
	}
	for offset, first := req.Offset, true; ; first = false {
		// A process is said to have ended only if all of its output is among these.
		state := j.describe()
		start, pieces, changed := j.from(offset)
		if first || start != offset {
			err = s.Send(start)
		}
		offset = start
		for _, p := range pieces {
			to := s.Stdout()
			if p.stderr {
				to = s.Stderr()
			}
			if err == nil {
				_, err = to.Write(p.data)
			}
			offset += int64(len(p.data))
		}
		if err != nil {
			return err
		}
		if !req.Follow || !state.Running {
			return errors.Join(s.EndData(), s.Send(state))
		}
		select {
		case <-changed:
		case <-s.Context().Done():
			return nil
		}
	}
}
