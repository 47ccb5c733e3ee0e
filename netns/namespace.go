package netns

import (
	"errors"
	"fmt"
	"os"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

// pinName is the file in RunDir on which the gateway is mounted, so that it outlives the daemon.
const pinName = "gateway"

// namespace is an open network namespace.
type namespace struct{ ns.NetNS }

// do runs f in the namespace. The sockets and processes that f itself makes are
// in there too; those of other goroutines are not.
func (n namespace) do(f func() error) error { return n.Do(func(ns.NetNS) error { return f() }) }

// Pin makes an empty gateway namespace unless there is one. A daemon whose
// mounts the host cannot see needs another process to do this for it.
func Pin(config Config) error {
	gateway, err := ensureNamespace(config.path(pinName))
	if err != nil {
		return err
	}
	return gateway.Close()
}

func isPinned(path string) bool { return ns.IsNSorErr(path) == nil }

func ensureNamespace(path string) (opened namespace, err error) {
	if isPinned(path) {
		opened.NetNS, err = ns.GetNS(path)
	} else if opened.NetNS, err = ns.TempNetNS(); err == nil {
		if err = opened.pin(path); err != nil {
			err = errors.Join(err, opened.Close())
		}
	}
	return opened, err
}

func (n namespace) pin(path string) error {
	if isPinned(path) {
		return nil
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(fmt.Sprintf("/proc/self/fd/%d", n.Fd()), path, "", unix.MS_BIND, ""))
}
