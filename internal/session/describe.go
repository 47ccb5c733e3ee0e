package session

import (
	"context"
	"math"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// UsageTimeout bounds the wait for a guest to say how much disk it uses.
const UsageTimeout = time.Second

// Describe gives a live session as callers see it.
func (s *Session) Describe(ctx context.Context) api.Session {
	if s.State() == Running {
		s.askDiskUsed(ctx)
	}
	described := s.Outline()
	described.Denied = s.denied()
	now := s.Activity()
	described.Usage = api.Usage{
		MemoryBytes: s.host.Runtime.MemoryHeld(s.ID, 0), CPUSeconds: s.totalCPU().Seconds(), DiskBytes: s.diskUsed.Load(),
		CPUsNow: math.Round(now.CPUs*100) / 100, CommandsPerMinute: math.Round(now.CommandsPerMinute*10) / 10,
	}
	return described
}

// Outline is Describe without what has to be asked of the guest or the host.
func (s *Session) Outline() api.Session {
	s.mu.Lock()
	l, state, deadline := s.lease, s.state, s.deadline()
	stored := state == Hibernated || state == Waking
	if stored && s.timedOut() {
		deadline = deadline.Add(l.KeepFor)
	}
	s.mu.Unlock()
	shape := s.shapeUnder(l)
	described := api.Session{
		SessionID: s.ID, State: api.StateRunning, Image: l.Image, Profile: Profile(s.Shape), DefaultUser: s.Shape.User,
		Network: s.Shape.Network, AllowHosts: l.AllowHosts,
		MemoryMB: shape.MemoryMB, CPUs: shape.CPUs, DiskMB: shape.DiskMB, MaxPids: shape.Pids,
		CreatedAt: l.CreatedAt.UTC(), ExpiresAt: deadline.UTC(), Labels: l.Labels, RenewOnUse: l.RenewFor > 0,
		Key: s.host.Settings().Keys.Name(l.Owner),
	}
	if stored {
		described.State = api.StateHibernated
	}
	described.Datasets = shape.DatasetNames()
	for _, service := range l.Services {
		described.Services = append(described.Services, service.Name)
	}
	if l.hibernates() {
		described.OnTimeout = api.OnTimeoutHibernate
	}
	return described
}

// refusalKeeper is a Network that knows what it has refused a sandbox.
type refusalKeeper interface {
	Refusals(id string) []netns.Refusal
}

var _ refusalKeeper = (*netns.Network)(nil)

func (s *Session) denied() (denied []api.Denied) {
	if keeper, ok := s.host.Network.(refusalKeeper); ok && s.Shape.Network {
		for _, r := range keeper.Refusals(s.ID) {
			denied = append(denied, api.Denied{Host: r.Host, Port: int(r.Port), At: r.At.UTC()})
		}
	}
	return denied
}

// askDiskUsed leaves the last answer standing if the guest is too busy to give one.
func (s *Session) askDiskUsed(ctx context.Context) {
	_ = s.callGuestWithin(ctx, UsageTimeout, func(ctx context.Context, guest *link.Client) error {
		used, err := guest.DiskUsed(ctx)
		if err == nil {
			s.diskUsed.Store(used)
		}
		return err
	})
}

// Profile gives the profile that a shape stands for.
func Profile(shape runtime.Shape) api.Profile {
	switch {
	case shape.Strict:
		return api.ProfileStrict
	case shape.Full:
		return api.ProfileFull
	}
	return api.ProfileDefault
}

// BackendError gives an error of the host, if there is one, the kind that callers know.
func BackendError(ctx context.Context, err error) error {
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && api.CodeOf(err) == "":
		return api.Errorf(api.CodeBackend, "%v", err)
	}
	return err
}
