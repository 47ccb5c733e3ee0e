// Command llm-sandbox is the daemon, and the commands that use and operate it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/cli"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/pod"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// version is set by the build.
var version = "dev"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, cli.Host{Version: version, Serve: serve, Pod: runPod, Clean: cleanAlone}))
}

func runPod(ctx context.Context, peers string, drain time.Duration) error {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM) // Here a second signal would end every session.
	settings, _, err := config.Load(os.Environ(), config.Files()...)
	if err != nil {
		return err
	}
	return pod.Run(ctx, pod.Config{Settings: settings, Peers: peers, Drain: drain, Log: newLogger(settings, settings.LogLevel)})
}

// cleanAlone plays the daemon for a moment, with nobody to serve.
func cleanAlone(ctx context.Context, settings *config.Settings, all bool) (api.Cleaned, error) {
	rt, err := runtime.Open(config.Runtime(settings))
	if err != nil {
		return api.Cleaned{}, err
	}
	defer rt.Close()
	log := newLogger(settings, settings.LogLevel)
	if err := settings.ReadKeysFile(); err != nil && !all {
		log.Warn("the sessions of keys reach no network until the daemon starts", "error", err)
	}
	d, err := daemon.New(ctx, settings, daemon.Host{Runtime: rt, Network: netns.New(config.Network(settings), log), Log: log})
	if err != nil {
		return api.Cleaned{}, err
	}
	defer d.Close()
	if all {
		d.RemoveAll()
	}
	return d.Clean(ctx)
}
