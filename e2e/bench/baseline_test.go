//go:build bench

package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/image-spec/identity"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// baseline is the plain way to use the same containerd, gVisor and image: a
// cold create, and one task.Exec for each call. It is spared the HTTP.
type baseline struct {
	t      *testing.T
	ctx    context.Context
	client *containerd.Client
	image  containerd.Image
	config string
}

func newBaseline(t *testing.T, d *harness.Daemon) *baseline {
	b := &baseline{t: t, ctx: namespaces.WithNamespace(context.Background(), "llm-sandbox"), config: filepath.Join(t.TempDir(), "runsc.toml")}
	var err error
	b.client, err = containerd.New(d.Containerd.Address())
	check(t, err)
	t.Cleanup(func() { _ = b.client.Close() })
	b.image, err = b.client.GetImage(b.ctx, "docker.io/library/llm-sandbox-runtime:latest")
	check(t, err)
	check(t, os.WriteFile(b.config, fmt.Appendf(nil, "binary_name = %q\n[runsc_config]\nnetwork = 'none'\n", harness.Bin("runtime/runsc")), 0o600))
	return b
}

type baselineSandbox struct {
	*baseline
	container containerd.Container
	task      containerd.Task
	process   specs.Process
}

func (b *baseline) create() *baselineSandbox {
	id := "baseline-" + rand.Text()[:12]
	container, err := b.client.NewContainer(b.ctx, id,
		containerd.WithNewSnapshot(id, b.image),
		containerd.WithRuntime("io.containerd.runsc.v1", &runtimeoptions.Options{TypeUrl: "io.containerd.runsc.v1.options", ConfigPath: b.config}),
		containerd.WithNewSpec(oci.WithImageConfigArgs(b.image, []string{"sleep", "infinity"}), oci.WithEnv([]string{"OPENBLAS_NUM_THREADS=1"}),
			oci.WithCgroup("/llm-sandbox/"+id), oci.WithMemoryLimit(640<<20), oci.WithCPUCFS(100_000, 100_000),
			oci.WithAnnotations(map[string]string{"io.kubernetes.cri.container-type": "sandbox"})))
	check(b.t, err)
	task, err := container.NewTask(b.ctx, cio.NullIO, containerd.WithRuntimePath(harness.Bin("runtime/containerd-shim-runsc-v1")))
	check(b.t, err)
	check(b.t, task.Start(b.ctx))
	spec, err := container.Spec(b.ctx)
	check(b.t, err)
	return &baselineSandbox{b, container, task, *spec.Process}
}

func (b *baseline) sandbox() sandbox { return b.create() }

// output runs a program that must succeed, and gives its stdout.
func (s *baselineSandbox) output(args ...string) string {
	spec := s.process
	spec.Args = args
	var stdout, stderr bytes.Buffer
	process, err := s.task.Exec(s.ctx, rand.Text(), &spec, cio.NewCreator(cio.WithStreams(nil, &stdout, &stderr)))
	check(s.t, err)
	exited, err := process.Wait(s.ctx)
	check(s.t, err)
	check(s.t, process.Start(s.ctx))
	status := <-exited
	_, err = process.Delete(s.ctx)
	if check(s.t, err); status.ExitCode() != 0 || stderr.Len() > 0 {
		s.t.Fatalf("%q: exit code %d and stderr %q", args, status.ExitCode(), stderr.String())
	}
	return stdout.String()
}

func (s *baselineSandbox) call(want string, args ...string) {
	if got := s.output(args...); got != want {
		s.t.Fatalf("%q: got %q, want %q", args, got, want)
	}
}

func (s *baselineSandbox) exec(command, want string) { s.call(want, "sh", "-c", command) }
func (s *baselineSandbox) python(code, want string)  { s.call(want, "python3", "-c", code) }
func (s *baselineSandbox) fetch(path string) string  { return s.output("cat", path) }

func (s *baselineSandbox) write(path, content string) {
	s.call("", "sh", "-c", `printf %s "$1" > "$0"`, path, content)
}

func (s *baselineSandbox) delete() {
	_, err := s.task.Delete(s.ctx, containerd.WithProcessKill)
	check(s.t, err)
	check(s.t, s.container.Delete(s.ctx, containerd.WithSnapshotCleanup))
}

// native runs the image's Python on the host's own kernel.
func (b *baseline) native(code string) string {
	ctx, release, err := b.client.WithLease(b.ctx)
	check(b.t, err)
	defer release(ctx) //nolint:errcheck // The run's containerd is thrown away.
	layers, err := b.image.RootFS(ctx)
	check(b.t, err)
	mounts, err := b.client.SnapshotService("overlayfs").View(ctx, rand.Text(), identity.ChainID(layers).String())
	check(b.t, err)
	var output strings.Builder
	check(b.t, mount.WithReadonlyTempMount(ctx, mounts, func(root string) error {
		python := &exec.Cmd{Path: "/usr/bin/python3", Args: []string{"python3", "-c", code}, Dir: "/", Stdout: &output, Stderr: os.Stderr}
		python.Env, python.SysProcAttr = []string{"OPENBLAS_NUM_THREADS=1"}, &syscall.SysProcAttr{Chroot: root}
		return python.Run()
	}))
	return output.String()
}
