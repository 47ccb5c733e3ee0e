package daemon

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// The guest shares a session's CPU with the code that it has to end. Beside a
// fork bomb, on a tenth of a CPU, a kill would take it a minute. So a guest
// that is slow to answer is lent a whole CPU, for a few seconds of each call.
const (
	checkInterval = 500 * time.Millisecond
	cpuLoan       = 1.0
	cpuLoanTime   = 5 * time.Second
	// However many calls it gets, a session has loans for at most this share of
	// the time. It can save up for the two of one call.
	cpuLoanShare = 0.25
	loanStep     = 100 * time.Millisecond
)

// After its deadline a call waits for as long as the sandbox is seen to work,
// but no longer than overtime. One that stands still is given up after standstill.
const (
	overtime   = 30 * time.Second
	standstill = link.KillGrace + time.Second
)

// attend looks after the guest until ctx, which is a call's, ends, or until it
// gives the call up. The call has one loan for while it runs, and one for the
// kill at its deadline.
func (d *Daemon) attend(ctx context.Context, s *session, deadline time.Time) (gaveUp bool) {
	running, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for credit := cpuLoanTime; sleep(running, checkInterval); {
		credit -= d.tidy(running, s, credit)
	}
	if !sleep(ctx, checkInterval/2) {
		return false
	}
	go d.lendCPU(ctx, s, cpuLoanTime)
	for used := d.runtime.CPUUsed(s.ID); sleep(ctx, min(standstill, time.Until(deadline.Add(overtime)))); {
		before := used
		if used = d.runtime.CPUUsed(s.ID); used-before < standstill/100 || time.Since(deadline) >= overtime {
			return true
		}
	}
	return false
}

// tidy has the guest end a fork bomb that an earlier call left, and gives the
// time for which it was lent a CPU.
func (d *Daemon) tidy(ctx context.Context, s *session, credit time.Duration) (lent time.Duration) {
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	go func() {
		defer answered()
		// The call itself reports a guest that is lost.
		_ = s.tell(context.WithoutCancel(ctx), func(ctx context.Context, guest *link.Client) error { return guest.Tidy(ctx) })
	}()
	if sleep(waiting, checkInterval) {
		lent = d.lendCPU(waiting, s, credit)
	}
	<-waiting.Done()
	return lent
}

func newCPUCredit() *rate.Limiter {
	return rate.NewLimiter(cpuLoanShare*rate.Every(loanStep), int(2*cpuLoanTime/loanStep))
}

// lendCPU lasts until ctx ends or the call's or the session's credit is used
// up, and gives the time that it took. A loan that is running serves all calls.
func (d *Daemon) lendCPU(ctx context.Context, s *session, credit time.Duration) (lent time.Duration) {
	if s.Shape.CPUs >= cpuLoan || credit <= 0 {
		return 0
	}
	select {
	case s.borrowing <- struct{}{}:
		defer func() { <-s.borrowing }()
	case <-ctx.Done():
		return 0
	}
	if !s.cpuCredit.Allow() {
		return 0
	}
	d.limitCPU(s.sandbox, cpuLoan)
	defer d.limitCPU(s.sandbox, s.Shape.CPUs)
	for lent = loanStep; sleep(ctx, loanStep) && lent < credit && s.cpuCredit.Allow(); {
		lent += loanStep
	}
	return lent
}

func (d *Daemon) limitCPU(sb *sandbox, cpus float64) {
	if err := d.runtime.LimitCPU(sb.ID, cpus); err != nil && sb.life.Err() == nil && d.runtime.Alive(sb.ID) {
		d.log.Error("set the CPU limit", "session", sb.ID, "cpus", cpus, "error", err)
	}
}
