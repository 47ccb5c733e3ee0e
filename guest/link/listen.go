package link

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Listener waits for one guest.
type Listener struct {
	l net.Listener
}

// Listen makes the socket in dir, the host's side of SocketDir.
func Listen(dir string) (*Listener, error) {
	path := filepath.Join(dir, SocketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	return &Listener{l}, nil
}

// Accept waits until a guest has dialled and said hello. It removes the socket
// at the first connection, so nothing else can dial while a link stands.
func (l *Listener) Accept(ctx context.Context, patience time.Duration) (*Client, error) {
	defer context.AfterFunc(ctx, l.Close)()
	conn, err := l.l.Accept()
	l.Close()
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	return NewClient(ctx, conn, patience)
}

// Close removes the socket.
func (l *Listener) Close() { _ = l.l.Close() }
