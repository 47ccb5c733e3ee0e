package session

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// At the host's memory limit a whole sandbox dies, with its files. So the
// daemon watches the host's cgroup, which also counts gVisor's own memory, and
// has the guest kill the largest call before that. This spares well-meant code;
// it is the host's limit that holds hostile code.
const (
	mb = 1 << 20

	// overhead is what an idle sandbox holds, which is not the caller's to pay for.
	overhead = 32 * mb
	// The fork servers are stopped when a session comes this near its memory, or within a quarter of it.
	forkServerMargin = 128 * mb
	// leeway is how far memory must grow again if a kill did not bring it down.
	leeway = 16 * mb

	// A process allocates on while it is being killed: gVisor cannot interrupt a
	// system call, and one read() may fill 2 GB. So the cgroup's limit rises in
	// steps until it has exited. One session cannot take all of the host's steps.
	memoryStep      = 256 * mb
	maxSessionSteps = 6
	maxHostSteps    = 8

	// fastestGrowth, in bytes a second, says how long a check can be put off.
	fastestGrowth = 4 << 30
	minPoll       = 5 * time.Millisecond
	maxPoll       = 250 * time.Millisecond
)

// MemoryHeld gives the bytes that the sandbox holds, or will when a restore has loaded them.
func (s *Session) MemoryHeld() int64 {
	return max(s.host.Runtime.MemoryHeld(s.ID, 0), s.restoredBytes.Load())
}

func (s *Session) allowedMemory() int64 { return int64(s.LiveShape().MemoryMB)*mb + overhead }

// watchMemory runs for as long as the session does. While no code can be running, it costs nothing.
func (s *Session) watchMemory() {
	var trigger int64
	var sampled memorySample
	var stopped time.Time
	for s.await(s.life, func() bool { return s.calls > 0 || (s.background && s.state != Hibernated) }) == nil {
		allowed := s.allowedMemory()
		trigger = max(trigger, allowed)
		held := s.host.Runtime.MemoryHeld(s.ID, allowed/2)
		if held >= allowed/2 { // Below that it may include the cache.
			s.noteMemory(held)
		}
		s.sampleCalls(&sampled, held)
		if held > allowed-min(forkServerMargin, allowed/4) && time.Since(stopped) > time.Second {
			stopped = time.Now()
			s.host.Go(func() { s.stopForkServer() })
		}
		if held > trigger {
			killing, killed := context.WithCancel(s.life)
			s.host.Go(func() {
				defer killed()
				s.killLargest()
			})
			s.raiseMemoryLimit(killing)
			held = s.host.Runtime.MemoryHeld(s.ID, allowed)
			// Files and the like stay after a kill. Leave room for a call that removes them.
			trigger = held + leeway
		}
		trigger = max(allowed, min(trigger, held+leeway))
		wait := time.Duration(float64(trigger+leeway-held) / fastestGrowth * float64(time.Second))
		Sleep(s.life, min(max(wait, minPoll), maxPoll))
	}
}

// raiseMemoryLimit keeps the cgroup's limit ahead of the session until killing
// has ended and the memory fits again, or for at most overtime.
func (s *Session) raiseMemoryLimit(killing context.Context) {
	ctx, cancel := context.WithTimeout(s.life, overtime)
	defer cancel()
	var steps int64
	for more := true; more; {
		limit, held := s.LiveShape().Limits().MemoryBytes, s.host.Runtime.MemoryHeld(s.ID, 0)
		if held > limit {
			s.overruns.Add(1)
		}
		if held > limit+steps*memoryStep-memoryStep/2 && steps < maxSessionSteps && s.host.memorySteps.TryAcquire(1) {
			steps++
			s.warn("raise the memory limit", s.limitMemory(steps*memoryStep))
		}
		more = (killing.Err() == nil || held >= limit-leeway) && Sleep(ctx, minPoll)
	}
	s.restoreMemoryLimit()
	s.host.memorySteps.Release(steps)
}

// judgeMemory counts a command as out of memory if it needed a raised limit, even if it exited before the kill. A huge
// system call can stall the guest too, until it returns. overruns is the count from when the command began: a peak
// alone proves nothing, since it includes mapped files.
func (s *Session) judgeMemory(exit link.Exit, overruns uint64) link.Exit {
	if s.overruns.Load() > overruns && exit.Usage.PeakBytes > s.LiveShape().Limits().MemoryBytes {
		exit.Status, exit.Code = api.StatusOutOfMemory, link.CodeKilled
	}
	return exit
}

// killLargest has the guest kill calls until memory has stopped growing.
func (s *Session) killLargest() {
	if s.stopForkServer() {
		if held, _ := s.awaitRelease(); held <= s.allowedMemory() {
			return
		}
	}
	s.host.OnMemoryKill()
	s.host.Log.Info("session over its memory", "session", s.ID, "memory_mb", s.LiveShape().MemoryMB)
	ctx, cancel := context.WithTimeout(s.life, overtime)
	defer cancel()
	for growing := true; growing && ctx.Err() == nil; _, growing = s.awaitRelease() {
		s.warn("kill for memory", s.callGuest(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Relieve(ctx) }))
	}
}

// stopForkServer has the guest give up its warm Python, and reports whether it had one.
func (s *Session) stopForkServer() (had bool) {
	if s.Shape.Preload == "" {
		return false
	}
	// If it does not answer, the kill comes next.
	_ = s.callGuestWithin(s.life, s.slack()/8, func(ctx context.Context, guest *link.Client) (err error) {
		had, err = guest.Shed(ctx)
		return err
	})
	return had
}

// awaitRelease gives gVisor a moment to hand freed memory back to the host. It
// stops early if another call makes memory grow meanwhile.
func (s *Session) awaitRelease() (held int64, growing bool) {
	ctx, cancel := context.WithTimeout(s.life, s.slack()/4)
	defer cancel()
	allowed := s.allowedMemory()
	least := s.host.Runtime.MemoryHeld(s.ID, allowed)
	for held = least; held > allowed && held < least+leeway && Sleep(ctx, minPoll); {
		held = s.host.Runtime.MemoryHeld(s.ID, allowed)
		least = min(least, held)
	}
	return held, held > allowed && held >= least+leeway
}

// restoreMemoryLimit ends a session that no longer fits within its limit.
func (s *Session) restoreMemoryLimit() {
	if err := s.limitMemory(0); err != nil && s.life.Err() == nil {
		s.warn("restore the memory limit", err)
		s.End(api.ReasonOutOfMemory)
	}
}
