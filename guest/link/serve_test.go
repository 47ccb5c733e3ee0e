package link

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// withGuest gives test a client of Serve, in simulated time.
func withGuest(t *testing.T, handle Handler, test func(*testing.T, *Client)) {
	// yamux keeps its timers in a sync.Pool, and none may cross between simulated and real time.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		daemon, guest := net.Pipe()
		go func() {
			_ = Serve(guest, func(req Request, s *Stream) error {
				if req.Op == OpHello || req.Op == OpTidy {
					return s.Send(Hello{Version: Version})
				}
				return handle(req, s)
			})
		}()
		c, err := NewClient(t.Context(), daemon, time.Second)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		test(t, c)
	})
}

func packs(_ Request, s *Stream) error {
	return errors.Join(s.Send(struct{}{}), s.SendData(strings.NewReader("archive")))
}

func TestACancelledCallThatIsStuckInItsCallerKeepsTheLink(t *testing.T) {
	withGuest(t, packs, func(t *testing.T, c *Client) {
		ctx, cancel := context.WithCancel(t.Context())
		err := c.Pack(ctx, File{}, func(archive io.Reader) error {
			cancel()
			time.Sleep(time.Hour)
			_, err := io.ReadAll(archive)
			return err
		})
		if next := c.Tidy(t.Context()); !errors.Is(err, context.Canceled) || next != nil {
			t.Errorf("the call gave %v, and the next %v", err, next)
		}
	})
}

func TestASlowCallerGetsTheEndOfAnAnswer(t *testing.T) {
	withGuest(t, packs, func(t *testing.T, c *Client) {
		err := c.Pack(t.Context(), File{}, func(archive io.Reader) error {
			time.Sleep(time.Minute)
			_, err := io.ReadAll(archive)
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestTheGuestSeesAHangUpBehindUnreadData(t *testing.T) {
	var seen time.Time
	withGuest(t, func(_ Request, s *Stream) error {
		<-s.Context().Done()
		seen = time.Now()
		return nil
	}, func(t *testing.T, c *Client) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_ = c.WriteFile(ctx, File{}, strings.NewReader(strings.Repeat("x", 1<<20)))
		if synctest.Wait(); !seen.Equal(time.Now()) {
			t.Errorf("the call ended at %v, and the guest saw that at %v", time.Now(), seen)
		}
	})
}

func TestProgressReachesOnlyADaemonThatAsks(t *testing.T) {
	withGuest(t, func(_ Request, s *Stream) error {
		for range 30 {
			time.Sleep(100 * time.Millisecond)
			if err := s.Progress(); err != nil {
				return err
			}
		}
		return s.Send(struct{}{})
	}, func(t *testing.T, c *Client) {
		reports := 0
		for _, ctx := range []context.Context{WithProgress(t.Context(), func() { reports++ }), t.Context()} {
			if err := c.Unpack(ctx, File{}, strings.NewReader("")); err != nil || reports != 3 {
				t.Errorf("got %v after %d reports, want one for each second", err, reports)
			}
		}
	})
}
