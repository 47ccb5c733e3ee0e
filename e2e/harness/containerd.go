package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/defaults"
)

// Containerd is the containerd that all daemons of a run share. A test that stops it must not
// call t.Parallel. It is started again when that test ends.
type Containerd struct {
	*process
	dir string
	cpu string // to which it is bound, if any
}

var shared = &Containerd{dir: filepath.Join(root, "c")}

// prepare starts the shared containerd, and has one daemon make the copy that linkRuntimes needs.
var prepare = sync.OnceValue(func() error {
	if err := shared.startWithImage(); err != nil {
		return err
	}
	stateDir, err := shared.serveOnce(func(*Daemon) error { return nil })
	firstRuntimes = filepath.Join(stateDir, "runtimes")
	return err
})

// startWithImage is the first start of a containerd, which finds the images unpacked.
func (c *Containerd) startWithImage() error {
	store, err := imageStore()
	if err != nil {
		return fmt.Errorf("unpack the images into the build cache: %w", err)
	}
	if err := errors.Join(os.Mkdir(c.dir, 0o700), copyImageStore(store, c.rootDir())); err != nil {
		return err
	}
	return c.start()
}

// serveOnce starts a daemon, which imports the default image if c lacks it, and stops it after use.
func (c *Containerd) serveOnce(use func(*Daemon) error) (stateDir string, err error) {
	d, err := newDaemon(nil)
	if err != nil {
		return "", err
	}
	d.Set("SANDBOX_CONTAINERD_ADDRESS=" + c.Address())
	if err = d.TryStart(); err == nil {
		err = d.awaitAdmin()
	}
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, tail(d.Log()))
	}
	return d.StateDir, errors.Join(use(d), d.end(syscall.SIGTERM), d.races())
}

func (c *Containerd) rootDir() string { return filepath.Join(c.dir, "containerd") }

// firstRuntimes is where the run's first daemon copied gVisor and the guest.
var firstRuntimes string

// linkRuntimes spares a daemon that same copy, which would be most of the time a short test takes.
func linkRuntimes(stateDir string) error {
	return fs.WalkDir(os.DirFS(firstRuntimes), ".", func(name string, entry fs.DirEntry, err error) error {
		target := filepath.Join(stateDir, "runtimes", name)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o755)
		default:
			return os.Link(filepath.Join(firstRuntimes, name), target)
		}
	})
}

// Address gives the path of the socket.
func (c *Containerd) Address() string { return filepath.Join(c.dir, "run", "containerd.sock") }

// Log gives all that containerd has logged in this run.
func (c *Containerd) Log() string { return readText(c.dir, "stderr") }

// Stop ends containerd with sig and waits for it to go. Sandboxes stay.
func (c *Containerd) Stop(t testing.TB, sig syscall.Signal) {
	t.Helper()
	check(t, c.end(sig))
	t.Cleanup(func() {
		if !c.Running() {
			c.Start(t)
		}
	})
}

// Start brings containerd back after Stop.
func (c *Containerd) Start(t testing.TB) {
	t.Helper()
	check(t, c.start())
}

func (c *Containerd) start() (err error) {
	command := []string{Bin("llm-sandbox"), "containerd"}
	if c.cpu != "" {
		command = append([]string{"taskset", "--cpu-list", c.cpu}, command...)
	}
	if c.process, err = spawn(nil, c.dir, []string{"SANDBOX_STATE_DIR=" + c.dir}, command[0], command[1:]...); err != nil {
		return err
	}
	if err := c.await(func() error { return dial("unix", c.Address()) }); err != nil {
		return fmt.Errorf("%w\n%s", err, tail(c.Log()))
	}
	return nil
}

func dial(network, address string) error {
	conn, err := (&net.Dialer{Timeout: Patience}).Dial(network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// CheckEmpty waits until no daemon of the run has a sandbox.
func (c *Containerd) CheckEmpty(t testing.TB) {
	t.Helper()
	var err error
	poll(Patience, func() bool {
		err = c.checkEmpty()
		return err == nil
	})
	check(t, err)
}

// checkEmpty ends a run. It catches what a test's own check cannot: the snapshot or the mounted
// root of a sandbox whose id no caller learned, such as one of the pool or of a failed create.
func (c *Containerd) checkEmpty() error {
	if !c.Running() {
		return nil
	}
	held, err := inspect(c.Address())
	if err == nil && len(held.owners)+len(held.snapshots) > 0 {
		err = fmt.Errorf("containerd still has containers %v and snapshots %v", held.owners, held.snapshots)
	}
	for mount := range strings.Lines(readText("/proc/self/mountinfo")) {
		if strings.Contains(mount, c.dir+"/") {
			err = errors.Join(err, fmt.Errorf("still mounted: %.300s", strings.TrimSpace(mount)))
		}
	}
	return err
}

// inventory is what a containerd holds for sandboxes.
type inventory struct {
	owners    map[string]string // state folder by container id
	snapshots []string          // the writable ones; an image's are committed
}

// withContainerd gives f a client of its own, and a deadline.
func withContainerd(address string, f func(context.Context, *containerd.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	c, err := containerd.New(address, containerd.WithDefaultNamespace("llm-sandbox"))
	if err != nil {
		return err
	}
	return errors.Join(f(ctx, c), c.Close())
}

func inspect(address string) (inventory, error) {
	held := inventory{owners: map[string]string{}}
	err := withContainerd(address, func(ctx context.Context, c *containerd.Client) error {
		containers, err := c.ContainerService().List(ctx)
		if err != nil {
			return err
		}
		for _, container := range containers {
			held.owners[container.ID] = container.Labels["llm-sandbox.state-dir"]
		}
		return c.SnapshotService(defaults.DefaultSnapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
			if info.Kind == snapshots.KindActive {
				held.snapshots = append(held.snapshots, info.Name)
			}
			return nil
		})
	})
	return held, err
}
