package harness

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// E2BReleases names the releases of E2B's SDKs that e2e/testdata/e2b/sdks pins.
var E2BReleases = []string{"current", "old"}

var e2bSDKs = sync.OnceValues(func() (string, error) { return fromCache("e2b-sdks.sh") })

// E2BSDK gives the folder in which a release of the SDKs is installed.
func E2BSDK(t testing.TB, release string) string {
	t.Helper()
	Require(t)
	folder, err := e2bSDKs()
	check(t, err)
	return filepath.Join(folder, release)
}

// E2BEnv points E2B's SDKs at the daemon, with its key, and leaves them no address of E2B's own.
func (d *Daemon) E2BEnv() []string {
	url := "http://" + d.Address
	return []string{
		"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_VOLUME_API_URL=" + url, "E2B_DOMAIN=e2b.invalid",
		"E2B_API_KEY=e2b_" + strings.TrimPrefix(d.Token, "llmsbx_"),
	}
}

// AdoptAll is Adopt for every session that the daemon has now.
func (d *Daemon) AdoptAll() {
	d.t.Helper()
	list, err := d.Admin().Sessions(context.Background())
	check(d.t, err)
	for _, s := range list.Sessions {
		d.Adopt(s.SessionID)
	}
}

// E2B is Do for a route of E2B's protocol, which openapi.yaml does not describe. It sends the key as their SDKs do.
func (d *Daemon) E2B(route, body string, headers ...string) Reply {
	d.t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: Patience}
	if d.host != nil {
		transport.DialContext = d.host.dial
	}
	reply := d.send(transport, route, strings.NewReader(body), append([]string{"Authorization:", "X-Api-Key: " + d.Token}, headers...))
	reply.request += " " + body[:min(len(body), 200)]
	return reply
}
