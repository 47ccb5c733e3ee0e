// Package pod does in a Kubernetes pod what systemd does on a host: it sets up the cgroups, keeps containerd
// and the daemon running, and stops them in order. It also tells the daemon its peers, through a settings file.
// The daemon itself knows nothing of Kubernetes.
package pod

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// pollInterval is how often the pod looks at its peers, its Secret, its daemon and the deadlines.
	pollInterval = 2 * time.Second
	// stuckAfter is how long the daemon may leave a question unanswered before it is replaced.
	stuckAfter = time.Minute
)

// Config says what one replica runs.
type Config struct {
	Settings *config.Settings
	// Peers is the full name of the headless Service.
	Peers string
	// Drain is how long sessions may go on after a scale-in.
	Drain time.Duration
	Log   *slog.Logger
}

type pod struct {
	Config
	set     *statefulSet
	cgroups cgroups
	admin   *client.Admin
	// serve gives the daemon's command.
	serve func() (*exec.Cmd, error)
}

// Run serves until ctx ends. It then drains or suspends the sessions, and returns when nothing runs any more.
func Run(ctx context.Context, c Config) error {
	if !inPod() {
		return errors.New("this is the command of the Helm chart's pods: elsewhere, use `serve`")
	}
	set, err := findStatefulSet(c.Peers)
	if err != nil {
		return err
	}
	p := &pod{Config: c, set: set, cgroups: cgroupMount, admin: client.NewAdmin(c.Settings.AdminSocket)}
	p.serve = p.daemonCommand
	syscall.Umask(runtime.ContainerdUmask)
	if err := p.cgroups.confine(); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(c.Settings.RunDir, 0o755), Check(c.Settings)); err != nil {
		return err
	}

	// All this outlasts ctx, since sessions need it until they have ended or are stored.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	var work sync.WaitGroup
	defer work.Wait()
	defer end()
	settings := &settingsFile{pod: p}
	if err := settings.write(life); err != nil {
		return err
	}
	work.Go(func() { settings.follow(life) })
	work.Go(func() { p.expire(life) })
	work.Go(func() {
		_ = program{name: "containerd", command: p.containerdCommand, log: c.Log}.keep(life) // It holds nothing by then.
	})
	stopDaemon := p.startDaemon(life)
	<-ctx.Done()
	return p.leave(life, stopDaemon)
}

func (p *pod) containerdCommand() (*exec.Cmd, error) {
	return runtime.ContainerdCommand(config.Runtime(p.Settings))
}

func (p *pod) daemonCommand() (*exec.Cmd, error) {
	self, err := os.Executable()
	cmd := exec.Command(self, "serve")
	cmd.Dir = p.Settings.RunDir // There it finds the settings file.
	return cmd, err
}

// startDaemon keeps a daemon running. stop ends it, and says how it has ended.
func (p *pod) startDaemon(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		ended <- program{name: "the daemon", command: p.serve, watch: p.awaitStuck, log: p.Log}.keep(ctx)
	}()
	return func() error {
		cancel()
		return <-ended
	}
}

// awaitStuck gives an error once the daemon has taken a question and not answered it, or nil when ctx ends.
func (p *pod) awaitStuck(ctx context.Context) error {
	for sleep(ctx, pollInterval) {
		if _, err := within(ctx, stuckAfter, p.admin.Status); errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("no answer within %v", stuckAfter)
		}
	}
	return nil
}

// expire ends the sessions whose time is over, also while the daemon is down. One that runs has the first go.
func (p *pod) expire(ctx context.Context) {
	for sleep(ctx, pollInterval) {
		killed, err := runtime.Expire(config.Runtime(p.Settings), time.Now().Add(-pollInterval))
		for _, id := range killed {
			p.Log.Info("killed an expired session", "session", id)
		}
		if err != nil {
			p.Log.Warn("kill expired sessions", "error", err)
		}
	}
}

func within[Reply any](ctx context.Context, limit time.Duration, call func(context.Context) (Reply, error)) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

// sleep reports whether the pause passed before ctx ended.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
