// Package pod does in a Kubernetes pod what systemd does on a host: it sets up the cgroups, keeps containerd
// and the daemon running, and stops them in order. It also tells the daemon its peers, through a settings file.
// The daemon itself knows nothing of Kubernetes.
package pod

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// pollInterval is how often the pod looks at its peers, its Secret, its daemon and the deadlines.
	pollInterval   = 2 * time.Second
	memoryInterval = 200 * time.Millisecond
	// expireGrace leaves a daemon that is running the first go at a session whose time is over.
	expireGrace = 2 * time.Second
)

// Config says what one replica runs.
type Config struct {
	Settings *config.Settings
	// Peers is the full name of the headless Service.
	Peers string
	// Drain is how long sessions may go on after a scale-in.
	Drain time.Duration
	// Suspend stores the sessions while no daemon runs.
	Suspend func(context.Context) error
	Log     *slog.Logger
}

type pod struct {
	Config
	set     *statefulSet
	cgroups cgroups
	admin   *client.Admin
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
	work.Go(func() { p.watchMemory(life) })
	stopContainerd := program{name: "containerd", command: p.containerdCommand, ask: p.askContainerd, log: c.Log}.start(life)
	defer stopContainerd() //nolint:errcheck // It runs nothing by then.
	stopDaemon := program{name: "the daemon", command: p.daemonCommand, ask: p.askDaemon, log: c.Log}.start(life)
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

func (p *pod) askDaemon(ctx context.Context) error {
	_, err := p.admin.Status(ctx)
	return err
}

func (p *pod) askContainerd(ctx context.Context) error {
	return runtime.Ping(ctx, p.Settings.ContainerdAddress)
}

// expire ends the sessions whose time is over, also while the daemon is down.
func (p *pod) expire(ctx context.Context) {
	for session.Sleep(ctx, pollInterval) {
		killed, err := runtime.Expire(config.Runtime(p.Settings), time.Now().Add(-expireGrace))
		for _, id := range killed {
			p.Log.Info("killed an expired session", "session", id)
		}
		if err != nil {
			p.Log.Warn("kill expired sessions", "error", err)
		}
	}
}

// watchMemory ends the largest sandbox when all together have used up theirs.
func (p *pod) watchMemory(ctx context.Context) {
	for full := p.cgroups.fullAt(); session.Sleep(ctx, memoryInterval); {
		if id, err := runtime.KillLargest(config.Runtime(p.Settings), full); id != "" {
			p.Log.Warn("the pod's memory is full: killed the largest sandbox", "session", id, "error", err)
		}
	}
}

func within[Reply any](ctx context.Context, limit time.Duration, call func(context.Context) (Reply, error)) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}
