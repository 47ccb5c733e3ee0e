package session

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// maxAwaitedExits is as many as an honest guest runs.
const maxAwaitedExits = api.MaxProcesses + link.MaxSpawned

// OnExit calls exited when the background process with that id has ended, or else the spawned one with that
// pid. The wait is no call: it holds up no checkpoint, and goes on after one. It ends in silence with the session.
func (s *Session) OnExit(id string, pid uint32, exited func(link.Exit)) {
	if !s.awaitedExits.TryAcquire(1) {
		return
	}
	s.host.Go(func() {
		defer s.awaitedExits.Release(1)
		for pause := time.Duration(0); Sleep(s.life, pause); pause = 100 * time.Millisecond {
			guest, err := s.awaitLink(s.life)
			if err != nil {
				return
			}
			exit, err := guest.AwaitExit(s.life, id, pid)
			if err == nil {
				exited(exit)
			}
			if err == nil || api.CodeOf(err) != "" {
				return
			}
		}
	})
}

// RunningProcesses gives the ids of the background processes that run, once the session does. It is for after a recovery.
func (s *Session) RunningProcesses() (ids []string) {
	if _, err := s.awaitLink(s.life); err != nil {
		return nil
	}
	_ = s.callGuest(s.life, func(ctx context.Context, guest *link.Client) error {
		all, err := guest.Processes(ctx)
		for _, p := range all {
			if p.Running {
				ids = append(ids, p.ProcessID)
			}
		}
		return err
	})
	return ids
}
