package daemon

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// The guest shares a session's CPU with the code that it has to end. Beside a
// fork bomb, on a tenth of a CPU, a kill would take it a minute. So a guest
// that is slow to answer is lent a whole CPU, for a few seconds of each call.
const (
	checkInterval = 500 * time.Millisecond
	cpuLoan       = 1.0
	cpuLoanTime   = 5 * time.Second
)

// attend looks after the guest until ctx, which is a call's, ends. A second
// loan is kept for the call's deadline.
func (d *Daemon) attend(ctx context.Context, s *session, deadline time.Time) {
	credit, renewed := cpuLoanTime, false
	for sleep(ctx, checkInterval) {
		if !renewed && time.Now().After(deadline) {
			credit, renewed = cpuLoanTime, true
		}
		// One call at a time does this for the session.
		if s.attended.TryLock() {
			credit -= d.tidy(ctx, s, credit)
			s.attended.Unlock()
		}
	}
}

// tidy has the guest end a fork bomb that an earlier call left, and gives the
// time for which it was lent a CPU.
func (d *Daemon) tidy(ctx context.Context, s *session, credit time.Duration) time.Duration {
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	go func() {
		defer answered()
		_ = s.tell(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Tidy(ctx) }) // The call itself reports a guest that is lost.
	}()
	var lent time.Duration
	if sleep(waiting, checkInterval) && s.Shape.CPUs < cpuLoan && credit > 0 {
		began := time.Now()
		d.limitCPU(s.sandbox, cpuLoan)
		sleep(waiting, credit)
		d.limitCPU(s.sandbox, s.Shape.CPUs)
		lent = time.Since(began)
	}
	<-waiting.Done()
	return lent
}

func (d *Daemon) limitCPU(sb *sandbox, cpus float64) {
	if err := d.runtime.LimitCPU(sb.ID, cpus); err != nil && sb.life.Err() == nil && d.runtime.Alive(sb.ID) {
		d.log.Error("set the CPU limit", "session", sb.ID, "cpus", cpus, "error", err)
	}
}
