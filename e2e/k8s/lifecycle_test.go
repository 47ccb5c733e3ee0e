//go:build k8s

package k8s

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// working makes a session that has a file, a variable, a background process and a network.
func (c *installed) working(t *testing.T, ordinal int) *client.Session {
	t.Helper()
	s := c.create(t, ordinal, api.CreateRequest{Network: true, TimeoutSeconds: 3600})
	shell(t, s, "echo kept >note; sleep 86400 >/dev/null 2>&1 & echo $! >pid")
	_, err := s.Run(t.Context(), api.RunRequest{Code: "answer = 42", Context: "main", TimeoutSeconds: 300})
	check(t, err)
	return s
}

// goesOn first waits for the session to run, which no GET brings about.
func (c *installed) goesOn(t *testing.T, s *client.Session) {
	t.Helper()
	for ordinal := range 2 {
		eventually(t, "each replica to see the session run", func() bool {
			now, err := c.replica(t, ordinal).Session(s.ID).Get(t.Context())
			return err == nil && now.State == api.StateRunning
		})
	}
	equal(t, "its file and its process", shell(t, s, `kill -0 "$(cat pid)" && cat note`), "kept")
	equal(t, "what it reaches", shell(t, s, reaches("example.com/443", nodeAddress+"/7000")), "example.com/443")
	result, err := s.Run(t.Context(), api.RunRequest{Code: "print(answer)", Context: "main", TimeoutSeconds: 300})
	check(t, err)
	equal(t, "its variable", result.Stdout, "42\n")
}

// watch asks for a session until stop, which fails the test if a caller was told anything but to try again.
func watch(t *testing.T, s *client.Session) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	asking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			// A connection that breaks has no code, or that of a call which may have run.
			if _, err := s.Get(ctx); !slices.Contains([]api.Code{"", api.CodePeerUnavailable, api.CodeBackend}, api.CodeOf(err)) {
				t.Errorf("while its pod was away: %v", err)
				return
			}
		}
	})
	return func() {
		cancel()
		asking.Wait()
	}
}

func (c *installed) crashesAreFixedInPlace(t *testing.T) {
	s := c.working(t, 0)
	const kill = `for p in /proc/[0-9]*; do case $(tr '\0' ' ' 2>/dev/null <$p/cmdline) in /usr/libexec/llm-sandbox/%s*) kill -KILL ${p#/proc/}; echo killed;; esac; done`
	for _, program := range []string{`llm-sandbox\ serve`, `runtime/containerd\ `} {
		equal(t, program, inFirstPod(t, fmt.Sprintf(kill, program)), "killed")
	}
	eventually(t, "the daemon", func() bool { return c.replica(t, 0).Ready(t.Context()) == nil && isReady(t, 0) })
	c.goesOn(t, s)
	check(t, s.Delete(t.Context()))
	equal(t, "a new session", shell(t, c.create(t, 0, api.CreateRequest{}), "echo new"), "new")
	equal(t, "restarts of the container", field(t, pod(0), ".status.containerStatuses[0].restartCount"), "0")
	eventually(t, "ended shims to be reaped", func() bool { return inFirstPod(t, "grep -ls '^State:.Z' /proc/[0-9]*/status || true") == "" })
}

func (c *installed) upgradeLosesNoSession(t *testing.T) {
	sessions := []*client.Session{c.working(t, 0), c.working(t, 1)}
	for _, s := range sessions {
		defer watch(t, s)()
	}
	began := time.Now()
	upgrade(t, "image.tag=1.0.1", "settings.SANDBOX_POOL_SIZE=1", "settings.SANDBOX_TEMPLATES=0")
	kubectl(t, "rollout", "status", "statefulset/"+release, "--timeout", (2 * patience).String())
	t.Logf("the rollout took %v", time.Since(began).Round(time.Second))
	for ordinal, s := range sessions {
		_, metrics := send(t, http.MethodGet, "http://"+addressOf(t, ordinal)+":8901/metrics", "")
		contains(t, "the metrics", metrics, `llm_sandbox_build_info{version="1.0.1"} 1`)
		c.goesOn(t, s)
	}
}

func (c *installed) evictionLosesNoSession(t *testing.T) {
	evict := func(ordinal int) error {
		name, file := strings.TrimPrefix(pod(ordinal), "pod/"), filepath.Join(t.TempDir(), "eviction.json")
		check(t, os.WriteFile(file, fmt.Appendf(nil, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, name), 0o600))
		_, err := tryKubectl("create", "--raw", "/api/v1/namespaces/"+namespace+"/pods/"+name+"/eviction", "--filename", file)
		return err
	}
	s, before := c.working(t, 1), field(t, pod(1), ".metadata.uid")
	defer watch(t, s)()
	check(t, evict(1))
	if err := evict(0); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		t.Errorf("a second eviction: got %v, want it refused", err)
	}
	eventually(t, "the next pod", func() bool { return field(t, pod(1), ".metadata.uid") != before && isReady(t, 1) })
	c.goesOn(t, s)
}

func (c *installed) scaleInDrains(t *testing.T) {
	s := c.create(t, 1, api.CreateRequest{TimeoutSeconds: 500})
	snapshot, err := s.Snapshot(t.Context())
	check(t, err)
	stopWatching, leaving := watch(t, s), c.replica(t, 1)
	defer stopWatching()
	upgrade(t, "replicas=1")
	eventually(t, "the replica to drain", func() bool { return api.CodeOf(leaving.Ready(t.Context())) == api.CodeDraining })

	renewed, err := s.Update(t.Context(), api.UpdateRequest{TimeoutSeconds: 3600})
	check(t, err)
	now, err := strconv.ParseInt(shell(t, s, "sleep 20; date +%s"), 10, 64) // By then a replaced pod would have stopped.
	check(t, err)
	if left := renewed.ExpiresAt.Unix() - now; left < 400 || left > 600 {
		t.Errorf("a renewal has left the session %d s, want most of drainSeconds", left)
	}
	made, err := leaving.Create(t.Context(), api.CreateRequest{})
	check(t, err)
	equal(t, "the node id of a session that it was asked for", made.ID[:2], "00")

	stopWatching()
	check(t, s.Delete(t.Context()))
	eventually(t, "the pod to go", func() bool { return field(t, pod(1), ".metadata.uid") == "" })
	eventually(t, "its peer to forget it", func() bool {
		_, err := s.Get(t.Context())
		return api.CodeOf(err) == api.CodeSessionNotFound
	})
	for _, err := range caller(t, c.service, c.key).Sessions(t.Context(), api.ListRequest{}) {
		check(t, err)
	}

	t.Log("a scale-out brings the replica back, with its volume")
	kubectl(t, "scale", "statefulset/"+release, "--replicas", "2")
	eventually(t, "the replica", func() bool { return isReady(t, 1) })
	eventually(t, "a fork of its snapshot, through its peer", func() bool {
		_, err := c.replica(t, 0).Create(t.Context(), api.CreateRequest{Snapshot: snapshot.SnapshotID})
		return err == nil
	})

	t.Log("the autoscaler takes over from the present number")
	upgrade(t, "autoscaling.enabled=true")
	equal(t, "replicas", field(t, "statefulset/"+release, ".spec.replicas"), "2")
	equal(t, "its target", field(t, "hpa/"+release, ".spec.metrics[0].pods.target.averageValue"), "16800m")
}

func (c *installed) uninstallLeavesNothing(t *testing.T) {
	const traces = `ps -eo args | grep -E 'llm-sandbox|runsc' | grep -v grep; find /sys/fs/cgroup -name 'llm*'
		grep -h llm-sandbox /proc/*/mounts 2>/dev/null; nft list tables | grep -i llm; ip -oneline link | grep -i -e llm -e veth`
	c.working(t, 0)
	contains(t, "what the node has before", onNode(t, traces), "runsc", "/sys/fs/cgroup/", "veth")
	helm(t, "uninstall", release)
	eventually(t, "the release's objects to go", func() bool {
		return kubectl(t, "get", "all,pvc,secrets,serviceaccounts,roles,rolebindings,networkpolicies,pdb,quota,validatingadmissionpolicies,"+
			"validatingadmissionpolicybindings", "--selector", "app.kubernetes.io/name=llm-sandbox", "--output", "name") == ""
	})
	equal(t, "claims", field(t, "pvc", ".items[*].metadata.name"), "")
	eventually(t, "the node to have nothing of it", func() bool { return onNode(t, traces) == "" })
}
