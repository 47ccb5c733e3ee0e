package link

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

const patience = 2 * time.Second

// served gives a client of Serve. These tests take real time: yamux shares its timers among all
// sessions, and package synctest allows none to cross into or out of simulated time.
func served(t *testing.T, handle Handler) *Client {
	t.Helper()
	daemon, guest := net.Pipe()
	go func() {
		_ = Serve(guest, func(req Request, s *Stream) error {
			if req.Op == OpHello || req.Op == OpTidy {
				return s.Send(Hello{Version: Version})
			}
			return handle(req, s)
		})
	}()
	c, err := NewClient(t.Context(), daemon, patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func packs(_ Request, s *Stream) error {
	return errors.Join(s.Send(struct{}{}), s.SendData(strings.NewReader("archive")))
}

func TestACancelledCallThatIsStuckInItsCallerKeepsTheLink(t *testing.T) {
	t.Parallel()
	c := served(t, packs)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := c.Pack(ctx, File{}, func(archive io.Reader) error {
		cancel()
		time.Sleep(patience + time.Second)
		_, err := io.ReadAll(archive)
		return err
	})
	if next := c.Tidy(t.Context()); !errors.Is(err, context.Canceled) || next != nil {
		t.Errorf("the call gave %v, and the next %v", err, next)
	}
}

func TestASlowCallerGetsTheEndOfAnAnswer(t *testing.T) {
	t.Parallel()
	err := served(t, packs).Pack(t.Context(), File{}, func(archive io.Reader) error {
		time.Sleep(muxConfig().StreamCloseTimeout + time.Second)
		_, err := io.ReadAll(archive)
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestTheGuestSeesAHangUpBehindUnreadData(t *testing.T) {
	t.Parallel()
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	seen := make(chan struct{})
	c := served(t, func(_ Request, s *Stream) error {
		_, err := s.Data().Read(make([]byte, 1))
		hangUp()
		<-s.Context().Done()
		close(seen)
		return err
	})
	_ = c.WriteFile(ctx, File{}, strings.NewReader(strings.Repeat("x", 1<<20)))
	select {
	case <-seen:
	case <-time.After(hang):
		t.Error("the guest's call goes on")
	}
	if err := c.Tidy(t.Context()); err != nil {
		t.Errorf("the link has ended: %v", err)
	}
}

func TestProgressReachesOnlyADaemonThatAsks(t *testing.T) {
	t.Parallel()
	c := served(t, func(_ Request, s *Stream) error {
		time.Sleep(time.Second)
		return errors.Join(s.Progress(), s.Send(struct{}{}))
	})
	reports := 0
	for _, ctx := range []context.Context{WithProgress(t.Context(), func() { reports++ }), t.Context()} {
		if err := c.Unpack(ctx, File{}, strings.NewReader("")); err != nil || reports != 1 {
			t.Errorf("got %v after %d reports, want 1", err, reports)
		}
	}
}
