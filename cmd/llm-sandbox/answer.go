//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api/server"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// closeTimeout is what is left at a stop once the calls have ended: for a request that is still
// on its way, for terminals and forwarded WebSockets, and then for admin calls.
const closeTimeout = 2 * time.Second

// suspendTimeout is how long systemd is asked to wait while the sessions hibernate.
const suspendTimeout = 10 * time.Minute

// answer serves until ctx ends, and then lets the calls in flight finish.
func (s *service) answer(ctx context.Context, d *daemon.Daemon) error {
	public := server.NewHTTPServer(server.New(d, s.log), s.log)
	awaitClosed := trackConns(public)
	admin := server.NewAdminServer(server.NewAdmin(d, s.log), s.log)
	metrics := server.NewMetricsServer(d.Metrics(), s.log)
	var acceptingPublic, acceptingAdmin sync.WaitGroup
	defer acceptingPublic.Wait()
	defer acceptingAdmin.Wait()
	defer public.Close()
	defer admin.Close()
	defer metrics.Close()

	failed := make(chan error, len(s.listeners.public)+2)
	acceptingAdmin.Go(func() { failed <- admin.Serve(s.listeners.admin) })
	if l := s.listeners.metrics; l != nil {
		acceptingAdmin.Go(func() { failed <- metrics.Serve(l) })
	}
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

	// Under systemd, new calls now wait in the socket for the next daemon.
	closeAll(s.listeners.public...)
	public.SetKeepAlivesEnabled(false)
	acceptingPublic.Wait()
	s.log.Info("stopping: calls in flight may finish, and sessions go on")
	limit := time.Duration(d.Settings().StopSeconds) * time.Second
	notify("STOPPING=1")
	notifyBusy("Waiting for calls in flight", limit)
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	d.AwaitIdle(finish)
	awaitClosed(finish)
	defer shutDown(admin)
	err := public.Shutdown(finish) // This also waits for creates, and for the calls that were forwarded.
	if d.Settings().HibernateAtStop {
		return s.suspend(context.WithoutCancel(ctx), d, public)
	} else if err != nil {
		return fmt.Errorf("calls were cut, %v after the stop began: %w", limit, err)
	}
	return nil
}

// suspend stores every session. Each checkpoint has a bound of its own, and this as a whole is left to the
// service manager, whose SIGKILL costs only the sessions that are not yet stored.
func (s *service) suspend(ctx context.Context, d *daemon.Daemon, public *http.Server) error {
	s.log.Info("hibernating the sessions for the next daemon")
	notifyBusy("Hibernating the sessions", suspendTimeout)
	_ = d.Suspend(ctx) // This round tells the callers whose calls it ends why.
	shutDown(public)
	// The second takes what has failed, and the creates that were under way.
	if err := d.Suspend(ctx); err != nil {
		return fmt.Errorf("hibernate at the stop: %w", err)
	}
	return nil
}

// shutDown cuts what has not ended within closeTimeout. Its caller can tell.
func shutDown(srv *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if srv.Shutdown(ctx) != nil {
		_ = srv.Close()
	}
}

// trackConns gives a short wait for what Shutdown does not wait for: a request that has been accepted
// and not yet read, and a handler that has taken over its connection. It is for after the last accept.
func trackConns(srv *http.Server) (awaitClosed func(context.Context)) {
	open := semaphore.NewWeighted(math.MaxInt64) // Each connection and each handler holds a share.
	routes, connState := srv.Handler, srv.ConnState
	srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if open.TryAcquire(1) {
			defer open.Release(1)
		}
		routes.ServeHTTP(w, r)
	})
	srv.ConnState = func(conn net.Conn, state http.ConnState) {
		connState(conn, state)
		switch state {
		case http.StateNew:
			open.TryAcquire(1) // It succeeds, since nobody waits yet.
		case http.StateClosed, http.StateHijacked:
			open.Release(1)
		}
	}
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		_ = open.Acquire(ctx, math.MaxInt64)
	}
}
