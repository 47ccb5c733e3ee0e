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

var host = cli.Host{Serve: serve, Pod: runPod, Clean: cleanAlone}

func runPod(ctx context.Context, peers string, drain time.Duration) error {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM) // Here a second signal would end every session.
	settings, _, err := config.Load(os.Environ(), config.Files()...)
	if err != nil {
		return err
	}
	return pod.Run(ctx, pod.Config{
		Settings: settings, Peers: peers, Drain: drain, Log: newLogger(settings, settings.LogLevel),
		Suspend: func(ctx context.Context) error {
			return alone(ctx, settings, false, func(d *daemon.Daemon) error { return d.Suspend(ctx) })
		},
	})
}

func cleanAlone(ctx context.Context, settings *config.Settings, all bool) (cleaned api.Cleaned, err error) {
	err = alone(ctx, settings, !all, func(d *daemon.Daemon) (err error) {
		if all {
			d.RemoveAll()
		}
		cleaned, err = d.Clean(ctx)
		return err
	})
	return cleaned, err
}

// alone plays the daemon for a moment, with nobody to serve. No other may be running.
func alone(ctx context.Context, settings *config.Settings, sessionsGoOn bool, work func(*daemon.Daemon) error) error {
	rt, err := runtime.Open(config.Runtime(settings))
	if err != nil {
		return err
	}
	defer rt.Close()
	log := newLogger(settings, settings.LogLevel)
	if err := settings.ReadKeysFile(); err != nil && sessionsGoOn {
		log.Warn("the sessions of keys reach no network until the daemon starts", "error", err)
	}
	d, err := daemon.New(ctx, settings, daemon.Host{Runtime: rt, Network: netns.New(config.Network(settings), log), Log: log})
	if err != nil {
		return err
	}
	defer d.Close()
	return work(d)
}
