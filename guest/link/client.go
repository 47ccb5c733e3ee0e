package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Client is the daemon's side of the link. An *api.Error from a call is the
// guest's refusal; any other error means that the call did not get through.
type Client struct {
	mux *yamux.Session
	// patience is how long a cancelled call may stay stuck in the link.
	patience time.Duration
	// level is the guest's.
	level int
}

// NewClient greets the guest at the other end of conn, which it takes over. A
// guest that keeps a cancelled call stuck for longer than patience loses the link.
func NewClient(ctx context.Context, conn net.Conn, patience time.Duration) (*Client, error) {
	mux, err := yamux.Client(guard(conn), muxConfig())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	c := &Client{mux: mux, patience: patience}
	var hello Hello
	err = c.ask(ctx, Request{Op: OpHello}, &hello)
	if err == nil && (hello.Version < 1 || hello.Version > Version) {
		err = fmt.Errorf("%w: the guest speaks version %d, and this daemon %d", ErrProtocol, hello.Version, Version)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("greet the guest: %w", err)
	}
	c.level = hello.Level
	return c, nil
}

// Close ends the link and every call on it.
func (c *Client) Close() { _ = c.mux.Close() }

// Closed is closed when the link has ended.
func (c *Client) Closed() <-chan struct{} { return c.mux.CloseChan() }

type progressKey struct{}

// WithProgress has the calls under ctx call moved while the guest gets on with work that moves no
// data, such as unpacking an archive that has all arrived.
func WithProgress(ctx context.Context, moved func()) context.Context {
	return context.WithValue(ctx, progressKey{}, moved)
}

// call sends req and lets talk do the rest, for as long as ctx lasts.
func (c *Client) call(ctx context.Context, req Request, talk func(*Stream) error) error {
	return c.callWith(ctx, req, false, talk)
}

// callWith is call. If dataFollows, the request waits for talk to Gather its data.
func (c *Client) callWith(ctx context.Context, req Request, dataFollows bool, talk func(*Stream) error) error {
	if err := c.checkLevel(req); err != nil {
		return err
	}
	opened := c.watch(ctx)
	stream, err := c.mux.OpenStream()
	opened()
	if err != nil {
		return causeOr(ctx, err)
	}
	s := &Stream{conn: callConn{stream, ctx, c}, gathering: dataFollows}
	s.moved, req.Progress = ctx.Value(progressKey{}).(func())
	defer s.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Raw().Close() })()
	if err = s.Send(req); err == nil {
		err = talk(s)
	}
	if errors.Is(err, ErrProtocol) {
		c.Close()
	}
	return causeOr(ctx, err)
}

// watch closes the link if ctx ends, and done is not called within patience. yamux takes no
// context, and waits up to a minute for a guest that has stopped reading: nothing else frees a call.
func (c *Client) watch(ctx context.Context) (done func()) {
	finished := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(c.patience):
			c.Close()
		}
	})
	return func() { stop(); close(finished) }
}

// callConn watches only the time that a call spends in yamux. One that is stuck in its caller's
// code must not cost the others their link.
type callConn struct {
	net.Conn
	ctx    context.Context
	client *Client
}

func (c callConn) Read(p []byte) (int, error)  { return c.move(c.Conn.Read, p) }
func (c callConn) Write(p []byte) (int, error) { return c.move(c.Conn.Write, p) }

func (c callConn) move(op func([]byte) (int, error), p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	defer c.client.watch(c.ctx)()
	return op(p)
}

func (c callConn) Close() error {
	defer c.client.watch(c.ctx)()
	return c.Conn.Close()
}

// causeOr replaces an error that the end of ctx brought about with its cause.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// ask makes a call whose whole answer is one message.
func (c *Client) ask(ctx context.Context, req Request, answer any) error {
	return c.call(ctx, req, func(s *Stream) error { return s.Receive(answer) })
}

// open makes a call that goes on once the guest has accepted it with an empty message.
func (c *Client) open(ctx context.Context, req Request, talk func(*Stream) error) error {
	return c.call(ctx, req, func(s *Stream) error {
		if err := receiveEmpty(s); err != nil {
			return err
		}
		return talk(s)
	})
}

// Lease has the guest end the sandbox at that time if no daemon is there to.
func (c *Client) Lease(ctx context.Context, expires time.Time) error {
	return c.ask(ctx, Request{Op: OpLease, Expires: expires}, &struct{}{})
}

// Relieve has the guest kill the call that holds the most memory.
func (c *Client) Relieve(ctx context.Context) error {
	return c.ask(ctx, Request{Op: OpRelieve}, &struct{}{})
}

// Tidy has the guest kill background jobs that fill the process table.
func (c *Client) Tidy(ctx context.Context) error {
	return c.ask(ctx, Request{Op: OpTidy}, &struct{}{})
}

// DiskUsed gives the bytes that the session has written.
func (c *Client) DiskUsed(ctx context.Context) (int64, error) {
	var used int64
	err := c.ask(ctx, Request{Op: OpDiskUsed}, &used)
	return max(used, 0), err
}

// WarmUp reports whether the guest has a warm Python, once that is known.
func (c *Client) WarmUp(ctx context.Context, shell string) (warm bool, err error) {
	err = c.ask(ctx, Request{Op: OpWarmUp, Command: Command{Shell: shell}}, &warm)
	return warm, err
}

// Shed has the guest give up the memory of its warm Python, and reports whether it had one.
func (c *Client) Shed(ctx context.Context) (had bool, err error) {
	err = c.ask(ctx, Request{Op: OpShed}, &had)
	return had, err
}

// submit makes a call that takes contents as data.
func (c *Client) submit(ctx context.Context, req Request, answer func(*Stream) error, contents ...io.Reader) error {
	// Content that is still on its way must not hold the request back, which the guest may refuse at once.
	return c.callWith(ctx, req, !slices.ContainsFunc(contents, mayBlock), func(s *Stream) error { return upload(s, answer, contents) })
}

func mayBlock(content io.Reader) bool {
	switch content.(type) {
	case *bytes.Reader, *strings.Reader:
		return false
	}
	return true
}

func receiveEmpty(s *Stream) error { return s.Receive(&struct{}{}) }

// upload sends content and reads the answer at the same time, because the
// guest may refuse before it has taken everything.
func upload(s *Stream, answer func(*Stream) error, contents []io.Reader) error {
	sent := make(chan error, 1)
	go func() {
		err := s.Gather(func() (err error) {
			for _, content := range contents {
				if err == nil {
					err = s.SendData(content)
				}
			}
			return err
		})
		sent <- err
		if err != nil {
			_ = s.conn.Close() // The guest sees the data cut short, and answers.
		}
	}()
	err := answer(s)
	select {
	case sendErr := <-sent:
		// Then the guest has only seen the data cut short, and the source knows why.
		if api.CodeOf(sendErr) != "" || (sendErr != nil && api.CodeOf(err) == api.CodeBackend) {
			return sendErr
		}
	default:
		_ = s.conn.SetWriteDeadline(time.Unix(1, 0))
		<-sent //nolint:errcheck // The answer has come, and says more.
	}
	return err
}

// WriteFile replaces a file with content, or leaves it as it was.
func (c *Client) WriteFile(ctx context.Context, file File, content io.Reader) error {
	return c.submit(ctx, Request{Op: OpWrite, File: file}, receiveEmpty, content)
}

// ReadFile hands use the size of a file, and at most file.Limit bytes of it.
func (c *Client) ReadFile(ctx context.Context, file File, use func(FileInfo, io.Reader) error) error {
	return c.call(ctx, Request{Op: OpRead, File: file}, func(s *Stream) error {
		var info FileInfo
		if err := s.Receive(&info); err != nil {
			return err
		}
		if info.Size < 0 {
			return fmt.Errorf("%w: a negative size", ErrProtocol)
		}
		return use(info, io.LimitReader(s.Data(), file.Limit))
	})
}
