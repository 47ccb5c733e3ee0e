// Package runtime starts and destroys gVisor sandboxes through containerd.
//
// The container in containerd is the record of a sandbox: it is made first and
// removed last, so whatever a crash leaves behind can be found from it.
package runtime

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/identifiers"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const (
	// Namespace is the containerd namespace of every image and container.
	Namespace   = "llm-sandbox"
	snapshotter = "overlayfs"
	runtimeName = "io.containerd.runsc.v1"

	// stateDirLabel tells apart the daemons that share a containerd.
	stateDirLabel = "llm-sandbox.state-dir"
	// releaseLabel names the release that a sandbox runs from.
	releaseLabel = "llm-sandbox.release"
	// recordExtension holds the daemon's record, which a label is too small for.
	recordExtension = "llm-sandbox.record"

	// maxSocketPath is the room in a Unix socket's address.
	maxSocketPath = 107
)

// Config says where the runtime finds and keeps its things.
type Config struct {
	// Address is containerd's socket.
	Address string
	// StateDir outlasts a reboot, and RunDir need not.
	StateDir, RunDir string
	// LibDir holds the guest, the runsc wrapper, runtime/ and image.tar.
	LibDir string
	// RegistryAuthFile is a Docker config.json. Empty means Docker's usual one.
	RegistryAuthFile string
}

// Runtime is a connection to containerd, and the sandboxes of one state folder.
type Runtime struct {
	config  Config
	client  *containerd.Client
	cgroups hierarchy
	// release is the digest of the programs that new sandboxes run from.
	release string

	pulls  singleflight.Group
	images sync.Map // from a full name to the Image that was last unpacked for it

	sliceKills sliceKills
}

// Open prepares the host. It does not wait for containerd: see Ready.
func Open(config Config) (*Runtime, error) {
	r := &Runtime{config: config, cgroups: newHierarchy(Owner(config.StateDir))}
	r.sliceKills.count = cgroup{r.cgroups, Slice}.oomKills()
	if over := len(r.controlSocket("0123456789abcdef")) - maxSocketPath; over > 0 {
		return nil, fmt.Errorf("%s is %d bytes too long for the sockets below it: set SANDBOX_RUN_DIR to a shorter path", config.RunDir, over)
	}
	if err := os.MkdirAll(config.RunDir, 0o755); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(r.sandboxesDir(), 0o700), os.MkdirAll(r.checkpointsDir(), 0o700)); err != nil {
		return nil, err
	}
	// containerd's client would put lines of its own format into the log. What
	// goes wrong in it also comes back as an error.
	log.L.Logger.SetOutput(io.Discard)
	var err error
	if r.release, err = installRelease(config.LibDir, r.releasesDir()); err != nil {
		return nil, fmt.Errorf("%w: serving needs gVisor and the guest beside this program, which `go install` does not bring: "+
			"install the package, or run `git clone https://github.com/llm-sandbox/llm-sandbox && cd llm-sandbox && sudo make run`", err)
	}
	// gRPC would back off for two minutes, long after containerd is back.
	retry := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond}
	r.client, err = containerd.New(config.Address,
		containerd.WithDefaultNamespace(Namespace),
		containerd.WithDefaultRuntime(runtimeName),
		containerd.WithExtraDialOpts([]grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 500 * time.Millisecond}),
		}),
	)
	if err != nil {
		return nil, r.unreachable(err)
	}
	return r, nil
}

// Close ends the connection. Sandboxes run on.
func (r *Runtime) Close() error { return r.client.Close() }

// Ready reports why containerd cannot be used, if it cannot.
func (r *Runtime) Ready(ctx context.Context) error {
	if _, err := r.client.Version(ctx); err != nil {
		return r.unreachable(err)
	}
	return nil
}

func (r *Runtime) unreachable(cause error) error {
	return fmt.Errorf("containerd does not answer at %s: start it, or check SANDBOX_CONTAINERD_ADDRESS (%w)", r.config.Address, cause)
}

// Owner gives a state folder a short name that fits in that of a cgroup or a link.
func Owner(stateDir string) string {
	sum := sha256.Sum256([]byte(stateDir))
	return hex.EncodeToString(sum[:4])
}

// checkName refuses a name that could lead to anything but a folder of its own.
func checkName(name string) error {
	if identifiers.Validate(name) != nil || strings.HasSuffix(name, partialSuffix) {
		return fmt.Errorf("%.80q is no name for a sandbox or a checkpoint: %w", name, fs.ErrInvalid)
	}
	return nil
}

// exists errs on the side of yes.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (r *Runtime) releasesDir() string  { return filepath.Join(r.config.StateDir, "runtimes") }
func (r *Runtime) sandboxesDir() string { return filepath.Join(r.config.RunDir, "sandboxes") }

// disksDir holds what sandboxes write. RunDir may be in memory.
func (r *Runtime) disksDir() string { return filepath.Join(r.config.StateDir, "disks") }

// dir holds a sandbox's settings and sockets, and runsc's state for it.
func (r *Runtime) dir(id string) string { return filepath.Join(r.sandboxesDir(), id) }

// controlSocket is runsc's socket, the longest path in a sandbox's folder.
func (r *Runtime) controlSocket(id string) string {
	return filepath.Join(r.dir(id), Namespace, "runsc-"+id+".sock")
}

// LinkDir is the folder that a sandbox sees as link.SocketDir.
func (r *Runtime) LinkDir(id string) string { return filepath.Join(r.dir(id), "link") }
