package daemon

import (
	"cmp"
	"context"
	"io"
	"net"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// Terminal is a shell on a PTY.
type Terminal = link.Terminal

// OpenTerminal starts a shell, which lasts until use returns.
func (d *Daemon) OpenTerminal(ctx context.Context, id string, size api.TerminalSize, use func(Terminal) error) error {
	cmd := link.Command{SessionShell: true}
	s, err := d.prepare(ctx, id, &cmd, api.CallOptions{User: actorOf(ctx).user, Env: map[string]string{"TERM": "xterm-256color"}})
	if err != nil {
		return err
	}
	return s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) error {
		if err := d.record(ctx, "terminal opened", d.auditAttrs(s, "terminal", cmd.User)...); err != nil {
			return err
		}
		s.MarkBackground()
		return guest.OpenTerminal(ctx, cmd, size, func(t Terminal) error {
			begun()
			return use(t)
		})
	})
}

// Dial connects to a port on a session's loopback, until use returns.
func (d *Daemon) Dial(ctx context.Context, id string, port uint16, use func(net.Conn) error) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	if err := s.Lease().CheckPort(port); err != nil {
		return err
	}
	return s.Stream(ctx, func(ctx context.Context, guest *link.Client, begun func()) error {
		return guest.Dial(ctx, port, func(conn net.Conn) error {
			begun()
			err := use(conn)
			// To use, the end of the session or of its link looks like the server's own close.
			if session.IsClosed(guest) {
				return cmp.Or(err, io.ErrUnexpectedEOF)
			}
			return cmp.Or(err, context.Cause(ctx))
		})
	})
}
