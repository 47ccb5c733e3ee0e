package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// stdinTimeout is how long a background process has to take in what is written to it.
const stdinTimeout = 10 * time.Second

// job is a background process. The guest keeps it, so it outlives the daemon.
type job struct {
	group *group
	// stdin is nil for one whose input came with its start.
	stdin *os.File
	log   *tail

	mu    sync.Mutex
	state api.Process
}

func (j *job) describe() api.Process {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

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
	j := &job{log: newTail()}
	req.Command.MaxOutput = 1 << 62
	stdout, stderr := &tailWriter{tail: j.log}, &tailWriter{tail: j.log, stderr: true}
	c, err := g.receiveCall(req.Command, s, stdout, stderr)
	if err != nil {
		return err
	}
	if !c.HasStdin {
		var ends [2]int
		if err := g.asUser(func() error { return syscall.Pipe2(ends[:], syscall.O_CLOEXEC) }); err != nil {
			g.closeCall(c)
			return err
		}
		_ = syscall.SetNonblock(ends[1], true)
		c.stdin, j.stdin = ends[0], os.NewFile(uintptr(ends[1]), "stdin")
	}
	line := []byte(c.script.text + strings.Join(c.Argv, " "))
	j.group, j.state = c.group, api.Process{
		ProcessID: req.Job.ID, Command: string(link.WholeCharacters(line[:min(len(line), 200)])), StartedAt: time.Now().UTC(), Running: true,
	}
	child, startErr := g.startCommand(c, newLaunch(c.Command, c.files()))
	g.groups.finish(c.group) // The limits of a background job hold from its start.
	g.jobs.mu.Lock()
	g.jobs.list = append(g.jobs.list, j)
	g.jobs.mu.Unlock()
	started := j.describe()
	go func() {
		defer g.closeCall(c)
		exit := g.await(c, child, startErr, nil)
		stdout.flush()
		stderr.flush()
		_ = j.stdin.Close()
		j.mu.Lock()
		j.state.Running, j.state.ExitCode, j.state.Status = false, &exit.Code, exit.Status
		j.mu.Unlock()
		j.log.close()
	}()
	return s.Send(started)
}

func (g *guest) pokeJob(wish link.Job, s *link.Stream) error {
	j, err := g.jobs.find(wish.ID)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(s.Data())
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_ = j.stdin.SetWriteDeadline(time.Now().Add(stdinTimeout))
		if n, err := j.stdin.Write(data); errors.Is(err, os.ErrDeadlineExceeded) {
			return api.Errorf(api.CodeStdinClosed, "the process took only %d bytes in %v", n, stdinTimeout)
		} else if err != nil {
			return api.Errorf(api.CodeStdinClosed, "the process has ended, or its input is closed")
		}
	}
	if wish.EOF {
		_ = j.stdin.Close() // It may be closed already.
	}
	switch signal := syscall.Signal(wish.Signal); signal {
	case 0:
	case syscall.SIGKILL:
		j.group.kill()
	default:
		j.group.signal(signal)
	}
	return s.Send(j.describe())
}

func (g *guest) sendOutput(wish link.Job, s *link.Stream) error {
	j, err := g.jobs.find(wish.ID)
	if err != nil {
		return err
	}
	hungUp := awaitHangUp(s)
	for offset, first := wish.Offset, true; ; first = false {
		// A process is said to have ended only if all of its output is among these.
		state := j.describe()
		start, pieces, changed := j.log.from(offset)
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
		if !wish.Follow || !state.Running {
			return errors.Join(s.EndData(), s.Send(state))
		}
		select {
		case <-changed:
		case <-hungUp:
			return nil
		}
	}
}
