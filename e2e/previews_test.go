package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const previewsOn = "SANDBOX_PREVIEW_DOMAIN=preview.localhost"

func makePreview(s *harness.Session, body string) (p api.Preview) {
	s.Do("POST /previews", body).OK(&p)
	return p
}

func previewsOf(s *harness.Session) string {
	var list api.PreviewList
	s.Do("GET /previews", "").OK(&list)
	return fmt.Sprint(list.Previews)
}

// visitor has the URL of a preview, and no token.
type visitor struct {
	api.Preview
	t         *testing.T
	transport *http.Transport
}

// visitAt gives a visitor to whom every name means that address.
func visitAt(t *testing.T, address string, p api.Preview) visitor {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}}
	return visitor{p, t, transport}
}

func (v visitor) origin() string { return strings.TrimSuffix(v.URL, "/") }

func (v visitor) name() string {
	name, _, _ := strings.Cut(strings.TrimPrefix(v.URL, "http://"), ".")
	return name
}

// do takes headers as "Name: value".
func (v visitor) do(method, target, body string, headers ...string) siteReply {
	v.t.Helper()
	req := given(http.NewRequestWithContext(patiently(v.t), method, v.origin()+target, strings.NewReader(body)))(v.t)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := v.transport.RoundTrip(req)
	check(v.t, err)
	v.t.Cleanup(func() { _ = resp.Body.Close() })
	return siteReply{resp}
}

func (v visitor) get(target string, headers ...string) siteReply {
	v.t.Helper()
	return v.do(http.MethodGet, target, "", headers...)
}

// whole gives all of a reply but its date.
func (v visitor) whole(target string, headers ...string) string {
	v.t.Helper()
	reply := v.get(target, headers...)
	reply.Header.Del("Date")
	return fmt.Sprintln(reply.StatusCode, string(given(io.ReadAll(reply.Body))(v.t)), reply.Header)
}

// seen gives the headers that reach the server.
func (v visitor) seen(headers ...string) string {
	v.t.Helper()
	var seen struct{ Headers string }
	check(v.t, json.NewDecoder(v.get("/echo", headers...).Body).Decode(&seen))
	return seen.Headers
}

// socket opens a WebSocket, and sees that it works.
func (v visitor) socket() *websocket.Conn {
	v.t.Helper()
	socket, _, err := websocket.Dial(patiently(v.t), v.URL+"socket", &websocket.DialOptions{HTTPClient: &http.Client{Transport: v.transport}}) //nolint:bodyclose // Dial has.
	check(v.t, err)
	v.t.Cleanup(func() { _ = socket.CloseNow() })
	v.ping(socket)
	return socket
}

func (v visitor) ping(socket *websocket.Conn) {
	v.t.Helper()
	check(v.t, socket.Write(patiently(v.t), websocket.MessageText, []byte("ping")))
	_, answer, err := socket.Read(patiently(v.t))
	check(v.t, err)
	equal(v.t, "the answer", string(answer), "PING")
}

// cutBy expects that event breaks off a WebSocket, a silent reply, and one that is not being read.
func (v visitor) cutBy(what string, event func()) {
	v.t.Helper()
	socket, silent, unread := v.socket(), v.get("/endless"), v.get("/flood")
	event()
	_, _, socketErr := socket.Read(patiently(v.t))
	for _, err := range []error{socketErr, errorOf(io.ReadAll(silent.Body)), errorOf(io.Copy(io.Discard, unread.Body))} {
		if err == nil || errors.Is(err, context.DeadlineExceeded) {
			v.t.Errorf("after %s a visit ended with %v, want it cut", what, err)
		}
	}
}

func TestPreviewInABrowser(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), previewsOn, "LLM_SANDBOX_TOKEN=")
	s := d.Session()
	serveSite(t, d, s)
	s.Write("site/index.html", `<script type="module" src="/site/app.js"></script><form method="post" action="/echo"></form>`)
	s.Write("site/app.js", `const socket = new WebSocket("ws://" + location.host + "/socket")
		socket.onopen = () => socket.send("hello")
		socket.onmessage = message => document.title = message.data`)
	p, sibling, b := makePreview(s, `{"port":8000}`), makePreview(s, `{"port":8000}`), d.Browser()
	const sent = `fetch("/echo").then(reply => reply.json()).then(seen => seen.headers)`

	b.Open(p.URL + "headers?" + url.Values{
		"Location": {"http://localhost:8000/site/index.html"}, "Set-Cookie": {"login=1; Domain=preview.localhost; Path=/; HttpOnly"},
	}.Encode())
	equal(t, "where the redirect led", b.Eval("location.href"), p.URL+"site/index.html")
	b.Until(`document.title == "HELLO"`)
	b.Eval(`document.cookie = "mine=2; path=/"`)
	contains(t, "a script's request", b.Eval(sent), "Cookie: login=1; a=b; mine=2", "Host: localhost:8000", "Referer: http://localhost:8000/site/index.html")
	equal(t, "the API, from the page", b.Eval(`fetch("/sessions", {method: "POST"}).then(reply => reply.json()).then(seen => seen.line)`), "POST /sessions HTTP/1.1")
	b.Eval(`fetch("http://preview.localhost:8900/sessions", {method: "POST", mode: "no-cors"}).then(() => 0)`)
	equal(t, "sessions that a page has made", len(d.Records("session created")), 1)
	equal(t, "reading a sibling", b.Eval(`fetch("`+sibling.URL+`echo").then(() => "read", () => "refused")`), "refused")
	b.Eval("document.forms[0].submit()")
	b.Until(`document.body.innerText.includes("Origin: http://localhost:8000")`)

	b.Open(sibling.URL + "echo") // The site's WebSocket would set a cookie of its own there.
	lacks(t, "a sibling's request", b.Eval(sent), "Cookie")
}

func TestPreviewGuards(t *testing.T) {
	t.Parallel()
	const previous = "the-previous-token"
	d := start(t, oneCPU(t), previewsOn, "SANDBOX_NODE_ID=a1", "SANDBOX_LOG_LEVEL=debug", "LLM_SANDBOX_PREVIOUS_TOKEN="+previous)
	s := d.Session()
	serveSite(t, d, s)
	v, bearer := visitAt(t, d.Address, makePreview(s, `{"port":8000}`)), "Authorization: Bearer "+d.Token
	equal(t, "the form of "+v.URL, regexp.MustCompile(`^http://a1[0-9a-f]{32}\.preview\.localhost:8900/$`).MatchString(v.URL), true)
	lacks(t, "the URL", v.URL, s.ID[2:], v.PreviewID[2:])

	t.Log("what reaches the server")
	var seen struct{ Line, Body string }
	sent := strings.Repeat("x", 1<<20)
	check(t, json.NewDecoder(v.do(http.MethodPost, "//a%2Fb/../c/?q=1%202;r", sent).Body).Decode(&seen))
	equal(t, "the request", seen.Line+seen.Body, "POST //a%2Fb/../c/?q=1%202;r HTTP/1.1"+sent)
	for _, credentials := range [][]string{{bearer}, {"Authorization: bearer  " + previous}, {"Authorization: " + d.Token}, {"Authorization: Basic YTpi", bearer}} {
		lacks(t, "headers", v.seen(credentials...), d.Token, previous)
	}
	contains(t, "headers", v.seen("Authorization: Bearer the-apps-own", "Cookie: a=b", "Origin: http://other.example"),
		"Authorization: Bearer the-apps-own", "Cookie: a=b", "Origin: http://other.example")
	lacks(t, "headers", v.seen("Origin: "+v.origin(), "Referer: "+v.URL, "X-Forwarded-Host: "+v.name(), "X-Forwarded-Ssl: on"), v.name(), "X-Forwarded")

	t.Log("what leaves it")
	const hostile = "Set-Cookie: a=b; Domain=hostile\r\nX-Accel-Redirect: hostile\r\nClear-Site-Data: hostile\r\nReferrer-Policy: hostile\r\n"
	reply := v.get("/raw?" + url.PathEscape("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"+hostile+"\r\n0\r\n"+hostile+"X-Mine: kept\r\n\r\n"))
	given(io.ReadAll(reply.Body))(t)
	lacks(t, "headers", fmt.Sprint(reply.Header), "hostile")
	contains(t, "headers", fmt.Sprint(reply.Header), "Set-Cookie:[a=b]", "Referrer-Policy:[same-origin]")
	equal(t, "trailers", fmt.Sprint(reply.Trailer), "map[X-Mine:[kept]]")

	t.Log("what refusals tell")
	unknown := v.whole("/", "Host: a1.preview.localhost")
	contains(t, "an unknown preview", unknown, "404 Not Found")
	for _, host := range []string{v.PreviewID, s.ID, v.name()[:33], "www." + v.name()} {
		equal(t, "the API at "+host, v.whole("/sessions/"+s.ID, "Host: "+host+".Preview.Localhost.:1", bearer), unknown)
	}
	contains(t, "the API at the domain itself", v.whole("/sessions/"+s.ID, "Host: preview.localhost:8900", bearer), "200", s.ID)
	idle := visitAt(t, d.Address, makePreview(s, `{"port":8001}`))
	for _, failure := range []string{idle.whole("/"), v.whole("/raw?" + v.name() + "%0D%0A%0D%0A")} {
		contains(t, "a failure", failure, "502 The server behind")
		lacks(t, "a failure", failure, s.ID)
	}
	lacks(t, "the metrics", d.AdminDo("GET /metrics", "").OK().Body, "backend_error", "port_not_listening")
	v.do("X"+v.name(), "/"+v.name(), "")

	t.Log("the owner's calls")
	for _, body := range []string{``, `{"port":0}`, `{"port":65536}`, `{"port":"web"}`, `{"port":null}`, `{"port":80,"wake":"maybe"}`} {
		s.Do("POST /previews", body).Refused(422, api.CodeInvalidRequest)
	}
	other := d.Create(lean)
	other.Do("DELETE /previews/"+v.PreviewID, "").OK()
	equal(t, "the list", previewsOf(s), fmt.Sprint([]api.Preview{v.Preview, idle.Preview}))
	for range api.MaxPreviews - 2 {
		makePreview(s, `{"port":8000}`)
	}
	s.Do("POST /previews", `{"port":8000}`).Refused(429, api.CodeLimitReached, "16 previews")
	for _, path := range []string{"/metrics", "/sessions", "/sessions/" + s.ID} {
		lacks(t, path, d.AdminDo("GET "+path, "").OK().Body, v.name())
	}

	t.Log("the end")
	s.Do("DELETE /previews/"+idle.PreviewID, "").OK()
	sibling := visitAt(t, d.Address, makePreview(s, `{"port":8000}`))
	spared := sibling.socket()
	v.cutBy("a revocation", func() { s.Do("DELETE /previews/"+v.PreviewID, "").OK() })
	s.Do("DELETE /previews/"+v.PreviewID, "").OK()
	equal(t, "a revoked preview", v.whole("/"), unknown)
	sibling.ping(spared)
	sibling.cutBy("the session's end", s.Delete)
	equal(t, "a preview of a session that has ended", sibling.whole("/"), unknown)
	contains(t, "the log", d.Log(), `"route":"preview"`)
	lacks(t, "the log", d.Log(), v.name(), idle.name(), sibling.name())
}

func TestVisitorsHaveABudgetOfTheirOwn(t *testing.T) {
	t.Parallel()
	d := start(t, previewsOn)
	s := d.Session()
	w := serveSite(t, d, s)
	v := visitAt(t, d.Address, makePreview(s, `{"port":8000}`))
	for range ingress.MaxVisits {
		equal(t, "a visit", given(bufio.NewReader(v.get("/endless").Body).ReadString('\n'))(t), "first\n")
	}
	for range api.MaxStreams {
		equal(t, "a stream of the owner's", w.get("/endless").StatusCode, http.StatusOK)
	}
	s.Exec("echo commands go on").Prints("commands go on\n")

	// No visitor has hung up, so only the revocation can have made room.
	s.Do("DELETE /previews/"+v.PreviewID, "").OK()
	visitAt(t, d.Address, makePreview(s, `{"port":8000}`)).socket()
}

func TestPreviewsFollowTheirSession(t *testing.T) {
	t.Parallel()
	d := start(t, previewsOn)
	req := lean
	req.RenewOnUse, req.OnTimeout = true, api.OnTimeoutHibernate
	s := d.Create(req)
	serveSite(t, d, s)
	describe := func() (described api.Session) {
		s.Do("GET ", "").OK(&described)
		return described
	}
	v, waking := visitAt(t, d.Address, makePreview(s, `{"port":8000}`)), visitAt(t, d.Address, makePreview(s, `{"port":8000,"wake":true}`))

	t.Log("renewal")
	var before api.Session
	s.Do("PATCH ", `{"timeout_seconds":900}`).OK(&before)
	v.socket()
	equal(t, "the deadline after a visit", describe().ExpiresAt, before.ExpiresAt)
	waking.socket()
	renewed := describe().ExpiresAt
	equal(t, "a visit with wake renews", renewed.After(before.ExpiresAt), true)
	eventually(t, "an open WebSocket to renew", func() bool { return describe().ExpiresAt.After(renewed) })

	t.Log("a snapshot")
	var snapshot api.Snapshot
	v.cutBy("a snapshot", func() { s.Do("POST /snapshots", "").OK(&snapshot) })
	v.socket()
	fork := d.Create(api.CreateRequest{Snapshot: snapshot.SnapshotID})
	equal(t, "the previews of a fork", previewsOf(fork), "[]")
	fork.Delete()
	d.Do("DELETE /snapshots/"+snapshot.SnapshotID, "").OK()

	t.Log("a hibernation")
	waking.cutBy("a hibernation", func() { s.Do("POST /hibernate", "").OK() })
	contains(t, "a visit to a hibernated session", v.whole("/"), "503 This preview is paused")
	revoked := visitAt(t, d.Address, makePreview(s, `{"port":8000,"wake":true}`))
	s.Do("DELETE /previews/"+revoked.PreviewID, "").OK()
	d.Kill()
	d.Restart()
	equal(t, "a revoked preview after a crash", revoked.get("/").StatusCode, http.StatusNotFound)
	equal(t, "the list", previewsOf(s), fmt.Sprint([]api.Preview{v.Preview, waking.Preview}))
	equal(t, "the state", describe().State, api.StateHibernated)
	check(t, waking.socket().CloseNow()) // It would put off the timeout below.
	equal(t, "the state after a visit with wake", describe().State, api.StateRunning)

	t.Log("a timeout")
	v.cutBy("a timeout", func() {
		s.Do("PATCH ", `{"timeout_seconds":1}`).OK()
		eventually(t, "the session to hibernate", func() bool { return describe().State == api.StateHibernated })
	})
	equal(t, "a visit after the timeout", v.get("/").StatusCode, http.StatusServiceUnavailable)
	s.Do("PATCH ", `{"timeout_seconds":900}`).OK()
	waking.socket()

	t.Log("a restart")
	v.cutBy("a stop", d.Restart)
	v.socket()

	t.Log("no domain")
	d.Set("SANDBOX_PREVIEW_DOMAIN")
	d.Restart()
	s.Do("POST /previews", `{"port":8000}`).Refused(400, api.CodeNotSupported, "SANDBOX_PREVIEW_DOMAIN")
	s.Do("DELETE /previews/"+waking.PreviewID, "").OK()
	equal(t, "the list", previewsOf(s), fmt.Sprint([]api.Preview{{PreviewID: v.PreviewID, Port: 8000}}))

	d.Stop()
	d.Start("--dev")
	equal(t, "the list with --dev", previewsOf(s), fmt.Sprint([]api.Preview{{PreviewID: v.PreviewID, URL: "http://" + v.name() + ".localhost:8900/", Port: 8000}}))
}
