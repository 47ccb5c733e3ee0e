package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var (
	alertSelector = regexp.MustCompile(`(llm_sandbox_\w+)(?:\{(.*?)\})?`)
	alertMatcher  = regexp.MustCompile(`(\w+)=~?"(.*?)"`)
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

// promtool is Prometheus's own rule engine, on made-up series and a clock that does not wait.
func TestEveryAlertFires(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	const cases = "e2e/testdata/alerts_test.yml"
	succeeds(t, nil, "promtool", "test", "rules", cases)
	text := string(given(os.ReadFile(filepath.Join(harness.Checkout(), cases)))(t))
	for alert := range alertRules(t) {
		contains(t, "the cases", text, `alertname="`+alert+`"`)
	}
}

// alertRules gives the expression of each shipped alert.
func alertRules(t *testing.T) map[string]string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Checkout(), "packaging/alerts.yml"))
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

func scrapeSeries(t *testing.T, d *harness.Daemon) []string {
	t.Helper()
	scraper := http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(d.RunDir, "admin.sock"))
		},
	}}
	resp, err := scraper.Get("http://admin/metrics")
	check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(t, err)
	equal(t, "the status of /metrics", resp.StatusCode, http.StatusOK)
	return slices.Collect(strings.Lines(string(text)))
}
