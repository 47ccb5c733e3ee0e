// Package harness runs the built llm-sandbox binary on real containerd and gVisor.
//
// A package calls [Main] from TestMain. The run then has network, mount and PID namespaces of its
// own and a shared containerd. [Start] gives a test its own daemon and state folder, checks every reply
// against openapi.yaml, and ends the test with a leak check. Sessions get a network only in a [World].
package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// rootVariable passes the run's folder down, and tells the test binary that it is inside.
const rootVariable = "LLM_SANDBOX_E2E_ROOT"

// root holds every file of the run. It is empty outside the namespaces.
var root = os.Getenv(rootVariable)

// Main runs the tests and returns the exit code. The test binary plays three parts in turn: a
// supervisor that cleans up whatever happens, PID 1 of the namespaces, and the tests themselves.
func Main(m *testing.M) int {
	var code int
	var err error
	switch {
	case root == "" && missing() != nil:
		return m.Run() // Require skips or fails each test that needs the stack
	case root == "":
		code, err = supervise()
	case os.Getpid() == 1:
		code, err = runInit()
	default:
		if code = m.Run(); code == 0 {
			err = checkAllEmpty()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		return 1
	}
	return code
}

// Require skips the test if the real stack cannot run here, or fails it when CI=true.
func Require(t testing.TB) {
	t.Helper()
	err := missing()
	if err == nil && root == "" {
		t.Fatal("TestMain must call harness.Main")
	}
	if err == nil {
		return
	}
	if ci, _ := strconv.ParseBool(os.Getenv("CI")); ci {
		t.Fatal(err)
	}
	t.Skip(err)
}

func missing() error {
	if os.Geteuid() != 0 {
		return errors.New("end-to-end tests need root: run sudo make test")
	}
	for _, name := range []string{"llm-sandbox", "llm-sandbox-guest", "llm-sandbox-runsc", "runtime", "image.tar"} {
		if _, err := os.Stat(Bin(name)); err != nil {
			return fmt.Errorf("%w: run make setup build", err)
		}
	}
	return nil
}

// Bin gives the path of a build product in the checkout's bin folder.
func Bin(name string) string { return filepath.Join(Checkout(), "bin", name) }

// Checkout gives the folder of go.mod, at or above the working folder.
var Checkout = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
})

// supervise runs this binary again in new namespaces. When their PID 1 ends, the kernel ends every
// process and mount in them, which leaves only files and cgroups to remove.
func supervise() (code int, err error) {
	// /var/tmp is short, as socket paths must be, and unlike /tmp is seldom held in memory.
	if root, err = os.MkdirTemp("/var/tmp", "e2e"); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, removeCgroups(), os.RemoveAll(root)) }()

	runtime.LockOSThread() // Pdeathsig fires when the starting thread ends
	cmd := self()
	cmd.Env = append(os.Environ(), rootVariable+"="+root)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("enter new namespaces: %w", err)
	}
	go func() {
		<-signals
		_ = cmd.Process.Kill()
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// runInit prepares the namespaces, then reaps orphans, such as shims, until the tests end.
func runInit() (int, error) {
	if err := errors.Join(isolateMounts(), isolateNetwork()); err != nil {
		return 0, err
	}
	tests := self()
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, fmt.Errorf("wait for the tests: %w", err)
		case pid == tests.Process.Pid && status.Signaled():
			return 0, fmt.Errorf("the tests died: %v", status.Signal())
		case pid == tests.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}

func self() *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: os.Args, Stdout: os.Stdout, Stderr: os.Stderr}
}

// isolateMounts gives the run its own /proc, and a /run that hides the host's systemd and sockets.
func isolateMounts() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	for target, kind := range map[string]string{"/proc": "proc", "/run": "tmpfs"} {
		if err := unix.Mount(kind, target, kind, unix.MS_NOSUID|unix.MS_NODEV, ""); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	return replaceResolvConf()
}

// replaceResolvConf makes the run look like a host with systemd-resolved. Each world has a
// loopback of its own, and so its own server at that address.
func replaceResolvConf() error {
	const path = "/etc/resolv.conf"
	source := filepath.Join(root, "resolv.conf")
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join("/etc", target)
		}
		if strings.HasPrefix(target, "/run/") {
			source = target // the run's empty /run has left the link dangling
		}
	}
	if err := os.MkdirAll(filepath.Dir(source), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(source, []byte("nameserver "+StubResolver+"\n"), 0o644); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+path, unix.Mount(source, path, "", unix.MS_BIND, ""))
}

// isolateNetwork brings loopback up, and makes sure that no packet has another way to go.
func isolateNetwork() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		// Tunnel modules put a device in every namespace, but it is down.
		if link.Name != "lo" && link.Flags&net.FlagUp != 0 {
			return fmt.Errorf("the new network namespace has the link %s", link.Name)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bring lo up", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}
