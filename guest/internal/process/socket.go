package process

import (
	"cmp"
	"net"
	"os"
	"syscall"
)

// SocketPair gives the guest's end of a new socket, and a child's.
func SocketPair() (*net.UnixConn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, far := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer near.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, nil, cmp.Or(err, far.Close())
	}
	return conn.(*net.UnixConn), far, nil
}

// SendFDs gives a child descriptors, with a message.
func SendFDs(conn *net.UnixConn, message []byte, fds ...int) error {
	_, _, err := conn.WriteMsgUnix(message, syscall.UnixRights(fds...), nil)
	return err
}
