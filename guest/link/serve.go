package link

import (
	"net"

	"github.com/hashicorp/yamux"
)

// Handler serves one call in the guest. Its error goes to the daemon.
type Handler func(Request, *Stream) error

// Serve is the guest's side of the link. It returns when the link ends.
func Serve(conn net.Conn, handle Handler) error {
	mux, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return err
	}
	defer mux.Close()
	for {
		call, err := mux.Accept()
		if err != nil {
			return err
		}
		go serveCall(&Stream{conn: call}, handle)
	}
}

func serveCall(s *Stream, handle Handler) {
	defer s.conn.Close()
	var req Request
	err := s.Receive(&req)
	if err == nil {
		err = handle(req, s)
	}
	if err != nil {
		_ = s.fail(err) // If this fails too, nobody is left to tell.
	}
}
