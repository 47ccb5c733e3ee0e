package link

import (
	"bytes"
	"context"
	"io"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// countedConn counts the reads that bring data, which on a quiet socket is at most the peer's writes.
type countedConn struct {
	net.Conn
	reads atomic.Int64
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.reads.Add(1)
	}
	return n, err
}

// packetLink gives a link over a socket that keeps each write apart, and the count of those that reach the guest.
func packetLink(t *testing.T, handle Handler) (*Client, *atomic.Int64) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("unixpacket", filepath.Join(t.TempDir(), "s"))
	must(err)
	defer listener.Close()
	near, err := net.Dial("unixpacket", listener.Addr().String())
	must(err)
	far, err := listener.Accept()
	must(err)
	counted := &countedConn{Conn: far}
	go func() {
		_ = Serve(counted, func(req Request, s *Stream) error {
			if req.Op == OpHello {
				return s.Send(Hello{Version: Version})
			}
			return handle(req, s)
		})
	}()
	c, err := NewClient(t.Context(), near, time.Second)
	must(err)
	t.Cleanup(c.Close)
	return c, &counted.reads
}

func TestASmallCallReachesTheGuestInTwoWrites(t *testing.T) {
	c, writes := packetLink(t, func(_ Request, s *Stream) error {
		if _, err := io.Copy(io.Discard, s.Data()); err != nil {
			return err
		}
		return s.Send(struct{}{})
	})
	const calls = 10
	for range calls {
		if err := c.WriteFile(t.Context(), File{Path: "a"}, bytes.NewReader([]byte("content"))); err != nil {
			t.Fatal(err)
		}
	}
	// One has the call, and one its close. The greeting took two as well.
	if got := writes.Load(); got > 2*(calls+1) {
		t.Errorf("%d calls took %d writes", calls, got)
	}
}

// yamux opens no more streams once 256 are unacknowledged.
func TestManySilentCallsHoldNoneUp(t *testing.T) {
	const calls = 300
	var arrived, answered sync.WaitGroup
	arrived.Add(calls)
	c, _ := packetLink(t, func(_ Request, s *Stream) error {
		arrived.Done()
		arrived.Wait()
		return s.Send(struct{}{})
	})
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for range calls {
		answered.Go(func() {
			if err := c.Tidy(ctx); err != nil {
				t.Error(err)
			}
		})
	}
	answered.Wait()
}
