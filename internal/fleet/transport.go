package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const (
	dialTimeout = 2 * time.Second
	// lostAfter ends the calls to a host that acknowledges nothing. It outlasts the minute for which an
	// upload may wait for its slot, unread.
	lostAfter = 75 * time.Second
	// replyMargin is for all that a call waits for beyond its command: its turn, a wake, a boot.
	replyMargin = 15 * time.Minute
	// idleTimeout is below the daemon's, so that no call is sent on a connection that the peer is just closing.
	idleTimeout    = 90 * time.Second
	maxIdleConns   = 64
	maxHeaderBytes = 128 << 10
)

// newTransport speaks HTTP/1.1 alone, as the daemon does. It uses no proxy, and follows no redirect.
func newTransport(s *config.Settings, roots *x509.CertPool) *http.Transport {
	dialer := &net.Dialer{Timeout: dialTimeout, Control: giveUpWhenLost}
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return pacedConn{conn, ingress.TransferTimeout}, nil
		},
		Proxy:                  refuseRepeat,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    probeTimeout,
		ExpectContinueTimeout:  time.Second,
		ResponseHeaderTimeout:  time.Duration(s.MaxExecSeconds)*time.Second + replyMargin,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConnsPerHost:    maxIdleConns,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
	}
}

// giveUpWhenLost covers what keep-alives do not: a host that goes while bytes are on their way to it.
func giveUpWhenLost(_, _ string, conn syscall.RawConn) (err error) {
	return errors.Join(conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(lostAfter.Milliseconds()))
	}), err)
}

// sentKey leads from the context of a forwarded request to whether any of it may have been sent.
type sentKey struct{}

// refuseRepeat is in the one hook that net/http calls before each try. By itself it would send a GET, or
// what has an Idempotency-Key, again if its connection broke.
func refuseRepeat(r *http.Request) (noProxy *url.URL, err error) {
	if sent, ok := r.Context().Value(sentKey{}).(*atomic.Bool); ok && sent.Load() {
		err = errors.New("the connection broke")
	}
	return nil, err
}

// pacedConn gives up on a side that stops reading. It hides CloseWrite, so that an upgraded connection
// ends as soon as either side does.
type pacedConn struct {
	net.Conn
	timeout time.Duration
}

func (c pacedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.timeout)) // If it is closed, Write says so.
	return c.Conn.Write(p)
}
