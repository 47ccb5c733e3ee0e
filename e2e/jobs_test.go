package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestAnalystJob(t *testing.T) {
	t.Parallel()
	pythonTests(t, "test_analyst.py", callerEnv(start(t, oneCPU(t)))...)
}

// pricelist cannot be installed without root's capabilities: it adds an account, gives that a folder, and acts as it.
var pricelist = []harness.Deb{{
	Name:  "pricelist-tools",
	Files: map[string]string{"usr/bin/print-prices": "#!/bin/sh\necho '{\"tea\": 3, \"cake\": 4}'\n"},
}, {
	Name: "pricelist", Depends: "pricelist-tools",
	Postinst: `useradd --system pricelist
		mkdir /var/lib/pricelist
		chown pricelist: /var/lib/pricelist
		runuser -u pricelist -- sh -c 'print-prices > /var/lib/pricelist/prices.json'`,
}}

func TestCoderJob(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.ServeApt(pricelist...)
	d := w.Start(oneCPU(t), previewsOn)
	// The coder runs on the world's host, since nothing else reaches the daemon.
	coder := func(test, env string) string {
		t.Helper()
		folder := filepath.Join(harness.Checkout(), "e2e", "testdata", "python")
		got := d.Invoke(harness.Invocation{
			Program: systemPython, Env: append(callerEnv(d), env),
			Args: []string{"-B", "-W", "error", "-m", "unittest", "discover", "-s", folder, "-p", "test_coder.py", "-k", test},
		})
		if got.Code != 0 || !strings.Contains(got.Stderr, "Ran 1 test") {
			t.Fatalf("%s: exit code %d\n%s", test, got.Code, got.Stderr)
		}
		return strings.TrimSpace(got.Stdout)
	}
	id, url, _ := strings.Cut(coder("test_before_the_visit", "APT_SOURCE="+harness.AptSource), " ")
	d.Adopt(id)

	// The page's script sends an order over a WebSocket. The bill has the cookie, and the sum that the fixed code gives.
	browser := d.Browser()
	browser.Open(url)
	browser.Until(`document.body.innerText != ""`)
	equal(t, "the page", browser.Eval("document.body.innerText"), "customer=ada owes 10")

	coder("test_after_the_visit", "SESSION="+id)
	equal(t, "a revoked preview", browser.Eval(`fetch("/till.js", {cache: "no-store"}).then(reply => reply.status)`), "404")
}
