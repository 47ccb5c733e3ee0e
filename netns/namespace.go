package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	// pinName is the file in RunDir on which the gateway is mounted, so that it outlives the daemon.
	pinName         = "gateway"
	threadNamespace = "/proc/thread-self/ns/net"
)

// namespace is an open network namespace.
type namespace struct{ file *os.File }

// Pin makes an empty gateway namespace unless there is one. A daemon whose
// mounts the host cannot see needs another process to do this for it.
func Pin(config Config) error {
	gateway, err := ensureNamespace(config.path(pinName))
	if err != nil {
		return err
	}
	return gateway.close()
}

func isPinned(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

func openNamespace(path string) (*namespace, error) {
	if !isPinned(path) {
		return nil, fmt.Errorf("no network namespace at %s: %w", path, fs.ErrNotExist)
	}
	file, err := os.Open(path)
	return &namespace{file}, err
}

func ensureNamespace(path string) (*namespace, error) {
	if isPinned(path) {
		return openNamespace(path)
	}
	ns := new(namespace)
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns.file, err = os.Open(threadNamespace)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := ns.pin(path); err != nil {
		return nil, errors.Join(err, ns.close())
	}
	return ns, nil
}

func (ns *namespace) pin(path string) error {
	if isPinned(path) {
		return nil
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(fmt.Sprintf("/proc/self/fd/%d", ns.file.Fd()), path, "", unix.MS_BIND, ""))
}

func (ns *namespace) close() error { return ns.file.Close() }

// do runs f in the namespace. The sockets and processes that f itself makes are
// in there too; those of other goroutines are not.
func (ns *namespace) do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return f()
	})
}

// onOwnThread runs f, which may change its thread's network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		// A thread that cannot go back stays locked, and ends with this goroutine.
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err == nil {
			err = f()
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
			_ = home.Close()
		}
		done <- err
	}()
	return <-done
}
