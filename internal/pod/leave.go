package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// routingDelay is how long the daemon goes on serving while the Service stops sending it callers.
	routingDelay = 5 * time.Second
	// callTimeout bounds a question to the daemon, to DNS or to Kubernetes.
	callTimeout = 10 * time.Second
	// stopTries bounds the daemons that are asked to store the sessions.
	stopTries = 3
)

// leave is what follows SIGTERM. A replica that no pod will replace lets its sessions end first. Then the
// daemon hibernates what is left, to the volume.
func (p *pod) leave(ctx context.Context, stopDaemon func() error) error {
	routed := time.After(routingDelay)
	switch surplus, err := p.set.isSurplus(ctx); {
	case err != nil:
		p.Log.Warn("cannot tell whether this is a scale-in, so the sessions hibernate", "error", err)
	case surplus:
		p.Log.Info("scaling in: the sessions may end first", "seconds", int(p.Drain.Seconds()))
		p.drain(ctx)
	}
	<-routed

	err := stopDaemon()
	for tries := 1; err != nil && tries < stopTries && p.cgroups.holdSandboxes(); tries++ {
		p.Log.Error("sessions are not yet stored, so another daemon tries", "error", err)
		stopDaemon = p.startDaemon(ctx)
		p.awaitDaemon(ctx)
		err = stopDaemon()
	}
	if err != nil {
		return fmt.Errorf("stop the daemon: %w", err)
	}
	return nil
}

// drain returns when no session is left, the time is over, or the replica is wanted again.
func (p *pod) drain(ctx context.Context) {
	end := time.Now().Add(p.Drain)
	ctx, cancel := context.WithDeadline(ctx, end.Add(callTimeout))
	defer cancel()
	for limited := false; ; {
		status, err := within(ctx, callTimeout, func(ctx context.Context) (api.HostStatus, error) {
			if limited {
				return p.admin.Status(ctx)
			}
			return p.admin.DrainWith(ctx, api.DrainRequest{WithinSeconds: max(int(time.Until(end).Seconds()), 1)})
		})
		if err == nil && status.Sessions == 0 && status.CallsInFlight == 0 {
			return
		}
		limited = limited || err == nil
		if surplus, err := p.set.isSurplus(ctx); (err == nil && !surplus) || errors.Is(err, errGone) || !sleep(ctx, pollInterval) {
			return
		}
	}
}

func (p *pod) awaitDaemon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	for _, err := p.admin.Status(ctx); err != nil && sleep(ctx, 100*time.Millisecond); _, err = p.admin.Status(ctx) {
		continue
	}
}
