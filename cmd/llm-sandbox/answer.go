package main

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api/server"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// closeTimeout is what terminals, forwarded WebSockets and admin calls get to end, once all else has.
const closeTimeout = 2 * time.Second

// answer serves until ctx ends, and then lets the calls in flight finish.
func (s *service) answer(ctx context.Context, d *daemon.Daemon) error {
	// Shutdown does not wait for a handler that has taken over its connection, so each holds a share of this.
	handlers, routes := semaphore.NewWeighted(math.MaxInt64), server.New(d, s.log)
	public := server.NewHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handlers.TryAcquire(1) {
			defer handlers.Release(1)
		}
		routes.ServeHTTP(w, r)
	}), s.log)
	admin := server.NewAdminServer(server.NewAdmin(d, s.log), s.log)
	var acceptingPublic, acceptingAdmin sync.WaitGroup
	defer acceptingPublic.Wait()
	defer acceptingAdmin.Wait()
	defer public.Close()
	defer admin.Close()

	failed := make(chan error, len(s.listeners.public)+1)
	acceptingAdmin.Go(func() { failed <- admin.Serve(s.listeners.admin) })
	for _, l := range s.listeners.public {
		s.log.Info("listening", "address", addressOf(l), "version", version)
	}
	if s.dev {
		s.printCurl()
	}
	for _, l := range s.listeners.public {
		acceptingPublic.Go(func() { failed <- public.Serve(s.listeners.secured(l)) })
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// Under systemd, new calls now wait in the socket for the next daemon. Shutdown would
	// do these two as well, but would drop a request that it has accepted and not yet read.
	closeAll(s.listeners.public...)
	public.SetKeepAlivesEnabled(false)
	acceptingPublic.Wait()
	s.log.Info("stopping: calls in flight may finish, and sessions go on")
	limit := time.Duration(d.Settings().MaxExecSeconds)*time.Second + time.Minute
	notify("STOPPING=1")
	notifyBusy("Waiting for calls in flight", limit)
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	d.AwaitIdle(finish)
	if err := public.Shutdown(finish); err != nil {
		return fmt.Errorf("calls were cut, %v after the stop began: %w", limit, err)
	}
	// What misses this is cut, and its caller can tell.
	last, cancel := context.WithTimeout(finish, closeTimeout)
	defer cancel()
	_ = handlers.Acquire(last, math.MaxInt64)
	_ = admin.Shutdown(last)
	return nil
}
