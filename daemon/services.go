package daemon

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/services"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// checkServices refuses services that an owner may not have, or that cannot be had together.
func (d *Daemon) checkServices(owner string, wanted []api.Service) error {
	type setBy struct{ service, value string }
	variables := map[string]setBy{}
	for i, want := range wanted {
		at := strconv.Itoa(i)
		if slices.ContainsFunc(wanted[:i], func(earlier api.Service) bool { return earlier.Name == want.Name }) {
			return invalid("value_error", "List should name each service once", "services", at)
		}
		if err := services.CheckHeaders(want.Headers); err != nil {
			return invalid("value_error", err.Error(), "services", at, "headers")
		}
		service, err := d.findService(owner, want.Name)
		if err != nil {
			return err
		}
		for name, value := range service.Env(want.Name) {
			if other, taken := variables[name]; taken && other.value != value {
				return invalid("value_error", fmt.Sprintf("The services %s and %s both set %s: ask for one of them", other.service, want.Name, name), "services", at)
			}
			variables[name] = setBy{want.Name, value}
		}
	}
	return nil
}

// findService checks the right first, so that an owner without it does not learn what exists.
func (d *Daemon) findService(owner, name string) (*config.Service, error) {
	if err := d.checkServiceRight(owner, name); err != nil {
		return nil, err
	}
	if service := d.Settings().Services[name]; service != nil {
		return service, nil
	}
	return nil, session.ServiceNotFound(name)
}

// admitRequest gives a service as it is now, and a context that ends when the owner's key is removed.
func (d *Daemon) admitRequest(owner, name string) (*config.Service, context.Context, error) {
	life := context.Background()
	if owner != "" {
		if _, life = d.Settings().Keys.Find(owner); life == nil {
			return nil, nil, tenant.ErrRevoked
		}
	}
	service, err := d.findService(owner, name)
	return service, life, err
}

// setUpServices has the sessions' connections to their services go to one proxy.
func (d *Daemon) setUpServices() {
	proxy := &services.Proxy{Observe: d.observeService}
	conns := newServiceConns()
	d.shared.ServeService = func(ctx context.Context, s *session.Session, name string, conn net.Conn) {
		l := s.Lease()
		route := services.Route{
			Name: name, Owner: l.Owner, Origin: l.ServiceOrigin(name), Requests: session.ServiceRequests(ctx), Log: s.Log(),
			Headers: l.Services[slices.IndexFunc(l.Services, func(service api.Service) bool { return service.Name == name })].Headers,
			Admit:   func() (*config.Service, context.Context, error) { return d.admitRequest(l.Owner, name) },
		}
		if d.host.Load == nil || !conns.take(s.ID) {
			proxy.TurnAway(conn, route)
			return
		}
		defer conns.release(s.ID)
		proxy.Serve(ctx, conn, route)
	}
}

const (
	// maxHostServiceConns bounds the connections of all sessions to their services.
	maxHostServiceConns = 2048
	// Each session may have assuredServiceConns beyond that, so that no others can shut it out.
	assuredServiceConns = 4
)

// serviceConns counts the connections to services, by session. It does not go by
// [tenant.Places.Assured], whose eighth of the limit is more than a session may have.
type serviceConns struct {
	mu     sync.Mutex
	places tenant.Places
}

func newServiceConns() *serviceConns {
	return &serviceConns{places: tenant.Places{Limit: maxHostServiceConns}}
}

func (c *serviceConns) take(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.places.Free() <= 0 && c.places.Held(id) >= assuredServiceConns {
		return false
	}
	c.places.Take(id)
	return true
}

func (c *serviceConns) release(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.places.Return(id)
}
