package pod

import (
	"context"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

const (
	// routingDelay is how long the daemon goes on serving while the Service stops sending it callers.
	routingDelay = 5 * time.Second
	// scaleWait is how long Kubernetes has to say whether this is a scale-in.
	scaleWait = 15 * time.Second
	// callTimeout bounds a question to the daemon.
	callTimeout = 10 * time.Second
	// These leave time for a containerd that is being restarted.
	suspendTries, suspendPause = 4, 5 * time.Second
)

// leave is what follows SIGTERM. A replica that no pod will replace lets its sessions end first. Then the
// daemon hibernates what is left, to the volume.
func (p *pod) leave(ctx context.Context, stopDaemon func() error) error {
	routed := time.After(routingDelay)
	if p.isScaledIn(ctx) {
		p.Log.Info("scaling in: the sessions may end first", "seconds", int(p.Drain.Seconds()))
		p.drain(ctx)
	}
	<-routed

	err := stopDaemon()
	for tries := 0; err != nil && tries < suspendTries && p.cgroups.holdSandboxes(); tries++ {
		p.Log.Error("not all sessions are stored: trying again without the daemon", "error", err)
		session.Sleep(ctx, suspendPause)
		err = p.Suspend(ctx)
	}
	if err != nil {
		return fmt.Errorf("stop the daemon: %w", err)
	}
	return nil
}

// isScaledIn says no if in doubt, as after an uninstall, which takes the right to ask.
func (p *pod) isScaledIn(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, scaleWait)
	defer cancel()
	for {
		replicas, err := p.set.replicas(ctx)
		if err == nil {
			return p.set.ordinal >= replicas
		} else if !session.Sleep(ctx, time.Second) {
			p.Log.Warn("cannot tell whether this is a scale-in, so the sessions hibernate", "error", err)
			return false
		}
	}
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
		// A refusal changes nothing: the token of a pod that is being deleted is not renewed.
		if replicas, err := p.set.replicas(ctx); (err == nil && p.set.ordinal < replicas) || !session.Sleep(ctx, pollInterval) {
			return
		}
	}
}
