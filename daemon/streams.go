package daemon

import (
	"cmp"
	"context"
	"io"
	"net"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// stallTimeout is how long a stream may wait for its guest to begin, and a transfer to move.
const stallTimeout = time.Minute

// stream is call for what may last long. It takes no turn from commands, and has
// a cap of its own. f stops stall when the guest has answered; from then on
// only the caller, the session's end or the daemon's bound it.
func (d *Daemon) stream(ctx context.Context, id string, f func(ctx context.Context, s *session, guest *link.Client, stall *time.Timer) error) error {
	s, err := d.find(id)
	if err != nil {
		return err
	}
	if !s.streams.TryAcquire(1) {
		return api.Errorf(api.CodeLimitReached, "a session has at most %d streams open: close one", api.MaxStreams)
	}
	defer s.streams.Release(1)
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	leave, err := d.enter(ctx, s)
	if err != nil {
		return err
	}
	defer leave()
	defer context.AfterFunc(d.serving, func() { cancel(api.Errorf(api.CodeDraining, "the daemon is restarting: try again")) })()
	stall := time.AfterFunc(stallTimeout, func() {
		cancel(api.Errorf(api.CodeBackend, "session %s moved no data for %v", id, stallTimeout))
	})
	defer stall.Stop()
	return d.use(ctx, s, func(ctx context.Context, guest *link.Client) error { return f(ctx, s, guest, stall) })
}

// transfer is a stream that ends by itself. So a stop waits for it, and it must keep moving.
func (d *Daemon) transfer(ctx context.Context, id string, f func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error) error {
	return d.stream(ctx, id, func(ctx context.Context, _ *session, guest *link.Client, stall *time.Timer) error {
		d.inFlight.Add(1)
		defer d.inFlight.Add(-1)
		return f(ctx, guest, func(r io.Reader) io.Reader { return pacedReader{r, stall} })
	})
}

type pacedReader struct {
	io.Reader
	stall *time.Timer
}

func (r pacedReader) Read(p []byte) (int, error) {
	defer r.stall.Reset(stallTimeout)
	return r.Reader.Read(p)
}

// Terminal is a shell on a PTY.
type Terminal = link.Terminal

// OpenTerminal starts a shell, which lasts until use returns.
func (d *Daemon) OpenTerminal(ctx context.Context, id string, size api.TerminalSize, use func(Terminal) error) error {
	return d.stream(ctx, id, func(ctx context.Context, s *session, guest *link.Client, stall *time.Timer) error {
		cmd := link.Command{Shell: d.Settings().Shell, Env: pairs(s.lease.Load().Env), CallEnv: []string{"TERM=xterm-256color"}}
		s.activity.change(0, true)
		d.log.Info("terminal opened", "session", id)
		return guest.OpenTerminal(ctx, cmd, size, func(t Terminal) error {
			stall.Stop()
			return use(t)
		})
	})
}

// Dial connects to a port on a session's loopback, until use returns.
func (d *Daemon) Dial(ctx context.Context, id string, port uint16, use func(net.Conn) error) error {
	return d.stream(ctx, id, func(ctx context.Context, _ *session, guest *link.Client, stall *time.Timer) error {
		return guest.Dial(ctx, port, func(conn net.Conn) error {
			stall.Stop()
			err := use(conn)
			// To use, the end of the session or of its link looks like the server's own close.
			select {
			case <-guest.Closed():
				return cmp.Or(err, io.ErrUnexpectedEOF)
			default:
				return cmp.Or(err, context.Cause(ctx))
			}
		})
	})
}
