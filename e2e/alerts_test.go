package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var (
	alertSelector = regexp.MustCompile(`(llm_sandbox_\w+)(?:\{(.*?)\})?`)
	alertMatcher  = regexp.MustCompile(`(\w+)=~?"(.*?)"`)
	alertWait     = regexp.MustCompile(`for: \d+[mh]`)
	alertGrouping = regexp.MustCompile(`by \((.*?)\)`)
)

// An alert on a series that does not exist is silent for ever.
func TestAlertsNameServedSeries(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	d.Session()
	d.Do("POST /sessions", "{}").Refused(429, api.CodeTooManySessions)
	series := scrapeSeries(t, d)
	served := func(name, label string) bool {
		return slices.ContainsFunc(series, func(line string) bool {
			return line[:strings.IndexAny(line, "{ ")] == name && strings.Contains(line, label)
		})
	}
	// A refusal's series begins with the first one, and only a broken host gives these.
	faults := []api.Code{api.CodeOverloaded, api.CodeNotReady, api.CodeBackend, api.CodeInternal, api.CodePeerUnavailable}

	for alert, expr := range alertRules(t) {
		selectors := alertSelector.FindAllStringSubmatch(expr, -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no metric", alert)
		}
		for _, selector := range selectors {
			name, labels := selector[1], []string{""}
			for _, matcher := range alertMatcher.FindAllStringSubmatch(selector[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					if matcher[1] != "code" || !slices.Contains(faults, api.Code(value)) {
						labels = append(labels, matcher[1]+`="`+value+`"`)
					}
				}
			}
			for _, grouping := range alertGrouping.FindAllStringSubmatch(expr, -1) {
				for label := range strings.SplitSeq(grouping[1], ", ") {
					if label != "instance" { // Prometheus adds that one.
						labels = append(labels, label+"=")
					}
				}
			}
			for _, label := range labels {
				if !served(name, label) {
					t.Errorf("%s: the daemon serves no %s{%s}", alert, name, label)
				}
			}
		}
	}
}

// Each alert is set off by its real cause. The rules wait for a second, in place of minutes or hours.
func TestEveryAlertFiresInPrometheus(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).New(oneCPU(t), "SANDBOX_PYTHON_PRELOAD=none", "SANDBOX_MAX_SESSIONS=2", "SANDBOX_NODE_ID=1")
	d.Start()
	rules := filepath.Join(t.TempDir(), "alerts.yml")
	check(t, os.WriteFile(rules, alertWait.ReplaceAll(given(os.ReadFile(alertsFile()))(t), []byte("for: 1s")), 0o600))
	// Prometheus is outside the daemon's world.
	relay := httptest.NewServer(&httputil.ReverseProxy{
		Transport: adminTransport(d),
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "admin"}) },
	})
	t.Cleanup(relay.Close)
	host, _, _ := strings.Cut(d.Address, ":")
	query := startPrometheus(t, host+":9090", relay.Listener.Addr().String(), rules)
	eventually(t, "a scrape", func() bool { return len(query("up == 1")) == 1 })

	unseen := alertRules(t)
	firing := func(alert string) bool { return len(query(`ALERTS{alertstate="firing", alertname="`+alert+`"}`)) > 0 }
	// fires repeats the cause until the alert fires.
	fires := func(alert string, cause func()) {
		t.Helper()
		// Earlier causes can make a session busy, and other tests fill the disk.
		if alert != "SandboxBusySession" && alert != "SandboxDiskFilling" {
			equal(t, alert+" fires before its cause", firing(alert), false)
		}
		eventually(t, alert+" to fire", func() bool { cause(); return firing(alert) })
		delete(unseen, alert)
	}
	reload := func(setting string) {
		d.WriteEnv(setting)
		invoke(t, d, 0, "reload")
	}
	s, once := d.Create(api.CreateRequest{MemoryMB: 128, Network: true}), sync.OnceFunc
	fires("SandboxHostFull", once(func() { d.Create(lean) }))
	fires("SandboxHostRefusing", func() { d.Do("POST /sessions", leanBody).Refused(429, api.CodeTooManySessions) })
	fires("SandboxMemoryKills", once(func() {
		for range 6 {
			s.Exec("tail /dev/zero").Ends(api.StatusOutOfMemory, 137)
		}
	}))
	fires("SandboxTimeouts", once(func() {
		var calls sync.WaitGroup
		for range 11 {
			calls.Go(func() {
				_, _ = d.Client().Session(s.ID).Exec(t.Context(), api.ExecRequest{Command: "sleep 60", TimeoutSeconds: 1})
			})
		}
		calls.Wait()
	}))
	fires("SandboxDeniedConnections", once(func() { expect(t, s, refused, slices.Repeat([]string{tcp(harness.Private, 80)}, 101)...) }))
	loop := func() {
		for range 50 {
			s.Send(api.ExecRequest{Context: "loop", Command: ":"}).OK()
		}
	}
	fires("SandboxRunSpike", loop)
	fires("SandboxBusySession", loop)
	reload("SANDBOX_PEERS=1=http://" + d.Address + ",2=http://" + host + ":1")
	fires("SandboxPeerUnreachable", func() { d.Do("GET /sessions/2000000000000000", "").Refused(503, api.CodePeerUnavailable) })
	fires("SandboxDiskFilling", once(func() { reload(fmt.Sprint("SANDBOX_MIN_FREE_MB=", int(d.Metric("disk_free_bytes")*0.75)>>20)) }))
	fires("SandboxLeftDraining", once(func() { invoke(t, d, 0, "drain") }))
	for alert := range unseen {
		t.Errorf("nothing here sets off %s", alert)
	}
}

// promtool runs the rules unchanged, on made-up series and a clock that does not wait.
func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	const cases = "e2e/testdata/alerts_test.yml"
	succeeds(t, nil, "promtool", "test", "rules", cases)
	text := string(given(os.ReadFile(filepath.Join(harness.Checkout(), cases)))(t))
	for alert := range alertRules(t) {
		contains(t, "the cases", text, `alertname="`+alert+`"`)
	}
}

func alertsFile() string { return filepath.Join(harness.Checkout(), "packaging/alerts.yml") }

// alertRules gives the expression of each shipped alert.
func alertRules(t *testing.T) map[string]string {
	t.Helper()
	text, err := os.ReadFile(alertsFile())
	check(t, err)
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	check(t, yaml.Unmarshal(text, &file))
	rules := map[string]string{}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			rules[rule.Alert] = rule.Expr
		}
	}
	if len(rules) == 0 {
		t.Fatal("alerts.yml has no rules")
	}
	return rules
}

func adminTransport(d *harness.Daemon) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(d.RunDir, "admin.sock"))
		},
	}
}

func scrapeSeries(t *testing.T, d *harness.Daemon) []string {
	t.Helper()
	scraper := http.Client{Timeout: harness.Patience, Transport: adminTransport(d)}
	resp, err := scraper.Get("http://admin/metrics")
	check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(t, err)
	equal(t, "the status of /metrics", resp.StatusCode, http.StatusOK)
	return slices.Collect(strings.Lines(string(text)))
}
