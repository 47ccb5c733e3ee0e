package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/server"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// containerdWait is how long a start waits for containerd, which may be starting too.
const containerdWait = 20 * time.Second

// service is the wiring of a running daemon.
type service struct {
	dev         bool
	madeUpToken string

	log       *slog.Logger
	level     *slog.LevelVar
	runtime   *runtime.Runtime
	listeners *listeners
	importing sync.Mutex
}

func serve(ctx context.Context, dev bool) error {
	s := &service{dev: dev}
	hangUps := catchHangUps()
	settings, err := s.load()
	if err != nil {
		return err
	}
	reportVitals(ctx, s.log)
	if os.Geteuid() != 0 {
		return errors.New("serve starts sandboxes, which takes root: run it with sudo")
	}
	lock, err := config.LockState(settings.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if s.runtime, err = runtime.Open(config.Runtime(settings)); err != nil {
		return err
	}
	defer s.runtime.Close()
	if err := s.prepareContainerd(ctx, settings); err != nil {
		return err
	}
	if s.listeners, err = listen(settings); err != nil {
		return err
	}
	d, err := daemon.New(ctx, settings, daemon.Host{
		Runtime: s.runtime, Network: netns.New(config.Network(settings), s.log), Log: s.log,
		Version: version, Listeners: s.listeners.urls(),
		Load: s.load, Apply: func(next *config.Settings) error { return s.apply(ctx, next) },
	})
	if err != nil {
		return errors.Join(err, s.listeners.close())
	}
	defer d.Close()

	// The watchdog is fed for as long as calls may finish.
	supervised, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go supervise(supervised, d, hangUps)
	return s.answer(ctx, d)
}

// load reads the settings, at the start and for each reload.
func (s *service) load() (*config.Settings, error) {
	// Callers of the Python service start it beside their .env.
	settings, warnings, err := config.Load(os.Environ(), slices.Compact(append([]string{".env"}, config.Files()...))...)
	if err == nil {
		err = settings.ReadTokenFile()
	}
	if err != nil {
		return nil, err
	}
	if s.log == nil {
		s.log, s.level = newLogger(settings)
		if s.dev && settings.Token == "" {
			s.madeUpToken = rand.Text()
		}
	}
	for _, warning := range append(warnings, config.TokenWarnings(settings.Token, settings.PreviousToken)...) {
		s.log.Warn(warning)
	}
	if settings.Token == "" {
		settings.SetToken(s.madeUpToken)
	}
	return settings, settings.CheckListeners()
}

// apply does the part of a reload that lies outside the daemon.
func (s *service) apply(ctx context.Context, next *config.Settings) error {
	if err := s.listeners.loadCertificate(next); err != nil {
		return err
	}
	s.level.Set(next.LogLevel)
	go func() {
		s.importing.Lock()
		defer s.importing.Unlock()
		if err := s.runtime.ImportBundled(ctx, s.log); err != nil && ctx.Err() == nil {
			s.log.Error("import the default image", "error", err)
		}
	}()
	return nil
}

// prepareContainerd sees that containerd answers and has the default image.
func (s *service) prepareContainerd(ctx context.Context, settings *config.Settings) error {
	if s.dev && settings.ContainerdAddress == runtime.PrivateAddress(settings.RunDir) {
		if err := runtime.EnsureContainerd(ctx, config.Runtime(settings)); err != nil {
			return err
		}
	}
	wait, cancel := context.WithTimeout(ctx, containerdWait)
	defer cancel()
	for err := s.runtime.Ready(wait); err != nil; err = s.runtime.Ready(wait) {
		select {
		case <-wait.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
	notifyBusy("Importing the default image", runtime.ImageTimeout)
	return s.runtime.ImportBundled(ctx, s.log)
}

// answer serves until ctx ends, and then lets the calls in flight finish.
func (s *service) answer(ctx context.Context, d *daemon.Daemon) error {
	public := server.NewHTTPServer(server.New(d, s.log), s.log)
	defer public.Close()
	admin := server.NewAdminServer(server.NewAdmin(d, s.log), s.log)
	defer admin.Close()

	failed := make(chan error, len(s.listeners.public)+1)
	go func() { failed <- admin.Serve(s.listeners.admin) }()
	for _, l := range s.listeners.public {
		s.log.Info("listening", "address", addressOf(l), "version", version)
	}
	if s.dev {
		s.printCurl()
	}
	for _, l := range s.listeners.public {
		go func() { failed <- public.Serve(s.listeners.secured(l)) }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	s.log.Info("stopping: calls in flight may finish, and sessions go on")
	limit := time.Duration(d.Settings().MaxExecSeconds)*time.Second + time.Minute
	notify("STOPPING=1")
	notifyBusy("Waiting for calls in flight", limit)
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	// Under systemd a closed listener only queues, so callers are served until the last moment.
	d.AwaitIdle(finish)
	return public.Shutdown(finish)
}

// printCurl never prints a token that the operator chose.
func (s *service) printCurl() {
	target := s.listeners.urls()[0]
	if path, ok := strings.CutPrefix(target, "unix:"); ok {
		target = "--unix-socket '" + strings.ReplaceAll(path, "'", `'\''`) + "' http://localhost"
	}
	step, token := "Make a session", s.madeUpToken
	if token == "" {
		step, token = "Export LLM_SANDBOX_TOKEN as it is set here, and make a session", "$LLM_SANDBOX_TOKEN"
	}
	fmt.Printf("\nllm-sandbox is ready. %s:\n\ncurl -X POST -H \"Authorization: Bearer %s\" %s/sessions\n\n", step, token, target)
}
