package guest

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// relay joins a stream to a port on loopback, until either side closes.
func relay(port uint16, s *link.Stream) error {
	var conn net.Conn
	var err error
	// A server that was told "localhost" may have taken IPv6 alone.
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if conn, err = net.DialTimeout("tcp", netip.AddrPortFrom(loopback, port).String(), 5*time.Second); err == nil {
			break
		}
	}
	if err != nil {
		return api.Errorf(api.CodePortNotListening, "nothing listens on 127.0.0.1:%d in the session: start the server, or wait for it", port)
	}
	defer conn.Close()
	if err := s.Send(struct{}{}); err != nil {
		return err
	}
	// A server that does not read must not keep the copy below waiting for ever.
	context.AfterFunc(s.Context(), func() { _ = conn.SetWriteDeadline(time.Now().Add(time.Second)) })
	go func() {
		_, _ = io.Copy(conn, s.Raw())
		_ = conn.Close()
	}()
	_, _ = io.Copy(s.Raw(), conn) // No frame can follow raw bytes, so no error can be told.
	return nil
}
