package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is a network namespace of a [World].
type Namespace struct {
	t    testing.TB
	file *os.File
}

func newNamespace(t testing.TB) *Namespace {
	t.Helper()
	ns := &Namespace{t: t}
	check(t, onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns.file, err = os.Open(threadNamespace)
		}
		return err
	}))
	t.Cleanup(func() { _ = ns.file.Close() })
	return ns
}

// path names the namespace for ip(8).
func (ns *Namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd()) }

// do has f make its sockets and processes in the namespace. Nil stands for the run's own.
func (ns *Namespace) do(f func() error) error {
	if ns == nil {
		return f()
	}
	return onOwnThread(func() error {
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return f()
	})
}

// onOwnThread runs f, which may move its thread to another network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // a thread that cannot go home ends with this goroutine
		home, err := os.Open(threadNamespace)
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		err = f()
		homeErr := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)
		if homeErr == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, homeErr)
	}()
	return <-done
}

// Sh runs a shell script that must succeed, and gives its output.
func (ns *Namespace) Sh(script string) string {
	ns.t.Helper()
	output, err := ns.TrySh(script)
	check(ns.t, err)
	return output
}

// TrySh is Sh for a script that may fail.
func (ns *Namespace) TrySh(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script)
	cmd.Env = []string{systemPath}
	var output []byte
	if err := ns.do(func() (err error) {
		output, err = cmd.CombinedOutput()
		return err
	}); err != nil {
		return "", fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return string(output), nil
}

// dial takes only an IP address: a name would be looked up on another thread.
func (ns *Namespace) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Reach sends a request to a mock over "tcp" or "udp", and waits for the first byte of an answer.
func (ns *Namespace) Reach(ctx context.Context, network, address string) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	conn, err := ns.dial(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // it fails only on a closed socket
	if _, err = conn.Write([]byte("GET / HTTP/1.0\r\n\r\n")); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

func (ns *Namespace) listen(address string) (listener net.Listener) {
	ns.t.Helper()
	check(ns.t, ns.do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	ns.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (ns *Namespace) listenUDP(address string) (conn net.PacketConn) {
	ns.t.Helper()
	check(ns.t, ns.do(func() (err error) {
		conn, err = net.ListenPacket("udp", address)
		return err
	}))
	ns.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
