package daemon

import (
	"context"
	"net"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const (
	previewIDDigits = 16
	// previewRandomDigits are the 128 random bits of a preview's name.
	previewRandomDigits = 32
)

// Preview lets whoever knows its name use a port of a session.
type Preview = session.Preview

// CreatePreview makes a new preview, whatever others the port has.
func (d *Daemon) CreatePreview(ctx context.Context, id string, port uint16, wake bool) (Preview, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return Preview{}, err
	}
	p := Preview{ID: d.newID(previewIDDigits), Name: d.newID(len(d.Settings().NodeID) + previewRandomDigits), Port: port, Wake: wake}
	if err := s.AddPreview(ctx, p); err != nil {
		return Preview{}, session.BackendError(ctx, err)
	}
	s.Log().InfoContext(ctx, "preview made", "preview", p.ID, "port", port, "wake", wake)
	return p, nil
}

// Previews lists the previews of a session, oldest first.
func (d *Daemon) Previews(ctx context.Context, id string) ([]Preview, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return slices.Clone(s.Lease().Previews), nil
}

// DeletePreview ends a preview and its visits. That it is gone already is no error.
func (d *Daemon) DeletePreview(ctx context.Context, id, previewID string) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	if err := s.RemovePreview(ctx, previewID); err != nil {
		return session.BackendError(ctx, err)
	}
	s.Log().InfoContext(ctx, "preview deleted", "preview", previewID)
	return nil
}

// FindPreview gives the preview of that name, and the id of its session.
func (d *Daemon) FindPreview(name string) (id string, _ Preview, _ error) {
	for _, s := range d.sessions.live() {
		if p, ok := s.Lease().PreviewNamed(name); ok {
			return s.ID, p, nil
		}
	}
	return "", Preview{}, session.ErrNoPreview
}

// Visit connects to the port of a preview, until use returns. The end of use's context cuts the visit.
func (d *Daemon) Visit(ctx context.Context, id string, p Preview, use func(context.Context, net.Conn) error) error {
	s, err := d.find(tenant.AsOperator(ctx), id) // The preview is the visitor's credential, and s.Visit checks it.
	if err != nil {
		return err
	}
	ctx, done, ok := d.asOwner(ctx, s)
	if !ok {
		return session.ErrNoPreview
	}
	defer done()
	return session.BackendError(ctx, s.Visit(ctx, p, use))
}
