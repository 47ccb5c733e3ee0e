package daemon

import (
	"context"
	"net"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

func (d *Daemon) setUpServices() {
	d.shared.ServeService = func(_ context.Context, _ *session.Session, _ string, conn net.Conn) { _ = conn.Close() }
}

// checkServices refuses services that an owner may not have.
func (d *Daemon) checkServices(owner string, services []api.Service) error {
	for _, service := range services {
		if err := d.checkServiceRight(owner, service.Name); err != nil {
			return err
		}
	}
	return nil
}
