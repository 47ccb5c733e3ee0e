package daemon

import (
	"context"
	"crypto/rand"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// E2B is what a session has besides, if it was made through E2B's protocol.
type E2B = session.E2B

// CreateE2B is Create for a session that its own tokens can reach. It gives e its secret.
func (d *Daemon) CreateE2B(ctx context.Context, req api.CreateRequest, e E2B) (api.Created, error) {
	e.Secret = rand.Text()
	return d.createOnce(ctx, order{CreateRequest: req, e2b: &e})
}

// FindE2B finds such a session for a request that bears no key. Of any other id it says nothing.
func (d *Daemon) FindE2B(id string) (owner string, _ E2B, _ error) {
	if s, err := d.find(tenant.AsOperator(context.Background()), id); err == nil && s.Lease().E2B != nil {
		return s.Lease().Owner, *s.Lease().E2B, nil
	}
	return "", E2B{}, api.Errorf(api.CodeSessionNotFound, "it has been killed, has reached its timeout, or never existed")
}
