package link

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Handler serves one call in the guest. Its error goes to the daemon.
type Handler func(Request, *Stream) error

// Serve is the guest's side of the link. It returns when the link ends.
func Serve(conn net.Conn, handle Handler) error {
	linked, unlink := context.WithCancel(context.Background())
	defer unlink()
	// yamux tells of a close only when all before it has been read, so the frames are watched too.
	var calls sync.Map // of *Stream, by id
	see := func(_ byte, flags uint16, id uint32) error {
		if flags&muxSYN != 0 {
			s := new(Stream)
			s.ctx, s.cancel = context.WithCancel(linked)
			calls.Store(id, s)
		} else if s, ok := calls.Load(id); ok && flags&(muxFIN|muxRST) != 0 {
			s.(*Stream).cancel()
		}
		return nil
	}
	config := muxConfig()
	config.StreamCloseTimeout = 0 // A reset would drop the end of an answer that a slow caller has yet to read.
	mux, err := yamux.Server(&tappedConn{Conn: &batchedConn{Conn: conn}, in: bufio.NewReader(conn), see: see}, config)
	if err != nil {
		return err
	}
	defer mux.Close()
	for {
		call, err := mux.AcceptStream()
		if err != nil {
			return err
		}
		s, _ := calls.Load(call.StreamID()) // see has had its SYN.
		go func() {
			defer calls.Delete(call.StreamID())
			s.(*Stream).serve(call, handle)
		}()
	}
}

func (s *Stream) serve(conn net.Conn, handle Handler) {
	s.conn = conn
	defer conn.Close()
	defer s.cancel()
	var req Request
	err := s.Receive(&req)
	if err == nil {
		s.reporting, s.reported = req.Progress, time.Now()
		err = handle(req, s)
	}
	if err != nil {
		_ = s.fail(err) // If this fails too, nobody is left to tell.
	}
}

// Context ends in the guest when the daemon hangs up, however much of its data is unread.
func (s *Stream) Context() context.Context { return s.ctx }

// Progress is for each step of long work in the guest that moves no data. It
// fails once the daemon has hung up, and else tells it every second that the call moves.
func (s *Stream) Progress() error {
	if s.ctx.Err() != nil || !s.reporting || time.Since(s.reported) < time.Second {
		return s.ctx.Err()
	}
	s.reported = time.Now()
	return s.write(kindProgress, nil)
}

// ProgressAfter tells the daemon once that the call moves, unless stop is called within delay.
func (s *Stream) ProgressAfter(delay time.Duration) (stop func() bool) {
	return time.AfterFunc(delay, func() {
		if s.reporting {
			_ = s.write(kindProgress, nil) // The call's next write fails too.
		}
	}).Stop
}
