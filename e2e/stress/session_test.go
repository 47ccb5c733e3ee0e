//go:build stress

package stress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// callSeconds is the timeout of a command that should end by itself.
const callSeconds = 30

// session is a caller's view of a session: its calls ride out outages, and it remembers each
// write and each variable that was acknowledged.
type session struct {
	*run
	api   *client.Session
	cpus  float64
	files map[string][]byte
	// variables is nil unless the session works in a context.
	variables map[string]int
	network   bool
	// allowed is the one host on its allow-list, if it has one.
	allowed string
}

// with gives use a new session, and deletes it afterwards.
func (r *run) with(ctx context.Context, req api.CreateRequest, use func(*session) error) error {
	s, err := r.create(ctx, req)
	if err != nil {
		return err
	}
	if err := errors.Join(use(s), s.delete(ctx)); err != nil {
		return fmt.Errorf("session %s: %w", s.api.ID, err)
	}
	return nil
}

func (r *run) create(ctx context.Context, req api.CreateRequest) (*session, error) {
	// By default no session expires within a run, which would hide that it had leaked.
	req.TimeoutSeconds = cmp.Or(req.TimeoutSeconds, 3600)
	s := &session{run: r, cpus: cmp.Or(req.CPUs, api.DefaultCPUs), files: map[string][]byte{}, network: req.Network}
	if len(req.AllowHosts) > 0 {
		s.allowed = req.AllowHosts[0]
	}
	return s, r.do(ctx, call{name: "create", deadline: bootDeadline, boots: true, send: func(ctx context.Context) (err error) {
		r.creating.RLock()
		defer r.creating.RUnlock()
		earlier := r.daemon.Sandboxes()
		if s.api, err = r.client.Create(ctx, req); err == nil {
			r.known.Store(s.api.ID, true)
			if slices.Contains(earlier, s.api.ID) {
				r.pooled.Add(1)
			}
		} else if unanswered(err) && !errors.Is(err, syscall.ECONNREFUSED) {
			r.lostCreates.Add(1)
		}
		return err
	}})
}

// delete ends the session, which must then run nothing more.
func (s *session) delete(ctx context.Context) error {
	if err := s.do(ctx, call{name: "delete", deadline: plainDeadline, send: s.api.Delete}); err != nil {
		return err
	}
	if result, err := s.exec(ctx, callSeconds, "true"); !gone(err) {
		return errors.Join(fmt.Errorf("a call after the delete gave %+v", result), err)
	}
	return nil
}

func gone(err error) bool {
	return api.CodeOf(err) == api.CodeSessionNotFound || api.CodeOf(err) == api.CodeSessionEnded
}

func (s *session) exec(ctx context.Context, seconds int, command string) (result api.Result, err error) {
	err = s.do(ctx, call{name: fmt.Sprintf("exec %.60q", command), deadline: commandDeadline(seconds, s.cpus), send: func(ctx context.Context) (err error) {
		result, err = s.api.Exec(ctx, api.ExecRequest{Command: command, TimeoutSeconds: seconds})
		return err
	}})
	return result, err
}

func (s *session) python(ctx context.Context, seconds int, code string) (result api.Result, err error) {
	err = s.do(ctx, call{name: fmt.Sprintf("run %.60q", code), deadline: commandDeadline(seconds, s.cpus), send: func(ctx context.Context) (err error) {
		result, err = s.api.Run(ctx, api.RunRequest{Code: code, TimeoutSeconds: seconds})
		return err
	}})
	return result, err
}

func (s *session) write(ctx context.Context, path string, content []byte) error {
	err := s.do(ctx, call{name: "write " + path, deadline: plainDeadline, send: func(ctx context.Context) error {
		return s.api.WriteFile(ctx, path, content)
	}})
	if err == nil {
		s.wrote(path, content)
	}
	return err
}

func (s *session) wrote(path string, content []byte) {
	s.files[path] = content
	s.writes.Add(1)
}

// checkFiles reads back every acknowledged write.
func (s *session) checkFiles(ctx context.Context) error {
	for path, want := range s.files {
		var got []byte
		err := s.do(ctx, call{name: "read " + path, deadline: plainDeadline, send: func(ctx context.Context) (err error) {
			got, err = s.api.ReadFile(ctx, path)
			return err
		}})
		if err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("%s holds %d bytes %.40q, but %d bytes %.40q were acknowledged", path, len(got), got, len(want), want)
		}
	}
	return nil
}

// endedFor checks that err tells of the session's end, and gives that reason.
func (s *session) endedFor(reason api.Reason, err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	switch {
	case !ok || !gone(err):
		return fmt.Errorf("want session_ended: %w", err)
	case refusal.Reason != reason:
		return fmt.Errorf("got %s %q, want session_ended %q", refusal.Code, refusal.Reason, reason)
	}
	return nil
}

// outcome is the one right result of a command.
type outcome struct {
	status api.Status
	code   int
	stdout string
}

func prints(stdout string) outcome { return outcome{api.StatusExited, 0, stdout} }

func (want outcome) of(got api.Result, err error) error {
	if err == nil && want != (outcome{got.Status, got.ExitCode, got.Stdout}) {
		return fmt.Errorf("got %s %d with stdout %.200q and stderr %.500q, want %s %d with stdout %.200q",
			got.Status, got.ExitCode, got.Stdout, got.Stderr, want.status, want.code, want.stdout)
	}
	return err
}
