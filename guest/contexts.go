package guest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// pyContext is a Python that keeps its variables. See python/context.py.
type pyContext struct {
	// turn is held while a cell runs, and guards the rest.
	turn sync.Mutex
	// conn is nil while there is no Python.
	conn  *net.UnixConn
	child process
	// lost says that variables have gone, and no caller has been told.
	lost bool

	// forked says that its random numbers are still those of the snapshot.
	forked atomic.Bool

	// group is also read to delete the context, under contexts.mu.
	group *group
	// deleted is guarded by contexts.mu.
	deleted bool
}

type contexts struct {
	mu     sync.Mutex
	byName map[string]*pyContext
}

func (cs *contexts) open(name string) (*pyContext, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byName[name] == nil {
		if len(cs.byName) >= api.MaxContexts {
			return nil, api.Errorf(api.CodeLimitReached, "a session has at most %d contexts: delete one", api.MaxContexts)
		}
		cs.byName[name] = new(pyContext)
	}
	return cs.byName[name], nil
}

func (cs *contexts) delete(name string) {
	cs.mu.Lock()
	ctx := cs.byName[name]
	delete(cs.byName, name)
	var running *group
	if ctx != nil {
		running, ctx.deleted = ctx.group, true
	}
	cs.mu.Unlock()
	if running != nil {
		running.kill()
	}
	if ctx != nil {
		ctx.turn.Lock()
		defer ctx.turn.Unlock()
		ctx.stop()
	}
}

func (ctx *pyContext) stop() {
	if ctx.conn != nil {
		ctx.group.kill()
		_ = ctx.conn.Close()
		ctx.conn, ctx.lost = nil, true
	}
}

// ensureContext starts the context's Python unless it lives.
func (g *guest) ensureContext(ctx *pyContext, cmd link.Command) error {
	if ctx.conn != nil {
		select {
		case <-ctx.child.exited:
			ctx.stop()
		default:
			return nil
		}
	}
	group, err := g.groups.open()
	if err != nil {
		return err
	}
	// From here on it is a background job like any other.
	defer g.groups.finish(group)
	conn, far, err := socketPair()
	if err != nil {
		return err
	}
	defer syscall.Close(far)
	quiet, err := g.newOutput(io.Discard, 0, 0)
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	defer quiet.release()
	l := newLaunch(link.Command{Env: cmd.Env}, []int{far, quiet.child, quiet.child})
	child, warm, err := g.startPython(group, l, path.Join(pythonDir, "context.py"), true, "")
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	if warm {
		go g.warmUp(l.env)
	}
	g.contexts.mu.Lock()
	ctx.conn, ctx.child, ctx.group = conn, child, group
	deleted := ctx.deleted
	g.contexts.mu.Unlock()
	if deleted {
		group.kill() // The delete came too early to find it.
	}
	return nil
}

// runCell runs a call's script in its context.
func (g *guest) runCell(c *call, s *link.Stream) error {
	ctx, err := g.contexts.open(c.Context)
	if err != nil {
		return err
	}
	hungUp := awaitHangUp(s)
	ctx.turn.Lock()
	defer ctx.turn.Unlock()
	l := newLaunch(c.Command, c.files())
	if err = g.checkWorkdir(l.dir); err == nil {
		err = g.ensureContext(ctx, c.Command)
	}
	var exit link.Exit
	var report []byte
	if err != nil {
		exit = reportNotStarted(err, c.stderr.child)
	} else {
		exit, report = ctx.run(c, l, hungUp)
	}
	g.releaseFiles(c)
	exit.StdoutDropped, exit.StderrDropped = c.stdout.finish(), c.stderr.finish()
	exit.Background, exit.ContextReset = true, ctx.lost
	select {
	case <-hungUp:
	default:
		ctx.lost = false
	}
	if err := s.Send(exit); err != nil {
		return err
	}
	return s.SendData(bytes.NewReader(report))
}

func (ctx *pyContext) run(c *call, l launch, hungUp <-chan struct{}) (link.Exit, []byte) {
	order := map[string]any{"file": c.script.file, "env": c.CallEnv, "room": min(c.MaxOutput, link.MaxResultBytes), "reseed": ctx.forked.Swap(false)}
	if c.Workdir != "" {
		order["workdir"] = l.dir
	}
	text, _ := json.Marshal(order) // It holds only plain values.
	reported, conn := make(chan []byte, 1), ctx.conn
	sent := make(chan struct{})
	// The descriptors must stay open until they are sent.
	defer func() { <-sent }()
	go func() {
		// A Python that has gone is seen by its exit.
		_, _, _ = conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(l.files...), nil)
		close(sent)
		_, _ = conn.Write(append(text, '\n'))
		if line, err := bufio.NewReader(io.LimitReader(conn, c.MaxReport())).ReadBytes('\n'); err == nil && json.Valid(line) {
			reported <- line
		}
	}()

	select {
	case report := <-reported:
		return link.Exit{Status: api.StatusExited}, report
	case status := <-ctx.child.exited:
		defer ctx.stop()
		return ctx.group.judge(exitOf(status)), nil
	case <-hungUp:
	case <-after(c.Timeout):
	}
	// Again and again: the first may come before the cell has begun.
	for range 4 {
		_ = syscall.Kill(-ctx.child.pid, syscall.SIGINT)
		select {
		case report := <-reported:
			return link.Exit{Code: exitTimedOut, Status: api.StatusTimedOut}, report
		case <-time.After(link.InterruptGrace / 4):
		}
	}
	ctx.stop()
	return link.Exit{Code: exitKilled, Status: api.StatusTimedOut}, nil
}
