package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestOperatorsFindTheBusySession(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	idle, busy := d.Create(lean), d.Create(lean)
	first := func(order string) string { return strings.Fields(invoke(t, d, 0, "ps -q --sort "+order).Stdout)[0] }
	equal(t, "the oldest", first("age"), idle.ID)
	busy.Exec("sleep 900 & # left behind").OK()
	wait := busy.Begin("until test -e stop; do :; done")
	eventually(t, "the busy one to lead", func() bool {
		return first("cpu") == busy.ID && first("commands") == busy.ID && described(busy).Usage.CPUsNow > 0.1
	})
	contains(t, "ps", invoke(t, d, 0, "ps").Stdout, "CPU ", "%", "/min")
	commands := parsed[api.SessionDetail](t, invoke(t, d, 0, "inspect --json "+busy.ID)).Commands
	equal(t, "commands", len(commands), 2)
	contains(t, "inspect", invoke(t, d, 0, "inspect "+busy.ID).Stdout, "% now", "Running:", "until test -e stop", "Background:", "# left behind")
	contains(t, "a wrong order", invoke(t, d, 1, "ps --sort size").Stderr, "cpu")
	busy.Write("stop", "")
	given(wait())(t).OK()

	t.Log("a drain waits for neither a session that has ended nor a hibernated one")
	busy.Do("PATCH ", `{"timeout_seconds":1}`).OK()
	idle.Do("POST /hibernate", "").OK()
	contains(t, "drain", invoke(t, d, 0, "drain --wait").Stdout, "hibernated on this host's disk, and outlast a reboot: 1")
	contains(t, "inspect", invoke(t, d, 1, "inspect "+busy.ID).Stderr, "it has ended (expired)")
	equal(t, "hibernated sessions", d.Metric(`sessions_by_state{state="hibernated"}`), 1)
	equal(t, "ready", d.Metric("ready"), 0)
}

// startPrometheus scrapes target, with a file of rules loaded. It gives a function that gives the values of a query.
func startPrometheus(t *testing.T, address, target, rules string) func(query string) []string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 500ms, scrape_timeout: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: llm-sandbox, static_configs: [{targets: [%q]}]}]`, rules, target), 0o600))
	server := exec.CommandContext(t.Context(), "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address, "--log.level=error")
	server.Dir, server.Stderr = dir, os.Stderr
	check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The test's end has killed it.
	web := http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	eventually(t, "Prometheus to start", func() bool {
		resp, err := web.Get("http://" + address + "/-/ready")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	return func(query string) (values []string) {
		resp, err := web.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {query}})
		check(t, err)
		defer resp.Body.Close()
		var answer struct {
			Error string
			Data  struct{ Result []struct{ Value [2]any } }
		}
		if check(t, json.NewDecoder(resp.Body).Decode(&answer)); answer.Error != "" {
			t.Fatalf("%s: %s", query, answer.Error)
		}
		for _, series := range answer.Data.Result {
			values = append(values, series.Value[1].(string))
		}
		return values
	}
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal(given(os.ReadFile(filepath.Join(harness.Checkout(), "packaging/dashboard.json")))(t), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".+", "$__rate_interval", "5m").Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no query")
	}
	return queries
}

func TestTheDashboardWorksInPrometheus(t *testing.T) {
	t.Parallel()
	d := harness.New(t, oneCPU(t))
	host, _, _ := strings.Cut(d.Address, ":")
	d.Set("SANDBOX_METRICS_LISTEN=" + host + ":9100")
	d.Start()
	query := startPrometheus(t, host+":9090", host+":9100", alertsFile())
	d.Session()
	busy := d.Create(lean)
	// A rate needs a series that grows between two scrapes.
	for round := range 2 {
		d.Create(lean).Delete()
		d.Do("GET /sessions/0000000000000000", "").Refused(404, api.CodeSessionNotFound)
		for range 50 {
			busy.Exec("true").OK()
		}
		eventually(t, "a scrape", func() bool { return len(query(fmt.Sprint("sum(llm_sandbox_commands_total) == ", 50*(round+1)))) > 0 })
	}
	for _, expr := range dashboardQueries(t) {
		// A scrape that was too slow leaves no values until the next.
		eventually(t, "values of "+expr, func() bool {
			values := query(expr)
			return len(values) > 0 && !slices.Contains(values, "NaN")
		})
	}
	for _, name := range []string{"ready", "sessions_memory_bytes", "sessions_cpu_seconds_total", "queue_wait_seconds_count", "call_overhead_seconds_sum"} {
		eventually(t, name+" to be above 0", func() bool { return len(query("llm_sandbox_"+name+" > 0")) == 1 })
	}
}
