package session

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// idleCPUs is more than a sandbox uses while none of its code runs.
const idleCPUs = 0.02

// usage is what a session has done since this daemon has had it.
type usage struct {
	// mu is held over no wait, and nothing is taken under it.
	mu sync.Mutex
	// cgroupCPU is the last reading of its cgroup, which a hibernation removes. earlierCPU is that of the cgroups before.
	cgroupCPU, earlierCPU time.Duration
	peakBytes, commands   int64
	running               []*api.RunningCommand

	// The rest is as of the last Sample.
	sampledAt       time.Time
	sampledCPU      time.Duration
	sampledCommands int64
	activity        Activity
}

// Activity is how busy a session is now.
type Activity struct {
	// CPUs is over the time between the last two samples, and CommandsPerMinute a moving average over about a minute.
	CPUs, CommandsPerMinute float64
}

// totalCPU reads the cgroup, and gives the time of all that the session has had.
func (s *Session) totalCPU() time.Duration {
	u := &s.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	// One that has gone reads as 0.
	if now := s.host.Runtime.CPUUsed(s.ID); now > u.cgroupCPU {
		if !u.sampledAt.IsZero() {
			s.host.OnCPU(now - u.cgroupCPU)
		}
		u.cgroupCPU = now
	}
	return u.earlierCPU + u.cgroupCPU
}

// keepCPU carries the time of a cgroup that has been removed over to the next.
func (s *Session) keepCPU() {
	u := &s.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	u.earlierCPU, u.cgroupCPU = u.earlierCPU+u.cgroupCPU, 0
}

func (s *Session) noteMemory(held int64) {
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	s.usage.peakBytes = max(s.usage.peakBytes, held)
}

// memorySample is when the guest last added up the memory of its calls.
type memorySample struct {
	// newest is the latest command that had then run for a while, and held the least that the sandbox has held since.
	newest *api.RunningCommand
	held   int64
}

// sampleCalls has the guest do that once for each command that lasts, and again whenever the sandbox has grown by a step.
func (s *Session) sampleCalls(last *memorySample, held int64) {
	const step, quickCall = 8 * mb, 250 * time.Millisecond
	var newest *api.RunningCommand
	s.usage.mu.Lock()
	for _, command := range s.usage.running {
		if time.Since(command.StartedAt) > quickCall {
			newest = command
		}
	}
	s.usage.mu.Unlock()
	last.held = min(last.held, held)
	if newest == nil || (newest == last.newest && held < last.held+step) || !s.sampling.CompareAndSwap(false, true) {
		return
	}
	*last = memorySample{newest, held}
	s.host.Go(func() {
		defer s.sampling.Store(false)
		// Without it, the peak is that of the largest process.
		_ = s.callGuest(s.life, func(ctx context.Context, guest *link.Client) error { return guest.SampleMemory(ctx) })
	})
}

// Sample brings Activity up to date. The first is when a caller gets the session, and OnCPU hears of no time before that.
func (s *Session) Sample() {
	if s.Activity().CPUs > idleCPUs {
		s.noteMemory(s.host.Runtime.MemoryHeld(s.ID, 0))
	}
	cpu, now, u := s.totalCPU(), time.Now(), &s.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	if period := now.Sub(u.sampledAt); !u.sampledAt.IsZero() && period > 0 {
		u.activity.CPUs = max(cpu-u.sampledCPU, 0).Seconds() / period.Seconds()
		u.activity.CommandsPerMinute = u.activity.CommandsPerMinute*math.Exp(-period.Minutes()) + float64(u.commands-u.sampledCommands)
		u.sampledCommands = u.commands
	}
	u.sampledAt, u.sampledCPU = now, cpu
}

// Activity is as of the last Sample.
func (s *Session) Activity() Activity {
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	return s.usage.activity
}

// Working reports whether the session has had a call or has used the CPU just now.
func (s *Session) Working() bool {
	const lately = 5 * time.Second
	s.mu.Lock()
	called := s.calls > 0 || time.Since(s.lastUse) < lately
	s.mu.Unlock()
	return called || s.Activity().CPUs > idleCPUs
}

// totals is for the record of the session's end.
func (s *Session) totals() []any {
	s.noteMemory(s.host.Runtime.MemoryHeld(s.ID, 0))
	cpu, age := s.totalCPU(), time.Since(s.Lease().CreatedAt)
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	return []any{
		slog.Int64("age_ms", age.Milliseconds()), slog.Int64("cpu_ms", cpu.Milliseconds()),
		slog.Int64("peak_memory_mb", s.usage.peakBytes/mb), slog.Int64("commands", s.usage.commands),
	}
}

// BeginCommand counts a command, and has Commands list it until ended is called.
func (s *Session) BeginCommand(label string) (ended func()) {
	command, u := &api.RunningCommand{Command: label, StartedAt: time.Now().UTC()}, &s.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	u.commands++
	u.running = append(u.running, command)
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.running = slices.DeleteFunc(u.running, func(other *api.RunningCommand) bool { return other == command })
	}
}

// Commands lists those that calls wait for, and then those in the background, if the guest tells them in time.
func (s *Session) Commands(ctx context.Context) []api.RunningCommand {
	list := []api.RunningCommand{}
	s.usage.mu.Lock()
	for _, command := range s.usage.running {
		list = append(list, *command)
	}
	s.usage.mu.Unlock()
	if s.State() != Running {
		return list
	}
	_ = s.callGuestWithin(ctx, UsageTimeout, func(ctx context.Context, guest *link.Client) error {
		background, err := guest.Background(ctx)
		for _, b := range background {
			list = append(list, api.RunningCommand{Command: b.Command, StartedAt: time.Now().Add(-b.Age).UTC(), Background: true})
		}
		return err
	})
	return list
}

type waitedKey struct{}

// WithWaited has the calls under ctx add to waited the nanoseconds that they wait: for a turn, a wake or their guest.
func WithWaited(ctx context.Context, waited *atomic.Int64) context.Context {
	return context.WithValue(ctx, waitedKey{}, waited)
}

// noteWaited is to be deferred.
func noteWaited(ctx context.Context, since time.Time) {
	if waited, ok := ctx.Value(waitedKey{}).(*atomic.Int64); ok {
		waited.Add(int64(time.Since(since)))
	}
}
