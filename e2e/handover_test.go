package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// These are the parts of the daemon on which the Helm chart rests. `make test-k8s` has them in a cluster.

func TestSessionsHibernateAtAStopAndWakeAfterIt(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_HIBERNATE_AT_STOP=1", "SANDBOX_STOP_SECONDS=1")
	busy, stored := d.Create(lean), d.Create(lean)
	owned := d.Key("team", "--max-snapshot-disk", "1M").Create(lean)
	stored.Do("POST /hibernate", "").OK()
	owned.Do("POST /hibernate", "").Refused(429, api.CodeQuotaExceeded)
	furnish(busy)
	furnish(owned)
	evaluate(t, busy, "answer = 42")
	finish := busy.Begin("sleep 600")

	d.Stop()
	refusedAs(t, "a call that was running", errorOf(finish()), api.CodeSessionBusy)
	equal(t, "processes on the host", len(busy.Processes())+len(owned.Processes()), 0)
	check(t, os.RemoveAll(filepath.Join(d.RunDir, "sandboxes"))) // A new pod has a new run folder.

	d.Set("SANDBOX_HIBERNATE_AT_STOP")
	d.Start()
	for _, s := range []*harness.Session{busy, owned} {
		eventually(t, "a session to wake without a call", func() bool { return described(s).State == api.StateRunning })
		isFurnished(s)
	}
	equal(t, "a variable", evaluate(t, busy, "print(answer)"), "42")
	equal(t, "the session that its caller has hibernated", described(stored).State, api.StateHibernated)
}

func TestAStopThatHibernatesLetsAForwardedCallFinish(t *testing.T) {
	t.Parallel()
	nodes := harness.StartPeers(t, 2, "SANDBOX_HIBERNATE_AT_STOP=1")
	finish := nodes[0].Attach(nodes[1].Create(lean).ID).Begin("sleep 6; echo finished")
	nodes[0].Stop()
	given(finish())(t).Prints("finished\n")
}

func TestADrainCanLimitRenewals(t *testing.T) {
	t.Parallel()
	d := start(t)
	short, long := d.Create(api.CreateRequest{TimeoutSeconds: 200}), d.Create(api.CreateRequest{TimeoutSeconds: 2000, RenewOnUse: true})
	longEnd, began := described(long).ExpiresAt, time.Now()
	given(d.Operate("drain", "--within", "600"))(t)
	latest := time.Now().Add(600 * time.Second)
	renew := func(s *harness.Session, seconds int) (end time.Time, warning string) {
		var now api.Session
		reply := s.Do("PATCH ", fmt.Sprintf(`{"timeout_seconds":%d}`, seconds)).OK(&now)
		return now.ExpiresAt, reply.Header.Get(api.WarningHeader)
	}
	_, warning := renew(short, 300)
	equal(t, "the warning of a renewal within the limit", warning, "")

	given(d.Operate("drain"))(t)
	d.Restart()
	end, warning := renew(short, 3600)
	contains(t, "the warning", warning, "draining")
	if end.Before(began.Add(599*time.Second)) || end.After(latest) {
		t.Errorf("the session ends at %v, want about %v", end, latest)
	}
	long.Exec("true").OK()
	equal(t, "use renews nothing beyond the limit", described(long).ExpiresAt.Equal(longEnd), true)
	end, _ = renew(long, 3600)
	equal(t, "a longer session keeps its time", end.Equal(longEnd), true)

	given(d.Operate("undrain"))(t)
	end, _ = renew(short, 3600)
	equal(t, "after the undrain the limit is gone", end.After(longEnd), true)
	d.AdminDo("POST /drain", `{"within_seconds":0}`).Refused(422, api.CodeInvalidRequest, "within_seconds")
}

func TestPrepareFetchesImagesAndNeedsNoSlot(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	image := host + "/prepared:1"
	d := start(t, "SANDBOX_ALLOWED_IMAGES="+image, "SANDBOX_MAX_SESSIONS=1", credentials(t, host, harness.RegistryPassword))
	d.Create(lean)
	contains(t, "the failure", invoke(t, d, 1, "prepare").Stderr, "pull "+image)
	harness.PushBareImage(t, image)
	invoke(t, d, 0, "prepare")
	contains(t, "the images", invoke(t, d, 0, "image ls").Stdout, image)
	equal(t, "sessions", d.Status().Sessions, 1)
}

func TestPrepareFindsThatNoSandboxCanHaveANetwork(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Host.Sh("ip route add 10.77.0.0/16 dev eth0")
	d := w.Start("SANDBOX_NETWORK_SUBNET=10.77.0.0/24")
	d.Do("GET /readyz", "").OK()
	contains(t, "the failure", invoke(t, d, 1, "prepare").Stderr, "SANDBOX_NETWORK_SUBNET")
	w.Host.Sh("ip route del 10.77.0.0/16")
	invoke(t, d, 0, "prepare")
}

func TestTheMetricsPortServesNothingElse(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	address := strings.Replace(d.Address, ":8900", ":8901", 1)
	d.Set("SANDBOX_METRICS_LISTEN=" + address)
	d.Start()
	for path, want := range map[string]int{"/metrics": 200, "/sessions": 404, "/status": 404, "/config": 404, "/debug/pprof/": 404} {
		reply, err := http.Get("http://" + address + path)
		check(t, err)
		body := string(given(io.ReadAll(reply.Body))(t))
		check(t, reply.Body.Close())
		equal(t, path, reply.StatusCode, want)
		equal(t, path+" has the metrics", strings.Contains(body, "\nllm_sandbox_sessions 0\n"), want == 200)
	}
}

func TestTheDaemonRefusesAPodThatIsNotSetUp(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "KUBERNETES_SERVICE_HOST=198.51.100.1", "KUBERNETES_SERVICE_PORT=443")
	if d.TryStart() == nil {
		t.Fatal("the daemon has started")
	}
	contains(t, "stderr", d.Log(), "outside the pod's limits", "Helm chart")
}
