package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// adminGroup may use the admin API, as root may.
	adminGroup = "llm-sandbox"
	// maxPeerGroups bounds the supplementary groups of a peer. With more, none counts.
	maxPeerGroups = 4096
)

// ListenAdmin listens on a Unix socket that is open to root and the group llm-sandbox.
func ListenAdmin(path string) (net.Listener, error) {
	listener, err := Listen("unix:" + path)
	if err != nil {
		return nil, err
	}
	if gid, ok := adminGID(); ok {
		if err := os.Lchown(path, -1, int(gid)); err != nil {
			return nil, errors.Join(fmt.Errorf("give the admin socket to the group %s: %w", adminGroup, err), listener.Close())
		}
	}
	return listener, nil
}

// NewAdminServer gives a server that asks the kernel who each peer is. The
// file's mode is not enough, since systemd or an operator may have set it.
func NewAdminServer(handler http.Handler, log *slog.Logger) *http.Server {
	srv := newHTTPServer(handler, log)
	srv.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, peerKey{}, identify(conn))
	}
	return srv
}

type peerKey struct{}

// peer is the process at the other end, as it was when it connected.
type peer struct {
	uid    int64
	groups []uint32
}

var stranger = peer{uid: -1}

func peerOf(r *http.Request) peer {
	if p, ok := r.Context().Value(peerKey{}).(peer); ok {
		return p
	}
	return stranger
}

func (p peer) check() error {
	if p.uid == 0 {
		return nil
	}
	if gid, ok := adminGID(); ok && slices.Contains(p.groups, gid) {
		return nil
	}
	return api.Errorf(api.CodePermissionDenied, "the admin API is for root and the group %s: use sudo, or join the group", adminGroup)
}

func adminGID() (uint32, bool) {
	group, err := user.LookupGroup(adminGroup)
	if err != nil {
		return 0, false
	}
	gid, err := strconv.ParseUint(group.Gid, 10, 32)
	return uint32(gid), err == nil
}

// identify gives stranger if the kernel cannot say who is there.
func identify(conn net.Conn) peer {
	p := stranger
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return p
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				p = peer{uid: int64(cred.Uid), groups: append(supplementaryGroups(fd), cred.Gid)}
			}
		})
	}
	return p
}

// supplementaryGroups asks the socket, since the pid in /proc may be another's by now.
func supplementaryGroups(fd uintptr) []uint32 {
	const gidBytes = 4
	groups := make([]uint32, maxPeerGroups)
	size := uint32(maxPeerGroups * gidBytes)
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
		uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return nil
	}
	return slices.Clone(groups[:size/gidBytes])
}
