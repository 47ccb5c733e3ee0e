package daemon

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// StartProcess runs a command in the background. It has no deadline unless it is given one.
func (d *Daemon) StartProcess(ctx context.Context, id string, req api.ExecRequest) (p api.Process, err error) {
	req.Context = "" // A process is its own shell.
	cmd := shellCommand(req)
	cmd.Timeout = time.Duration(req.TimeoutSeconds) * time.Second
	s, err := d.prepare(ctx, id, &cmd, req.CallOptions)
	if err != nil {
		return p, err
	}
	err = s.Call(ctx, len(cmd.Source)+len(cmd.Stdin), func(ctx context.Context, guest *link.Client) (err error) {
		process := d.newID(api.SessionIDLength)
		audit := d.audit(s, cmd).ofProcess(process)
		if err := audit.started(ctx); err != nil {
			return err
		}
		s.MarkBackground()
		defer s.BeginCommand(cmd.Label())()
		if p, err = guest.StartProcess(ctx, process, cmd); api.CodeOf(err) == "" { // It may run although its caller has hung up.
			audit.awaitExit(ctx, s, process, 0)
		}
		return err
	})
	return p, err
}

// Processes lists a session's background processes.
func (d *Daemon) Processes(ctx context.Context, id string) (list api.ProcessList, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		list.Processes, err = guest.Processes(ctx)
		return err
	})
	return list, err
}

// Poke is something to do to a background process. The zero value does nothing.
type Poke struct {
	Input  []byte
	EOF    bool
	Signal int
}

// PokeProcess writes to a background process or signals it, and describes it.
func (d *Daemon) PokeProcess(ctx context.Context, id, process string, poke Poke) (p api.Process, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		p, err = guest.Poke(ctx, link.Job{ID: process, EOF: poke.EOF, Signal: poke.Signal}, string(poke.Input))
		return err
	})
	return p, err
}

// ProcessOutput gives what is kept of a background process's output from offset on.
func (d *Daemon) ProcessOutput(ctx context.Context, id, process string, offset int64) (out api.ProcessOutput, err error) {
	streams := map[string][]byte{}
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		out.Process, err = guest.ProcessOutput(ctx, link.Job{ID: process, Offset: offset}, func(stream string, piece []byte, next int64) error {
			out.NextOffset, out.Truncated = next, out.Truncated || (piece == nil && next > offset)
			streams[stream] = append(streams[stream], piece...)
			return nil
		})
		return err
	})
	out.Stdout, out.Stderr = outputText(streams[api.Stdout], false), outputText(streams[api.Stderr], false)
	return out, err
}

// FollowProcess emits a background process's output from offset on, until it
// ends. An event with no stream says where the output goes on: at the start, and after a gap.
func (d *Daemon) FollowProcess(ctx context.Context, id, process string, offset int64, emit func(api.Event) error) (p api.Process, err error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return p, err
	}
	err = s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) (err error) {
		p, err = guest.ProcessOutput(ctx, link.Job{ID: process, Offset: offset, Follow: true}, func(stream string, piece []byte, next int64) error {
			begun()
			return emit(api.Event{Stream: stream, Data: outputText(piece, false), NextOffset: next})
		})
		return err
	})
	return p, err
}
