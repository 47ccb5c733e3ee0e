package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// given is for a call that gives a value and must not fail: given(f())(t).
func given[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func TestAdminRoutesAreNotPublic(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	socket := filepath.Join(d.Dir, "public.sock")
	d.Set("SANDBOX_LISTEN=unix:" + socket + "," + d.Address)
	d.Start()
	for _, route := range []string{
		"GET /status", "GET /config", "GET /metrics", "GET /images", "GET /debug/pprof/", "GET /debug/pprof/heap",
		"POST /images/pull", "POST /images/import", "POST /drain", "POST /undrain", "POST /reload", "POST /clean",
	} {
		d.Do(route, "").Refused(404, api.CodeRouteNotFound)
		d.DoOn(given(net.Dial("unix", socket))(t), route, "").Refused(404, api.CodeRouteNotFound)
	}
	d.Do("GET /sessions", "").Refused(405, api.CodeMethodNotAllowed)

	d.AdminDo("POST /run", `{"code":"1"}`).Refused(404, api.CodeRouteNotFound)
	contains(t, "the profiles", d.AdminDo("GET /debug/pprof/", "").OK().Body, "goroutine", "heap")
	contains(t, "the stacks", d.AdminDo("GET /debug/pprof/goroutine?debug=1", "").OK().Body, "net/http")
	d.AdminDo("GET /sessions/short", "").Refused(422, api.CodeInvalidRequest, "hex")
	d.AdminDo("POST /images/pull", "{}").Refused(422, api.CodeInvalidRequest, "image")
	d.AdminDo("POST /images/pull", strings.Repeat(" ", 70_000)).Refused(413, api.CodeRequestTooLarge)
}

// groupSocket is in a folder that every user may enter.
const groupSocket = "/run/admin-test.sock"

// dialAs connects as a plain user with those groups, from a thread that ends with its goroutine.
func dialAs(gid uintptr, extraGroup uint32) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		_, _, groupsErr := unix.RawSyscall(unix.SYS_SETGROUPS, 1, uintptr(unsafe.Pointer(&extraGroup)), 0)
		_, _, gidErr := unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
		_, _, uidErr := unix.RawSyscall(unix.SYS_SETRESUID, 0, 61000, 0)
		if groupsErr != 0 || gidErr != 0 || uidErr != 0 {
			err = fmt.Errorf("change credentials: %w, %w, %w", groupsErr, gidErr, uidErr)
			return
		}
		conn, err = net.Dial("unix", groupSocket)
	}()
	<-done
	return conn, err
}

// The test replaces /etc/group in the run's mount namespace, so it runs alone.
func TestAdminIsForRootAndTheGroup(t *testing.T) {
	const others, members = 61000, 61001
	d := harness.New(t, "SANDBOX_ADMIN_SOCKET="+groupSocket)
	groups := filepath.Join(d.Dir, "group")
	check(t, os.WriteFile(groups, fmt.Appendf(nil, "root:x:0:\nllm-sandbox:x:%d:\n", members), 0o644))
	check(t, unix.Mount(groups, "/etc/group", "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(t, unix.Unmount("/etc/group", unix.MNT_DETACH)) })
	d.Start()
	check(t, d.Client().Health(t.Context()))

	d.DoOn(given(dialAs(members, others))(t), "GET /status", "").OK()
	d.DoOn(given(dialAs(others, members))(t), "GET /status", "").OK()
	_, err := dialAs(others, others)
	contains(t, "a stranger's dial", fmt.Sprint(err), "permission denied")

	check(t, os.Chmod(groupSocket, 0o666))
	for _, route := range []string{"GET /status", "GET /metrics", "GET /debug/pprof/", "POST /drain"} {
		d.DoOn(given(dialAs(others, others))(t), route, "").Refused(403, api.CodePermissionDenied, "llm-sandbox")
	}
	check(t, d.Client().Ready(t.Context())) // it did not drain
}

func TestConfigHidesSecrets(t *testing.T) {
	t.Parallel()
	d := start(t, "LLM_SANDBOX_PREVIOUS_TOKEN=the-older-secret", "SANDBOX_MAX_SESSIONS=7")
	var config api.Config
	lacks(t, "the config", d.AdminDo("GET /config", "").OK(&config).Body, d.Token, "the-older-secret")
	contains(t, "the config", fmt.Sprint(config),
		"{LLM_SANDBOX_TOKEN (hidden)}", "{LLM_SANDBOX_PREVIOUS_TOKEN (hidden)}", "{SANDBOX_MAX_SESSIONS 7}")
}

func TestOperatorSeesAndRemovesASession(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_NODE_ID=a7")
	admin, ctx := d.Admin(), t.Context()
	s := d.Create(api.CreateRequest{MemoryMB: 256, CPUs: 1})
	s.Exec("head -c 2000000 /dev/urandom > file").OK()
	equal(t, "the id's start", s.ID[:2], "a7")

	status := given(admin.Status(ctx))(t)
	equal(t, "status", fmt.Sprint(status.NodeID, " ", status.Ready, status.Sessions, status.Listeners), "a7 true 1 [http://"+d.Address+"]")
	list := given(admin.Sessions(ctx))(t).Sessions
	if len(list) != 1 || list[0].SessionID != s.ID {
		t.Fatalf("sessions: %+v", list)
	}
	detail := given(admin.Inspect(ctx, s.ID))(t)
	if used := detail.Usage; used.DiskBytes < 2_000_000 || used.MemoryBytes <= 0 || used.CPUSeconds <= 0 {
		t.Errorf("usage: %+v", used)
	}
	if limits := detail.HostLimits; limits.MemoryBytes < 256<<20 || limits.CPUs != 1 || limits.Threads <= 0 {
		t.Errorf("host limits: %+v", limits)
	}
	contains(t, "the cgroup and digest", detail.Cgroup+detail.ImageDigest, s.ID, "sha256:")
	equal(t, "live sessions", d.Metric("sessions"), 1)

	outcome := s.Begin("sleep 600")
	given(admin.Remove(ctx, s.ID))(t)
	_, err := outcome()
	equal(t, "the call in flight", api.CodeOf(err), api.CodeSessionEnded)
	s.Ended(api.ReasonRemoved)
	_, err = admin.Remove(ctx, "0123456789abcdef")
	equal(t, "an unknown id", api.CodeOf(err), api.CodeSessionNotFound)
	d.CheckNoLeaks()
	equal(t, "live sessions", d.Metric("sessions"), 0)
	equal(t, "removed sessions", d.Metric(`sessions_ended_total{reason="removed"}`), 1)
}

func TestMetricsMove(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Exec("true").OK()
	s.Exec("kill -9 $$")
	d.Do("POST /sessions", "", "Authorization:").Refused(401, api.CodeUnauthorized)
	d.Do("BREW /callers-text", "").Refused(404, api.CodeRouteNotFound)
	for series, want := range map[string]float64{
		`sessions_created_total`:                                                    1,
		`commands_total{kind="exec",status="exited"}`:                               1,
		`commands_total{kind="exec",status="signaled"}`:                             1,
		`command_duration_seconds_count{kind="exec"}`:                               2,
		`refusals_total{code="unauthorized"}`:                                       1,
		`requests_total{method="POST",route="/sessions",status="200"}`:              1,
		`request_duration_seconds_count{method="POST",route="/sessions/{id}/exec"}`: 2,
	} {
		// A request is counted after its reply.
		eventually(t, fmt.Sprint(series, " to be ", want), func() bool { return d.Metric(series) == want })
	}
	lacks(t, "the metrics", d.AdminDo("GET /metrics", "").OK().Body, s.ID, "BREW", "callers-text")
}

func TestDrainRefusesOnlyNewWork(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	equal(t, "draining", given(d.Admin().Drain(t.Context()))(t).Draining, true)
	equal(t, "the gauge", d.Metric("draining"), 1)
	d.Do("POST /sessions", "").Refused(503, api.CodeDraining, "undrain")
	d.Do("POST /run", `{"code":"1"}`).Refused(503, api.CodeDraining)
	d.Do("GET /readyz", "").Refused(503, api.CodeDraining)
	d.Do("GET /healthz", "").OK()
	s.Exec("echo on").Prints("on\n")

	equal(t, "ready", given(d.Admin().Undrain(t.Context()))(t).Ready, true)
	d.Session()
}

func TestImportAndPullImages(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	remote, imported := host+"/moving:1", "imported.test/bare:1"
	d := start(t, "SANDBOX_ALLOWED_IMAGES="+remote+","+imported, "SANDBOX_MAX_REQUEST_BYTES=1024", credentials(t, host, harness.RegistryPassword))
	admin, ctx := d.Admin(), t.Context()

	var marker, digest string
	for range 2 { // The tag moves, and a pull follows it.
		marker, digest = harness.PushBareImage(t, remote)
		contains(t, "the pull", fmt.Sprint(given(admin.PullImage(ctx, remote))(t)), remote, digest)
	}
	equal(t, "the pulled image", d.Create(api.CreateRequest{Image: remote}).Read("/marker"), marker)

	marker, _ = harness.PushBareImage(t, host+"/saved:1")
	image := given(crane.Pull(host+"/saved:1", crane.Insecure, crane.WithAuth(&authn.Basic{Username: harness.RegistryUser, Password: harness.RegistryPassword})))(t)
	// This makes the archive larger than any JSON body may be.
	image = given(mutate.AppendLayers(image, given(random.Layer(1<<20, types.DockerLayer))(t)))(t)
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	check(t, tarball.Write(given(name.NewTag("saved.test/own:1"))(t), image, zipped))
	check(t, zipped.Close())
	given(admin.ImportImage(ctx, imported, bytes.NewReader(archive.Bytes())))(t)
	given(admin.ImportImage(ctx, "", &archive))(t)
	equal(t, "the imported image", d.Create(api.CreateRequest{Image: imported}).Read("/marker"), marker)

	images := given(admin.Images(ctx))(t).Images
	for want, allowed := range map[string]bool{remote: true, imported: true, "saved.test/own:1": false} {
		if !slices.ContainsFunc(images, func(i api.Image) bool { return i.Name == want && i.Allowed == allowed }) {
			t.Errorf("no %s with allowed=%t among %+v", want, allowed, images)
		}
	}
	_, err := admin.ImportImage(ctx, "", strings.NewReader(strings.Repeat("no archive", 1<<20)))
	equal(t, "importing text", api.CodeOf(err), api.CodeBackend)
	_, err = admin.PullImage(ctx, host+"/missing:1")
	contains(t, "a failed pull", fmt.Sprint(err), "missing:1")
}

// The short session must outlive its own start, so the test runs alone.
func TestExpireNeedsNoDaemon(t *testing.T) {
	d := start(t)
	kept, due := d.Session(), d.Session()
	deadline := given(due.API.Update(t.Context(), api.UpdateRequest{TimeoutSeconds: 1}))(t).ExpiresAt
	due.Processes().Signal(syscall.SIGSTOP) // so the guest cannot end itself
	d.Kill()

	var printed string
	eventually(t, "expire to kill", func() bool {
		printed = given(d.Operate("expire"))(t)
		return printed != ""
	})
	equal(t, "killed before the deadline", time.Now().Before(deadline), false)
	equal(t, "the output", printed, "killed the expired session "+due.ID+"\n")
	eventually(t, "the sandbox to die", func() bool { return len(due.Processes()) == 0 })
	d.Start()
	due.Ended(api.ReasonExpired)
	kept.Exec("true").OK()
}

func TestCleanWithTheDaemonUpAndDown(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_RECONCILE_SECONDS=3600")
	s := d.Session()
	for _, state := range []string{"up", "down"} {
		if state == "down" {
			_, err := d.Operate("clean", "--all")
			equal(t, "clean --all fails beside a daemon", err != nil, true)
			d.Kill()
		}
		strays := s.PlantStrays()
		contains(t, "clean, daemon "+state, given(d.Operate("clean"))(t), strays...)
		lacks(t, "the host, daemon "+state, fmt.Sprint(given(d.Traces())(t)), strays...)
	}
	d.Start()
	s.Exec("true").OK()

	d.Stop()
	contains(t, "clean --all", given(d.Operate("clean", "--all"))(t), s.ID)
	d.CheckNoLeaks()
}
