package session

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// The guest shares a session's CPU with the code that it has to end. Beside a
// fork bomb, on a tenth of a CPU, a kill would take it a minute. So while a guest
// is slow to answer, its limit is raised to a whole CPU, for a few seconds of each call.
const (
	checkInterval = 500 * time.Millisecond
	raisedCPUs    = 1.0
	maxRaiseTime  = 5 * time.Second
	// However many calls it gets, a session's limit is raised for at most this
	// share of the time. It can save up for the two raises of one call.
	raiseShare = 0.25
	raiseStep  = 100 * time.Millisecond
)

// After its deadline a call waits for as long as the sandbox is seen to work,
// but no longer than overtime. One that uses no CPU is given up after standstill.
const (
	overtime   = 30 * time.Second
	standstill = link.KillGrace + time.Second
)

// WorksFor gives the owner on whose behalf the sandbox uses the CPUs, if there is one.
func (s *Session) WorksFor() (owner string, ok bool) {
	switch state, key := s.State(), s.bootsFor.Load(); {
	case state == Booting && key != nil:
		return key.ID, true
	case state.Live() && state != Hibernated:
		return s.Lease().Owner, true
	}
	return "", false
}

// watchCall watches the guest until ctx, which is a call's, ends, or until it
// gives the call up. The call has one raise for while it runs, and one for the
// kill at its deadline.
func (s *Session) watchCall(ctx context.Context, deadline time.Time) (gaveUp bool) {
	running, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for credit := maxRaiseTime; Sleep(running, checkInterval); {
		// Each question costs the session some milliseconds, which a call's CPU time would show.
		if s.hasBackground() || s.LiveShape().CPUs < raisedCPUs {
			credit -= s.freeProcessTable(running, credit)
		}
	}
	if !Sleep(ctx, checkInterval/2) {
		return false
	}
	s.host.Go(func() { s.raiseCPU(ctx, maxRaiseTime) })
	for used := s.host.Runtime.CPUUsed(s.ID); Sleep(ctx, min(standstill, time.Until(deadline.Add(overtime)))); {
		before := used
		if used = s.host.Runtime.CPUUsed(s.ID); used-before < standstill/100 || time.Since(deadline) >= overtime {
			return true
		}
	}
	return false
}

// freeProcessTable has the guest end a fork bomb that an earlier call left, and
// gives the time for which its CPU limit was raised.
func (s *Session) freeProcessTable(ctx context.Context, credit time.Duration) (raised time.Duration) {
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	s.host.Go(func() {
		defer answered()
		// The call itself reports a guest that is lost.
		_ = s.callGuest(s.life, func(ctx context.Context, guest *link.Client) error { return guest.Tidy(ctx) })
	})
	if Sleep(waiting, checkInterval) {
		raised = s.raiseCPU(waiting, credit)
	}
	<-waiting.Done()
	return raised
}

func newCPUCredit() *rate.Limiter {
	return rate.NewLimiter(raiseShare*rate.Every(raiseStep), int(2*maxRaiseTime/raiseStep))
}

// raiseCPU lasts until ctx ends or the call's or the session's credit is used
// up, and gives the time that it took. One raise serves all calls.
func (s *Session) raiseCPU(ctx context.Context, credit time.Duration) (raised time.Duration) {
	if s.LiveShape().CPUs >= raisedCPUs || credit <= 0 || s.cpuRaise.Acquire(ctx, 1) != nil {
		return 0
	}
	defer s.cpuRaise.Release(1)
	if !s.cpuCredit.Allow() {
		return 0
	}
	s.limitCPU(raisedCPUs)
	defer s.limitCPU(0)
	for raised = raiseStep; Sleep(ctx, raiseStep) && raised < credit && s.cpuCredit.Allow(); {
		raised += raiseStep
	}
	return raised
}
