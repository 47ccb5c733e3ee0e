package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func write(t *testing.T, file, content string) {
	t.Helper()
	check(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o600)))
}

// cluster answers for Kubernetes and for DNS, so that a test can make either fail.
type cluster struct {
	mu sync.Mutex
	// status is that of the scale, which has replicas if that is 200.
	status, replicas int
	// running is nil while DNS fails.
	running []int
}

func (c *cluster) set(status, replicas int, running ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status, c.replicas, c.running = status, replicas, running
}

func (c *cluster) RoundTrip(*http.Request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	body := fmt.Sprintf(`{"kind": "Scale", "spec": {"replicas": %d}}`, c.replicas)
	return &http.Response{StatusCode: c.status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (c *cluster) lookupSRV(context.Context, string, string, string) (_ string, records []*net.SRV, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil {
		return "", nil, &net.DNSError{IsTimeout: true}
	}
	for _, ordinal := range c.running {
		records = append(records, &net.SRV{Target: fmt.Sprintf("my-set-%d.peers.test.", ordinal)})
	}
	return "", append(records, &net.SRV{Target: "another-set-9.peers.test."}), nil
}

func newPod(t *testing.T, ordinal int) (*pod, *cluster) {
	t.Helper()
	dir, c := t.TempDir(), new(cluster)
	write(t, filepath.Join(dir, "token"), "token")
	write(t, filepath.Join(dir, "memory.max"), fmt.Sprintln(4096*mb))
	return &pod{
		Config: Config{
			Settings: &config.Settings{RunDir: dir, Listen: []string{":8900"}, TokenFile: filepath.Join(dir, "token")},
			Drain:    time.Hour, Log: slog.New(slog.DiscardHandler),
		},
		set: &statefulSet{
			name: "my-set", ordinal: ordinal, service: "peers.test", scaleURL: "https://api.test/scale", tokenFile: filepath.Join(dir, "token"),
			client: &http.Client{Transport: c}, lookupSRV: c.lookupSRV,
		},
		cgroups: cgroups(dir), admin: client.NewAdmin(filepath.Join(dir, "admin")),
	}, c
}

func TestNoReplicaThatMayHaveSessionsIsForgotten(t *testing.T) {
	p, c := newPod(t, 1)
	f := &settingsFile{pod: p}
	for _, step := range []struct {
		what             string
		status, replicas int
		running          []int
		want             string
	}{
		{"nothing answers at the start", 500, 0, nil, "[0 1]"},
		{"only DNS answers", 500, 0, []int{3}, "[0 1 2 3]"},
		{"the last pod is being replaced", 200, 3, []int{0, 1}, "[0 1 2]"},
		{"Kubernetes fails meanwhile", 500, 0, []int{0, 1}, "[0 1 2]"},
		{"two drain, beyond a gap", 200, 1, []int{0, 1, 4}, "[0 1 4]"},
		{"DNS fails meanwhile", 200, 1, nil, "[0 1 4]"},
		{"one has gone", 200, 1, []int{0, 1}, "[0 1]"},
	} {
		c.set(step.status, step.replicas, step.running...)
		equal(t, step.what, fmt.Sprint(f.members(t.Context())), step.want)
	}
}

func TestTheDaemonReadsTheSettingsFile(t *testing.T) {
	p, c := newPod(t, 17)
	c.set(200, maxReplicas+1, 17)
	check(t, (&settingsFile{pod: p}).write(t.Context()))
	s, warnings, err := config.Load(nil, filepath.Join(p.Settings.RunDir, ".env"))
	check(t, err)
	equal(t, "the settings", fmt.Sprintln(s.NodeID, len(s.Peers), s.Peers[10].NodeID, s.Peers[10].URL, s.PoolMemoryMB, warnings),
		"11 128 0a http://my-set-10.peers.test:8900 512 []\n")
}

func TestOnlyADefiniteScaleInWaitsForSessions(t *testing.T) {
	type scale struct{ status, replicas int }
	for what, tc := range map[string]struct {
		// The scale is first at the start, and second after change.
		first, second       scale
		change, least, most time.Duration
	}{
		"an upgrade":                    {scale{200, 2}, scale{200, 2}, 0, routingDelay, routingDelay},
		"an uninstall":                  {scale{401, 0}, scale{401, 0}, 0, scaleWait, scaleWait},
		"a scale-in":                    {scale{200, 1}, scale{200, 1}, 0, time.Hour, time.Hour + callTimeout},
		"a scale-in with a late answer": {scale{500, 0}, scale{200, 1}, 3 * time.Second, time.Hour, time.Hour + scaleWait},
		"a scale-in, then a refusal":    {scale{200, 0}, scale{401, 0}, time.Minute, time.Hour, time.Hour + callTimeout},
		"a scale-in, then a scale-out":  {scale{200, 1}, scale{200, 2}, time.Minute, time.Minute, time.Minute + pollInterval},
	} {
		// The daemon never answers, so its sessions never seem to have ended.
		synctest.Test(t, func(t *testing.T) {
			p, c := newPod(t, 1)
			c.set(tc.first.status, tc.first.replicas)
			defer time.AfterFunc(tc.change, func() { c.set(tc.second.status, tc.second.replicas) }).Stop()
			began := time.Now()
			check(t, p.leave(t.Context(), func() error { return nil }))
			if took := time.Since(began); took < tc.least || took > tc.most {
				t.Errorf("%s: the daemon was stopped after %v, want %v to %v", what, took, tc.least, tc.most)
			}
		})
	}
}

func TestSessionsAreStoredWithoutADaemonThatHasDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, c := newPod(t, 0)
		c.set(200, 1)
		failures := []error{errors.New("containerd is down"), nil}
		p.Suspend = func(context.Context) (err error) {
			err, failures = failures[0], failures[1:]
			return err
		}
		died := func() error { return errors.New("killed") }
		equal(t, "with no sandbox", fmt.Sprint(p.leave(t.Context(), died)), "stop the daemon: killed")
		write(t, filepath.Join(p.Settings.RunDir, "llm-sandbox/cgroup.events"), "populated 1\n")
		equal(t, "with sandboxes", p.leave(t.Context(), died), nil)
	})
}

func TestAProgramIsStuckAfterAMinuteOfSilence(t *testing.T) {
	refuses := func(context.Context) error { return errors.New("refused") }
	hangs := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	answers := func(context.Context) error { return nil }
	for what, tc := range map[string]struct {
		first, later func(context.Context) error
		stuck        bool
	}{
		"one that answers":               {answers, answers, false},
		"one that is still starting":     {refuses, refuses, false},
		"one that hangs":                 {refuses, hangs, true},
		"one that has closed its socket": {answers, refuses, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), stuckAfter+4*pollInterval)
			defer cancel()
			began, ask := time.Now(), tc.first
			stuck := program{ask: func(ctx context.Context) error {
				defer func() { ask = tc.later }()
				return ask(ctx)
			}}.awaitStuck(ctx)
			equal(t, what, stuck, tc.stuck)
			equal(t, "it has had a minute", time.Since(began) >= stuckAfter, true)
		})
	}
}

func TestSandboxesAreCappedBelowTheContainer(t *testing.T) {
	for limit, want := range map[int64]int64{1000: 600, 4096: 3696, 64000: 60800} {
		c := cgroups(t.TempDir())
		check(t, errors.Join(c.write(".", "memory.max", limit*mb), c.write(".", "pids.max", 4096)))
		equal(t, "capped at first", c.capped(), false)
		check(t, c.capSandboxes())
		equal(t, "their memory", c.number("llm-sandbox", "memory.max"), want*mb)
		equal(t, "they are slowed first", c.number("llm-sandbox", "memory.high"), want*mb/16*15)
		equal(t, "their threads", c.number("llm-sandbox", "pids.max"), 3072)
		equal(t, "capped", c.capped(), true)
	}
}

func TestAnUnsafePodIsRefused(t *testing.T) {
	safe := surroundings{confined: true, apiHost: "34.118.224.1"}
	for _, tc := range []struct {
		seen           surroundings
		setting, named string
	}{
		{safe, "", ""},
		{surroundings{confined: true, apiHost: "fd00::1"}, "", ""},
		{surroundings{confined: true, apiHost: "34.1.1.1"}, "SANDBOX_NETWORK=0", ""},
		{surroundings{apiHost: safe.apiHost}, "", "cgroups"},
		{surroundings{confined: true, apiHost: safe.apiHost, hostNetwork: true}, "SANDBOX_NETWORK=0", "node's network"},
		{surroundings{confined: true, apiHost: safe.apiHost, onOverlay: true}, "", "volume"},
		{surroundings{confined: true, apiHost: "fd00::1"}, "SANDBOX_DENY_CIDRS=", "SANDBOX_DENY_CIDRS"},
		{safe, "SANDBOX_DENY_CIDRS=10.96.0.0/12", "34.118.224.1"},
		{safe, "SANDBOX_DENY_DOMAINS=", "SANDBOX_DENY_DOMAINS"},
		{safe, "SANDBOX_NETWORK_SUBNET=", "SANDBOX_NETWORK_SUBNET"},
		{safe, "SANDBOX_NETWORK_SUBNET=10.244.16.0/20", "SANDBOX_NETWORK_SUBNET"},
	} {
		s, _, err := config.Load([]string{
			"SANDBOX_DENY_CIDRS=10.244.0.0/16,34.118.224.0/20", "SANDBOX_DENY_DOMAINS=cluster.local", "SANDBOX_NETWORK_SUBNET=198.19.0.0/20", tc.setting,
		})
		check(t, err)
		if err := tc.seen.check(s); (err == nil) != (tc.named == "") || !strings.Contains(fmt.Sprint(err), tc.named) {
			t.Errorf("%+v with %q: got %v, want %q named", tc.seen, tc.setting, err, tc.named)
		}
	}
}
