package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const (
	headerTimeout = 10 * time.Second
	// idleTimeout outlasts the pools of common clients, so that they close first.
	idleTimeout = 5 * time.Minute
	// maxHeaderBytes has room for the longest path with every byte escaped.
	maxHeaderBytes = 64 << 10

	socketMode         = 0o660
	maxSocketPathBytes = 107
)

// NewHTTPServer gives a server that a slow or silent peer cannot tie up.
func NewHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	srv := newHTTPServer(handler, log)
	ingress.CapConns(srv)
	return srv
}

func newHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		// This ends with the request's body. WriteTimeout would also count the
		// time that a command runs, so each reply sets its own deadline.
		ReadTimeout:    ingress.TransferTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// Listen listens on host:port or on unix:PATH. A socket is open to its owner
// and group, and takes the place of one that nothing listens on.
func Listen(address string) (net.Listener, error) {
	path, unix := strings.CutPrefix(address, "unix:")
	if !unix {
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%w: stop what listens there, or change SANDBOX_LISTEN", err)
		}
		return listener, err
	}
	listener, err := listenUnix(path)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", address, err)
	}
	return listener, nil
}

func listenUnix(path string) (net.Listener, error) {
	// An empty or @ name is an abstract socket, which has no mode to guard it.
	if path == "" || path[0] == '@' || len(path) > maxSocketPathBytes {
		return nil, fmt.Errorf("give the path of a file, in at most %d bytes", maxSocketPathBytes)
	}
	if err := removeStaleSocket(path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode that the socket had before bind, less the
	// umask. So it is never open to others, and Chmod only undoes the umask.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), socketMode) })
		return errors.Join(err, chmodErr)
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, socketMode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something other than a socket is there: move it, or choose another path")
	}
	dialer := net.Dialer{Timeout: time.Second}
	conn, err := dialer.Dial("unix", path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	case err != nil:
		return fmt.Errorf("check whether the socket is in use: %w", err)
	}
	_ = conn.Close()
	return errors.New("another process listens there: stop it, or choose another path")
}
