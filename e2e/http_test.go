package e2e

import (
	"io"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var sessionRoutes = []string{"POST /exec", "POST /run", "PUT /files", "GET /files?path=f", "GET /files/list"}

// anyCall is a valid body for each of sessionRoutes.
const anyCall = `{"command":"true","code":"pass","path":"f","content":""}`

func TestTokenGuardsAllButTheProbes(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Attach("0123456789abcdef")
	for _, value := range []string{"", "Bearer", "Bearer wrong", "Bearer " + d.Token + "x", "Basic " + d.Token, d.Token} {
		header := "Authorization: " + value
		d.Do("POST /sessions", "{}", header).Refused(401, api.CodeUnauthorized)
		s.Do("DELETE ", "", header).Refused(401, api.CodeUnauthorized)
		for _, route := range sessionRoutes {
			s.Do(route, anyCall, header).Refused(401, api.CodeUnauthorized)
		}
	}
	for _, probe := range []string{"GET /healthz", "GET /readyz"} {
		var health api.Health
		d.Do(probe, "", "Authorization:").OK(&health)
		equal(t, probe, health, api.Health{OK: true, Provider: "gvisor"})
	}
}

func TestWithoutAToken(t *testing.T) {
	t.Parallel()
	d := start(t, "LLM_SANDBOX_TOKEN=")
	d.Session().Exec("true").OK()
	d.Do("POST /sessions", "{}", "Origin: http://site.example").Refused(403, api.CodeBrowserRefused)
}

func TestUnknownSessionsAndRoutes(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, route := range sessionRoutes {
		d.Attach("0123456789abcdef").Do(route, anyCall).Refused(404, api.CodeSessionNotFound, "no such session: 0123456789abcdef")
		for _, id := range []string{"short", "0123456789ABCDEF", "0123456789abcdef0"} {
			d.Attach(id).Do(route, anyCall).Refused(422, api.CodeInvalidRequest)
		}
	}
	d.Do("DELETE /sessions/short", "").Refused(422, api.CodeInvalidRequest)
	d.Do("GET /nowhere", "").Refused(404, api.CodeRouteNotFound)
	d.Do("GET /sessions", "").Refused(405, api.CodeMethodNotAllowed)
}

func TestLenientBodies(t *testing.T) {
	t.Parallel()
	d := start(t)
	var created api.Created
	d.Do("POST /sessions", `{"image":null,"timeout_seconds":"300","network":"false","memory_mb":256.0,"cpus":"1","extra":[1]}`).OK(&created)
	s := d.Attach(created.SessionID)
	for _, timeout := range []string{`"30"`, "30.0", "99999999"} {
		var result api.Result
		s.Do("POST /exec", `{"command":"echo hi","extra":{},"timeout_seconds":`+timeout+`}`).OK(&result)
		equal(t, "stdout", result.Stdout, "hi\n")
	}
	s.Do("POST /run", `{"language":"python","code":"pass"}`).OK()
}

func TestInvalidRequests(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	for _, tc := range []struct{ route, body, loc string }{
		{"POST /sessions", `{"timeout_seconds":0}`, "body.timeout_seconds"},
		{"POST /sessions", `{"memory_mb":"SECRET"}`, "body.memory_mb"},
		{"POST /sessions", `{"cpus":"NaN"}`, "body.cpus"},
		{"POST /sessions", `{"cpus":NaN}`, "body"},
		{"POST /sessions", `{"SECRET`, "body"},
		{"POST /sessions", `["SECRET"]`, "body"},
		{"POST /sessions", `{"network":true,"allowed_hosts":["SECRET"]}`, "body.allow_hosts"},
		{"PATCH ", `{"allowHosts":[]}`, "body.allow_hosts"},
		{"POST /exec", `{}`, "body.command"},
		{"POST /exec", `{"command":["SECRET"]}`, "body.command"},
		{"POST /exec", `{"command":"SECRET","timeout_seconds":-1}`, "body.timeout_seconds"},
		{"POST /exec", `{"command":"SECRET","timeout_seconds":1.5}`, "body.timeout_seconds"},
		{"POST /run", `{"code":"","language":"SECRET"}`, "body.language"},
		{"PUT /files", `{"path":"","content":"SECRET"}`, "body.path"},
		{"PUT /files", `{"path":"f","content":"","encoding":"SECRET"}`, "body.encoding"},
		{"PUT /files", `{"path":"f","content":"SECRET!","encoding":"base64"}`, "body.content"},
		{"GET /files", "", "query.path"},
		{"GET /files?path=", "", "query.path"},
		{"GET /files?path=SECRET&max_bytes=0", "", "query.max_bytes"},
	} {
		do := s.Do
		if tc.route == "POST /sessions" {
			do = d.Do
		}
		reply := do(tc.route, tc.body)
		reply.Refused(422, api.CodeInvalidRequest, tc.loc)
		lacks(t, "the reply", reply.Body, "SECRET")
	}
}

func TestBodyTooLarge(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_REQUEST_BYTES=100", "SANDBOX_NETWORK=0")
	fits := `{"network":true}` + strings.Repeat(" ", 84)
	d.Do("POST /sessions", fits).Refused(400, api.CodeNetworkDisabled)
	d.Do("POST /sessions", " "+fits).Refused(413, api.CodeRequestTooLarge, "SANDBOX_MAX_REQUEST_BYTES")
	chunked := io.MultiReader(strings.NewReader(" " + fits))
	d.Stream("POST /sessions", chunked).Refused(413, api.CodeRequestTooLarge, "SANDBOX_MAX_REQUEST_BYTES")
}

func TestDocs(t *testing.T) {
	t.Parallel()
	d := start(t)
	d.Do("GET /docs", "", "Authorization:").Refused(404, api.CodeRouteNotFound)
	d.Do("GET /openapi.json", "", "Authorization:").Refused(404, api.CodeRouteNotFound)

	d.Set("SANDBOX_EXPOSE_DOCS=1")
	d.Restart()
	var spec struct{ Paths map[string]any }
	d.Do("GET /openapi.json", "", "Authorization:").OK(&spec)
	page := d.Do("GET /docs", "", "Authorization:").OK().Body
	if spec.Paths["/sessions"] == nil {
		t.Errorf("openapi.json has the paths %v", spec.Paths)
	}
	contains(t, "the page", page, "/sessions/{id}/exec")
	equal(t, "what the page loads from elsewhere", regexp.MustCompile(`(src=|<link[^>]*href=|url\()["']?(https?:)?//\S*`).FindString(page), "")
}

func TestProbesFollowContainerd(t *testing.T) {
	d := start(t)
	d.Containerd.Stop(t, syscall.SIGTERM)
	d.Do("GET /healthz", "").OK()
	eventually(t, "/readyz to notice", func() bool { return d.Do("GET /readyz", "").Status != 200 })
	d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, "containerd")
	d.Do("POST /sessions", "{}").Refused(502, api.CodeBackend, "containerd")

	d.Containerd.Start(t)
	eventually(t, "/readyz to recover", func() bool { return d.Do("GET /readyz", "").Status == 200 })
	d.Session().Exec("true").OK()
}
