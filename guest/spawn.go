package guest

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// An exit is kept for a caller that attaches late: for this long, and for the latest link.MaxSpawned.
const keepExit = 30 * time.Second

// spawned is a process that callers know by its pid: see link.Spawn.
type spawned struct {
	link.Attached
	tag string
	// described is its link.Spawned, until it has exited.
	described json.RawMessage
	command   *command
	// exit and exitedAt are set when exited is closed.
	exited   chan struct{}
	exit     link.Exit
	exitedAt time.Time

	mu        sync.Mutex
	followers []*link.Stream // replaced, never changed
}

type spawns struct {
	// starting is held from the check of the caps until the process is listed.
	starting sync.Mutex

	mu             sync.Mutex
	running, ended []*spawned // oldest first
}

func (ss *spawns) checkRoom(req link.Request) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	size := len(describeSpawn(req, 0))
	for _, p := range ss.running {
		size += len(p.described)
	}
	if len(ss.running) >= link.MaxSpawned || size > link.MaxSpawnedBytes {
		return api.Errorf(api.CodeLimitReached, "a sandbox runs at most %d commands at once, of %d MiB in all: end one", link.MaxSpawned, link.MaxSpawnedBytes>>20)
	}
	return nil
}

func describeSpawn(req link.Request, pid uint32) json.RawMessage {
	cmd := req.Command
	described, _ := json.Marshal(link.Spawned{PID: pid, Tag: req.Spawn.Tag, Argv: cmd.Argv, Env: cmd.CallEnv, Workdir: cmd.Workdir}) // It holds only plain values.
	return described
}

// find prefers the newest of the processes that have a tag.
func (ss *spawns) find(which link.Control, orEnded bool) (*spawned, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	among := ss.running
	if orEnded {
		ss.ended = slices.DeleteFunc(ss.ended, func(p *spawned) bool { return time.Since(p.exitedAt) > keepExit })
		among = slices.Concat(ss.ended, ss.running)
	}
	for _, p := range slices.Backward(among) {
		if p.PID == which.PID || (which.Tag != "" && p.tag == which.Tag) {
			return p, nil
		}
	}
	if which.Tag != "" {
		return nil, api.Errorf(api.CodeProcessNotFound, "no command with the tag %q runs", which.Tag)
	}
	return nil, api.Errorf(api.CodeProcessNotFound, "no command with the pid %d runs", which.PID)
}

func (ss *spawns) end(p *spawned, exit link.Exit) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	p.exit, p.exitedAt = exit, time.Now()
	close(p.exited)
	ss.running = slices.DeleteFunc(ss.running, func(other *spawned) bool { return other == p })
	kept := &spawned{Attached: p.Attached, tag: p.tag, exited: p.exited, exit: exit, exitedAt: p.exitedAt}
	ss.ended = append(ss.ended[max(0, len(ss.ended)+1-link.MaxSpawned):], kept)
}

func (ss *spawns) list(s *link.Stream) error {
	ss.mu.Lock()
	running := slices.Clone(ss.running)
	ss.mu.Unlock()
	return s.Gather(func() error {
		for _, p := range running {
			if err := s.Send(p.described); err != nil {
				return err
			}
		}
		return s.Send(link.Spawned{})
	})
}

func (g *guest) spawn(req link.Request, s *link.Stream) error {
	p, err := g.startSpawned(req)
	if err != nil {
		return err
	}
	return p.follow(s, func() {
		go func() {
			defer g.python.Refill()
			defer p.command.close()
			g.spawns.end(p, p.command.wait(context.Background(), fanOut{p, (*link.Stream).Stdout}, fanOut{p, (*link.Stream).Stderr}))
		}()
	})
}

func (g *guest) startSpawned(req link.Request) (*spawned, error) {
	g.spawns.starting.Lock()
	defer g.spawns.starting.Unlock()
	if err := g.spawns.checkRoom(req); err != nil {
		return nil, err
	}
	req.Command.MaxOutput = math.MaxInt64
	c, err := g.start(req.Command, strings.NewReader(""), process.Input{Pipe: req.Spawn.Input, Terminal: req.Spawn.Terminal})
	if err != nil {
		return nil, err
	}
	if c.startErr != nil {
		defer c.close()
		c.wait(context.Background(), io.Discard, io.Discard)
		return nil, api.Errorf(api.CodeInvalidPath, "%.4000v", c.startErr)
	}
	c.process.Detach() // No call may be waiting for it.
	pid := uint32(c.process.PID())
	p := &spawned{
		Attached: link.Attached{PID: pid, Terminal: req.Spawn.Terminal != nil},
		tag:      req.Spawn.Tag, described: describeSpawn(req, pid), command: c, exited: make(chan struct{}),
	}
	g.spawns.mu.Lock()
	defer g.spawns.mu.Unlock()
	g.spawns.running = append(g.spawns.running, p)
	return p, nil
}

func (ss *spawns) attach(which link.Control, s *link.Stream) error {
	p, err := ss.find(which, true)
	if err != nil {
		return err
	}
	return p.follow(s, func() {})
}

// follow has s take the output until the exit, or until the daemon hangs up. It calls attached from when none is missed.
func (p *spawned) follow(s *link.Stream, attached func()) error {
	// A caller that has the pid may send input, whose output must reach it.
	p.mu.Lock()
	_ = s.Send(p.Attached) // If the daemon has gone, that is seen next.
	p.followers = append(slices.Clip(p.followers), s)
	p.mu.Unlock()
	attached()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.followers = slices.DeleteFunc(slices.Clone(p.followers), func(other *link.Stream) bool { return other == s })
	}()
	select {
	case <-p.exited:
		return s.Send(p.exit)
	case <-s.Context().Done():
		return s.Raw().Close() // It frees a write that waits for this caller.
	}
}

// fanOut is one of a spawned process's output streams.
type fanOut struct {
	from   *spawned
	stream func(*link.Stream) io.Writer
}

func (f fanOut) Write(data []byte) (int, error) {
	f.from.mu.Lock()
	followers := f.from.followers
	f.from.mu.Unlock()
	for _, s := range followers {
		_, _ = f.stream(s).Write(data) // follow sees a hang-up.
	}
	return len(data), nil
}

func (ss *spawns) control(control link.Control, s *link.Stream) error {
	p, err := ss.find(control, false)
	if err != nil {
		return err
	}
	input, err := io.ReadAll(s.Data())
	if err != nil {
		return err
	}
	stdio, forPipe := p.command.stdio, control.EOF || (len(input) > 0 && !control.Typed)
	switch {
	case p.Terminal && forPipe:
		return api.Errorf(api.CodeStdinClosed, "process %d has a terminal, and no other input", p.PID)
	case !p.Terminal && (control.Typed || control.Size != nil):
		return api.Errorf(api.CodeStdinClosed, "process %d has no terminal", p.PID)
	case control.Size != nil:
		stdio.Resize(*control.Size)
	}
	if err := poke(p.command.process, stdio.Stdin, input, control.EOF, control.Signal); err != nil {
		return err
	}
	return s.Send(struct{}{})
}
