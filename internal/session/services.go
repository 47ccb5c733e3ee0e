package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// maxServiceConns bounds a session's connections to its services. More wait in the guest.
	maxServiceConns = 128
	// serviceConnRate bounds the new ones in a second. Code that poses as the guest could otherwise
	// make the daemon spin, and have it hold a buffer for each stream that it has closed.
	serviceConnRate = 50
	// Each request can take one of the host's ports for a minute. The burst is for installing packages.
	serviceRequestRate, serviceRequestBurst = 100, 2000

	serviceAddress = "127.0.0.1"
)

// ServiceNotFound is the error for a service that the operator has not named, or names no more.
func ServiceNotFound(name string) error {
	return api.Errorf(api.CodeServiceNotFound, "this host has no service %s: ask the operator to add it to the services file", name)
}

// openServices has the guest listen for the services of a new lease, and adds their ports and variables to it.
func (s *Session) openServices(ctx context.Context, l *Lease) error {
	if len(l.Services) == 0 {
		return nil
	}
	var names []string
	for _, service := range l.Services {
		names = append(names, service.Name)
	}
	next := *l
	err := s.callGuest(ctx, func(ctx context.Context, guest *link.Client) (err error) {
		next.ServicePorts, err = guest.OpenServices(ctx, names)
		return err
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	} else if err != nil {
		return err
	}
	next.ServiceEnv = map[string]string{}
	for _, name := range names {
		service := s.host.Settings().Services[name]
		if service == nil {
			return ServiceNotFound(name)
		}
		maps.Copy(next.ServiceEnv, service.Env(next.ServiceOrigin(name)))
	}
	s.update(func() { s.lease = &next })
	return nil
}

// ServiceOrigin gives the scheme, address and port at which the sandbox finds a service.
func (l *Lease) ServiceOrigin(name string) string {
	return fmt.Sprintf("http://%s:%d", serviceAddress, l.ServicePorts[name])
}

// CheckPort refuses a service's port, through which whoever reached it would use the credentials.
func (l *Lease) CheckPort(port uint16) error {
	for name, taken := range l.ServicePorts {
		if taken == port {
			return api.Errorf(api.CodeNotAllowed, "port %d belongs to the service %s, which only code in the session may call: serve on another", port, name)
		}
	}
	return nil
}

// CallerEnv gives the caller's variables. If they name a proxy, the services are exempt from it.
func (l *Lease) CallerEnv() map[string]string {
	isProxy := func(name string) bool {
		return strings.EqualFold(name, "http_proxy") || strings.EqualFold(name, "all_proxy")
	}
	if len(l.Services) == 0 || !slices.ContainsFunc(slices.Collect(maps.Keys(l.Env)), isProxy) {
		return l.Env
	}
	env := maps.Clone(l.Env)
	for name, other := range map[string]string{"no_proxy": "NO_PROXY", "NO_PROXY": "no_proxy"} {
		exempt, ok := l.Env[name]
		if !ok {
			exempt = l.Env[other]
		}
		if env[name] = exempt; exempt != "*" {
			env[name] = strings.TrimPrefix(exempt+","+serviceAddress, ",")
		}
	}
	return env
}

type serviceRequestsKey struct{}

// ServiceRequests gives the limiter of a session's requests to its services, from the context of [Host.ServeService].
func ServiceRequests(ctx context.Context) *rate.Limiter {
	return ctx.Value(serviceRequestsKey{}).(*rate.Limiter)
}

// serveServices keeps one stream waiting for the guest's next connection, on whichever link
// stands. These streams are not calls: no checkpoint waits for them, and they are no use of
// the session, so its code cannot keep it alive. They outlast EndStreams, for the calls that finish.
func (s *Session) serveServices() {
	var streams sync.WaitGroup
	defer streams.Wait()
	ctx := context.WithValue(s.life, serviceRequestsKey{}, rate.NewLimiter(serviceRequestRate, serviceRequestBurst))
	room, pace := semaphore.NewWeighted(maxServiceConns), rate.NewLimiter(serviceConnRate, maxServiceConns)
	for room.Acquire(ctx, 1) == nil && pace.Wait(ctx) == nil {
		guest, err := s.awaitLink(ctx)
		if err != nil {
			return
		}
		waiting, answered := context.WithCancel(ctx)
		streams.Go(func() {
			defer room.Release(1)
			defer answered()
			_ = guest.Accept(ctx, func(name string, conn net.Conn) { // Its failure is that of the link, which is watched.
				if _, granted := s.Lease().ServicePorts[name]; granted {
					answered()
					s.serveService(ctx, guest, name, conn)
				}
			})
		})
		<-waiting.Done()
	}
}

// serveService ends with the link, even where the connection is not being read.
func (s *Session) serveService(ctx context.Context, guest *link.Client, name string, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.host.Go(func() {
		select {
		case <-guest.Closed():
			cancel()
		case <-ctx.Done():
		}
	})
	s.host.ServeService(ctx, s, name, conn)
}
