package daemon

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// SpawnRequest starts a process that callers know by its pid: see link.Spawn.
type SpawnRequest struct {
	link.Spawn
	Argv          []string
	Env           map[string]string
	User, Workdir string
	// Timeout is 0 for none.
	Timeout time.Duration
}

// Spawn starts a process, and hands on its output until it exits. If ctx ends first, the process goes on.
func (d *Daemon) Spawn(ctx context.Context, id string, req SpawnRequest, to link.Follower) (exit link.Exit, err error) {
	cmd := link.Command{Argv: req.Argv, Workdir: req.Workdir, Timeout: req.Timeout}
	s, err := d.prepare(ctx, id, &cmd, api.CallOptions{User: req.User, Env: req.Env})
	if err != nil {
		return exit, err
	}
	err = s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) (err error) {
		audit, began := d.audit(s, cmd), time.Now()
		if err := audit.started(ctx); err != nil {
			return err
		}
		s.BeginCommand(cmd.Label())() // The guest lists it from now on.
		var pid uint32
		if exit, err = guest.Spawn(ctx, cmd, req.Spawn, whenBegun(to, func(p uint32) { pid = p; begun() })); exit.Background || err != nil {
			s.MarkBackground()
		}
		if err != nil && pid != 0 {
			defer audit.awaitExit(ctx, s, "", pid)
		}
		if exit.Warm {
			d.shared.OnPython()
		}
		audit.ended(ctx, api.Result{Status: exit.Status, ExitCode: exit.Code, DurationMS: time.Since(began).Milliseconds()}, exit.Warm, err)
		return err
	})
	return exit, err
}

func whenBegun(to link.Follower, begun func(pid uint32)) link.Follower {
	tell := to.Begun
	to.Begun = func(attached link.Attached) error {
		begun(attached.PID)
		return tell(attached)
	}
	return to
}

// Attach hands on the output of a spawned process from now on, until it exits.
func (d *Daemon) Attach(ctx context.Context, id string, which link.Control, to link.Follower) (exit link.Exit, err error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return exit, err
	}
	err = s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) (err error) {
		exit, err = guest.Attach(ctx, which, whenBegun(to, func(uint32) { begun() }))
		return err
	})
	return exit, err
}

// Control writes to a spawned process, resizes its terminal or signals it.
func (d *Daemon) Control(ctx context.Context, id string, control link.Control) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	return s.Call(ctx, len(control.Input), func(ctx context.Context, guest *link.Client) error { return guest.Control(ctx, control) })
}

// ControlStream is Control for as many as use sends. It is one of the session's streams, whose end also ends use's context.
func (d *Daemon) ControlStream(ctx context.Context, id string, use func(_ context.Context, send func(link.Control) error) error) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	return s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) error {
		begun()
		return use(ctx, func(control link.Control) error {
			ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, api.Errorf(api.CodeBackend, "session %s took no input for a minute", s.ID))
			defer cancel()
			return guest.Control(ctx, control)
		})
	})
}

// Spawned lists the spawned processes that run.
func (d *Daemon) Spawned(ctx context.Context, id string) (list []link.Spawned, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		list, err = guest.Spawned(ctx)
		return err
	})
	return list, err
}
