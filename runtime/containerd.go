package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
)

// PrivateAddress is the socket of the containerd that llm-sandbox brings.
func PrivateAddress(runDir string) string { return filepath.Join(runDir, "containerd.sock") }

// ContainerdUmask is the one that containerd must start with. It makes each sandbox's root
// folder, which under a stricter one no user but root could enter.
const ContainerdUmask = 0o022

// ContainerdCommand writes the settings of the private containerd, and gives
// the command that runs it. It shares nothing with a host's own.
func ContainerdCommand(config Config) (*exec.Cmd, error) {
	type table = map[string]any
	address := PrivateAddress(config.RunDir)
	settings, err := toml.Marshal(table{
		"version": 4,
		"root":    filepath.Join(config.StateDir, "containerd"),
		"state":   filepath.Join(config.RunDir, "containerd"),
		"imports": []string{},
		"disabled_plugins": []string{
			"io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
			"io.containerd.podsandbox.controller.v1.podsandbox",
			"io.containerd.nri.v1.nri",      // It would unlink the host's NRI socket.
			"io.containerd.internal.v1.opt", // It would write to /opt.
			"io.containerd.monitor.container.v1.restart",
		},
		"plugins": table{
			"io.containerd.server.v1.grpc":  table{"address": address},
			"io.containerd.server.v1.ttrpc": table{"address": address + ".ttrpc"},
		},
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(config.StateDir, 0o700), os.MkdirAll(config.RunDir, 0o755)); err != nil {
		return nil, err
	}
	file := filepath.Join(config.RunDir, "containerd.toml")
	if err := os.WriteFile(file, settings, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(config.LibDir, "runtime/containerd"), "--config", file, "--log-level", "warn")
	// Shims and sandboxes inherit this, so it must not hold the token.
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket)
	}
	return cmd, nil
}

// Ping reports why the containerd at address does not answer, if it does not.
func Ping(ctx context.Context, address string) error {
	conn, err := grpc.NewClient("unix://"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = health.NewHealthClient(conn).Check(ctx, new(health.HealthCheckRequest))
	return err
}

// EnsureContainerd starts the private containerd unless it runs already. It is
// left running, because sessions outlive the daemon.
func EnsureContainerd(ctx context.Context, config Config) error {
	answers := func() bool {
		conn, err := net.DialTimeout("unix", PrivateAddress(config.RunDir), time.Second)
		return err == nil && conn.Close() == nil
	}
	if answers() {
		return nil
	}
	cmd, err := ContainerdCommand(config)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(config.RunDir, "containerd.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start containerd: %w: run `make setup`", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended.
		close(exited)
	}()
	if err := os.WriteFile(filepath.Join(config.RunDir, "containerd.pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for !answers() {
		select {
		case <-exited:
			return fmt.Errorf("containerd ended at once (%v): see %s", cmd.ProcessState, log.Name())
		case <-ctx.Done():
			return fmt.Errorf("wait for containerd: %w: see %s", ctx.Err(), log.Name())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
