package python

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/client"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

// maxRequest is above the kernel's bound on a program's arguments and environment.
const maxRequest = 8 << 20

// listen puts the client in place, and serves it from then on.
func (r *Runner) listen() error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: client.Socket})
	if err != nil {
		return err
	}
	go func() {
		for {
			if conn, err := listener.AcceptUnix(); err == nil {
				go r.serveClient(conn)
			} else {
				time.Sleep(10 * time.Millisecond) // Descriptors have run out.
			}
		}
	}()
	return installClient()
}

// serveClient runs a client's script and reports its end, or hangs up for the client to start a plain Python.
func (r *Runner) serveClient(conn *net.UnixConn) {
	defer conn.Close()
	script, answer := r.startFor(conn)
	if script == nil {
		return
	}
	_ = binary.Write(conn, binary.NativeEndian, answer) // A client that has gone is seen next.
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = conn.Read([]byte{0})
	}()
	select {
	case <-script.Exited():
		_ = binary.Write(conn, binary.NativeEndian, script.Status())
	case <-gone: // By SIGKILL, which it cannot pass on.
		_ = syscall.Kill(script.PID(), syscall.SIGKILL)
	}
}

func (r *Runner) startFor(conn *net.UnixConn) (*process.Child, client.Answer) {
	o, ok := readOrder(conn)
	defer closeAll(o.fds)
	if !ok || !o.parseCommand() || slices.ContainsFunc(o.fds[:3], isTerminal) {
		return nil, client.Answer{}
	}
	// A program may have changed its user, as su does. Then its call's servers are not for it.
	owner, caller := r.table.Owner(o.client), inspect(o.client)
	if owner == nil || peerOf(conn).Uid != owner.User.UID || !caller.replaceable() {
		return nil, client.Answer{}
	}
	o.group, o.inherited = caller.group, caller.inherited
	script := r.runWarm(owner, o, func() needs { return r.needsOf(o.source()) })
	if script == nil {
		return nil, client.Answer{}
	}
	return script, client.Answer{PID: int32(script.PID()), GroupSender: int32(caller.groupSender())}
}

// readOrder takes in a client.Request. The order's descriptors are open even if it is not ok.
func readOrder(conn *net.UnixConn) (o order, ok bool) {
	_ = conn.SetReadDeadline(time.Now().Add(forkTimeout))
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // It fails only on a closed socket.
	var request client.Request
	head, control := make([]byte, binary.Size(request)), make([]byte, syscall.CmsgSpace(4*4))
	n, controlSize, _, _, _ := conn.ReadMsgUnix(head, control)
	if messages, _ := syscall.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		o.fds, _ = syscall.ParseUnixRights(&messages[0])
	}
	if _, err := binary.Decode(head[:max(n, 0)], binary.NativeEndian, &request); err != nil || len(o.fds) != 4 || request.Size > maxRequest {
		return o, false
	}
	text := make([]byte, request.Size)
	_, err := io.ReadFull(conn, text)
	fields := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	if err != nil || request.Args == 0 || len(fields) <= int(request.Args) {
		return o, false
	}
	o.executable, o.command, o.env = fields[0], fields[1:1+request.Args], fields[1+request.Args:]
	o.client, o.umask = int(peerOf(conn).Pid), int(request.Umask)
	return o, o.client > 0
}

// source gives the script of a client's order, and the folder of the modules beside it.
func (o order) source() (text, dir string) {
	dir = fmt.Sprint("/proc/self/fd/", o.fds[3])
	switch o.mode {
	case "-":
		return peek(o.fds[0]), dir
	case "-c":
		return o.command[o.first], dir
	case "-m":
		return "import " + strings.Join(o.command[o.first:], " "), dir
	}
	file := o.command[o.first]
	if !path.IsAbs(file) {
		file = dir + "/" + file
	}
	return sourceOf(file), path.Dir(file)
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// peerOf gives the pid 0 if it cannot tell.
func peerOf(conn *net.UnixConn) (peer unix.Ucred) {
	process.Control(conn, func(fd int) {
		if found, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			peer = *found
		}
	})
	return peer
}
