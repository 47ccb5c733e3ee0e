//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/pod"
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
	level     slog.LevelVar
	runtime   *runtime.Runtime
	listeners *listeners
	// reloaded has the default image imported, in case an upgrade has replaced it.
	reloaded chan struct{}
}

func serve(ctx context.Context, dev bool) error {
	s := &service{dev: dev, reloaded: make(chan struct{}, 1)}
	hangUps, vitalsAsked := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP) // Early, since a SIGHUP that nobody waits for ends the program.
	signal.Notify(vitalsAsked, syscall.SIGUSR1)
	settings, err := s.load()
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("serve starts sandboxes, which takes root: run it with sudo")
	}
	lock, err := config.LockState(settings.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := pod.Check(settings); err != nil {
		return err
	}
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
	defer s.listeners.close()
	d, err := daemon.New(ctx, settings, daemon.Host{
		Runtime: s.runtime, Network: netns.New(config.Network(settings), s.log), Log: s.log,
		Version: version, Listeners: s.listeners.urls(),
		Load: s.load, Apply: s.apply,
	})
	if err != nil {
		return err
	}
	defer d.Close()

	// This work outlasts ctx, since the watchdog must be fed for as long as calls may finish.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var work sync.WaitGroup
	defer work.Wait()
	defer stop()
	work.Go(func() { supervise(background, d, hangUps) })
	work.Go(func() { atEach(background, vitalsAsked, s.logVitals) })
	work.Go(func() { atEach(background, s.reloaded, func() { s.importImage(background) }) })
	return s.answer(ctx, d)
}

// atEach calls f for each event, until ctx ends.
func atEach[Event any](ctx context.Context, events <-chan Event, f func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-events:
			f()
		}
	}
}

// load reads the settings, at the start and for each reload.
func (s *service) load() (*config.Settings, error) {
	// Callers of the Python service start it beside their .env.
	settings, _, err := config.Load(os.Environ(), slices.Compact(append([]string{".env"}, config.Files()...))...)
	if err == nil {
		err = settings.ReadTokenFile()
	}
	if err == nil && os.Geteuid() == 0 { // Anyone else is told below to use sudo.
		err = errors.Join(settings.ReadKeysFile(), settings.ReadServicesFile())
	}
	if err != nil {
		return nil, err
	}
	if s.log == nil {
		s.level.Set(settings.LogLevel)
		s.log = newLogger(settings, &s.level)
		if s.dev && settings.Token == "" {
			s.madeUpToken = rand.Text()
		}
	}
	for _, warning := range config.Warnings(settings) {
		s.log.Warn(warning)
	}
	if settings.Token == "" {
		settings.SetToken(s.madeUpToken)
	}
	if s.dev {
		settings.PreviewOnLocalhost()
	}
	return settings, settings.CheckListeners()
}

// apply does the part of a reload that lies outside the daemon.
func (s *service) apply(next *config.Settings) error {
	if err := s.listeners.loadCertificate(next); err != nil {
		return err
	}
	s.level.Set(next.LogLevel)
	select {
	case s.reloaded <- struct{}{}:
	default: // An import is due already.
	}
	return nil
}

func (s *service) importImage(ctx context.Context) {
	if err := s.runtime.ImportBundled(ctx, s.log); err != nil && ctx.Err() == nil {
		s.log.Error("import the default image", "error", err)
	}
}

// prepareContainerd sees that containerd answers and has the default image.
func (s *service) prepareContainerd(ctx context.Context, settings *config.Settings) error {
	if s.dev && settings.ContainerdAddress == runtime.PrivateAddress(settings.RunDir) {
		syscall.Umask(runtime.ContainerdUmask)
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
