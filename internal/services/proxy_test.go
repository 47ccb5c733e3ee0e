package services

import (
	"bufio"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

const (
	secret = "Bearer sk-secret"
	origin = "http://127.0.0.1:15400"
)

// rig is a proxy with one route, to an upstream whose path is /v1.
type rig struct {
	t        *testing.T
	proxy    Proxy
	route    Route
	service  config.Service
	upstream *httptest.Server
	contacts atomic.Int32
	log      strings.Builder
	serving  sync.WaitGroup
}

func newRig(t *testing.T, upstream http.HandlerFunc) *rig {
	r := &rig{t: t, proxy: Proxy{Observe: func(string, int) {}}}
	r.upstream = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.contacts.Add(1)
		upstream(w, req)
	}))
	t.Cleanup(r.upstream.Close)
	t.Cleanup(r.serving.Wait)
	r.service = config.Service{
		URL:     url.URL{Scheme: "http", Host: r.upstream.Listener.Addr().String(), Path: "/v1"},
		Headers: map[string]string{"Authorization": secret, "X-Api-Key": secret}, Methods: []string{"GET", "POST"},
	}
	r.route = Route{
		Name: "model", Origin: origin, Requests: rate.NewLimiter(rate.Inf, 0), Log: slog.New(slog.NewTextHandler(&r.log, nil)),
		Admit: func() (*config.Service, context.Context, error) { return &r.service, t.Context(), nil },
	}
	return r
}

// send writes raw text on a new connection.
func (r *rig) send(text string) (net.Conn, *bufio.Reader) {
	near, far := net.Pipe()
	r.serving.Go(func() { r.proxy.Serve(r.t.Context(), far, r.route) })
	r.serving.Go(func() { _, _ = io.WriteString(near, text) }) // A refusal may come before the end.
	return near, bufio.NewReader(near)
}

type reply struct {
	status           int
	header, trailers http.Header
	body             string
}

func (r *rig) ask(line string, headers ...string) reply {
	r.t.Helper()
	conn, replies := r.send(line + " HTTP/1.1\r\nHost: elsewhere.example\r\n" + strings.Join(append(headers, "\r\n"), "\r\n"))
	defer conn.Close()
	got, err := http.ReadResponse(replies, nil)
	check(r.t, err)
	defer got.Body.Close()
	body, err := io.ReadAll(got.Body)
	check(r.t, err)
	return reply{got.StatusCode, got.Header, got.Trailer, string(body)}
}

func (r *rig) refused(got reply, status int, mention string) {
	r.t.Helper()
	var body struct{ Error struct{ Message string } }
	_ = json.Unmarshal([]byte(got.body), &body) // Then the message is empty.
	message := body.Error.Message
	if got.status != status || !strings.Contains(message, "service model") || !strings.Contains(message, mention) ||
		strings.Contains(message, "127.0.0.1") || strings.Contains(message, secret) {
		r.t.Errorf("got %d %s, want %d with %q", got.status, got.body, status, mention)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func echoTarget(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.RequestURI) }

func TestNoRequestLeavesTheUpstreamsPath(t *testing.T) {
	r := newRig(t, echoTarget)
	for _, path := range []string{
		"/v1/../admin", "/v1/..", "/v1/./x", "/v1/%2e%2e/admin", "/v1/.%2E/admin", "/v1/x%2f..%2f..%2fadmin", "/v1/%252e%252e/admin",
		"/v1/..%252fadmin", `/v1/..\admin`, "/v1/..%5cadmin", "/v1/..;/admin", "/v1/..%3b/admin", "/v1//x", "//v1/x", "/v1/..%20/admin",
		"/v1/..%00/admin", "/v1/%c0%ae%c0%ae/admin", "/v1/..%3f", "/v1/..#", "/v1/%25u002e%25u002e/admin",
	} {
		r.refused(r.ask("GET "+path), 400, "dot segment")
	}
	for _, path := range []string{"/", "/admin", "/v1x", "/v", "/V1/x", "/v1%2fx", "/admin?/v1/"} {
		r.refused(r.ask("GET "+path), 403, "below /v1/")
	}
	for _, target := range []string{r.upstream.URL + "/v1/x", "http:v1", "*"} {
		r.refused(r.ask("GET "+target), 400, "not a proxy")
	}
	if n := r.contacts.Load(); n != 0 {
		t.Errorf("the upstream got %d requests", n)
	}
	for _, target := range []string{"/v1", "/v1/", "/v1/@scope%2fname", "/v1/a..b/.well-known", "/v1/torch-2.0%2Bcpu.whl", "/v1/x?a=../;b&c=%zz"} {
		if got := r.ask("GET " + target); got.body != r.service.URL.Host+target {
			t.Errorf("%s arrived as %s", target, got.body)
		}
	}
}

func TestTunnelsAndEchoesAreRefused(t *testing.T) {
	r := newRig(t, echoTarget)
	for _, line := range []string{"CONNECT " + r.service.URL.Host, "CONNECT /v1", "TRACE /v1", "TRACK /v1", "trace /v1", "DELETE /v1", "OPTIONS *"} {
		r.refused(r.ask(line), 405, "GET, POST")
	}
	r.refused(r.ask("GET /v1", "Connection: Upgrade", "Upgrade: WebSocket"), 501, "WebSockets")
	if got := r.ask("GET /v1", "X-Large: "+strings.Repeat("x", 2*maxHeaderBytes)); got.status != 431 || r.contacts.Load() != 0 {
		t.Errorf("large headers got %d, and the upstream %d requests", got.status, r.contacts.Load())
	}
}

func TestTheSandboxCannotChangeOrStripAnAddedHeader(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	r.route.Headers = map[string]string{"x_api_key": "the caller's", "X-User": "ann", "X-Target": "elsewhere"}
	r.service.Headers["X-Target"] = ""
	got := r.ask("GET /v1", "Authorization: mine", "X-API-KEY: mine", "X_Api_Key: mine", "X-User: bob", "Accept: text/plain",
		"Connection: Authorization, X-User, Upgrade", "Upgrade: h2c", "Te: trailers", "Forwarded: host=x", "X-Forwarded-For: x",
		"X-Forwarded-Prefix: /x", "X_Original_URL: /admin", "X-HTTP-Method-Override: TRACE", "X-Override-URL: /admin", "Destination: /admin",
		"X-Client-IP: x", "True-Client-IP: x", "X-Originating-IP: x", "Sudo: root", "Impersonate-User: root", "X_Target: elsewhere")
	if want := "Accept: text/plain\r\nAuthorization: " + secret + "\r\nX-Api-Key: " + secret + "\r\nX-User: ann\r\n"; got.body != want {
		t.Errorf("the upstream got\n%swant\n%s", got.body, want)
	}
}

func TestNoHeaderOfAReplyCarriesACredential(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Set-Cookie", "Authorization", "X-Api-Key", "Authentication-Info"} {
			w.Header().Set(name, secret)
		}
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Late")
		w.Header().Set("X-Request-Id", "7")
		fmt.Fprint(w, "body")
		w.Header().Set("X-Late", secret)
		w.Header().Set(http.TrailerPrefix+"Set-Cookie", secret)
	})
	if got := r.ask("GET /v1"); got.status != 200 || got.header.Get("X-Request-Id") != "7" || strings.Contains(fmt.Sprint(got), secret) {
		t.Errorf("got %v", got)
	}
}

func TestRedirectsAreRewrittenAndNeverFollowed(t *testing.T) {
	other := newRig(t, echoTarget)
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.URL.Query().Get("to"))
		w.WriteHeader(http.StatusFound)
	})
	cases := map[string]string{
		r.upstream.URL + "/v1/a%2fb?c=d#e":               origin + "/v1/a%2fb?c=d#e",
		"https://me:pw@" + r.service.URL.Host + "/v1":    origin + "/v1",
		"https://me:pw@" + r.service.URL.Host + "/login": "https://" + r.service.URL.Host + "/login",
		"/v1x":                      r.upstream.URL + "/v1x",
		"next/":                     origin + "/v1/next/",
		other.upstream.URL + "/v1/": other.upstream.URL + "/v1/",
	}
	for to, want := range cases {
		if got := r.ask("GET /v1/x?to=" + url.QueryEscape(to)); got.status != 302 || got.header.Get("Location") != want {
			t.Errorf("to %s: got %d %s, want %s", to, got.status, got.header.Get("Location"), want)
		}
	}
	if int(r.contacts.Load()) != len(cases) || other.contacts.Load() != 0 {
		t.Error("a redirect was followed")
	}
}

func TestBodiesStreamBothWaysUntilTheRightEnds(t *testing.T) {
	ended := make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	})
	right, revoke := context.WithCancel(t.Context())
	defer revoke()
	r.route.Admit = func() (*config.Service, context.Context, error) { return &r.service, right, right.Err() }
	conn, replies := r.send("POST /v1 HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n")
	got, err := http.ReadResponse(replies, nil)
	check(t, err)
	defer got.Body.Close()
	fmt.Fprint(conn, "2\r\nb\n\r\n")
	echoed := make([]byte, 4)
	if _, err := io.ReadFull(got.Body, echoed); string(echoed) != "a\nb\n" {
		t.Fatalf("got %q, %v", echoed, err)
	}
	revoke()
	if _, err := io.ReadAll(got.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a stream that was cut ended with %v", err)
	}
	<-ended
	r.refused(r.ask("GET /v1"), 403, "canceled")
}

func TestFailuresNameNoAddressAndAreLoggedSparingly(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n%s\r\n\r\n", r.Header.Get("Authorization"))
	})
	r.refused(r.ask("GET /v1"), 502, "broke off")
	r.upstream.Close()
	for range 3 {
		r.refused(r.ask("GET /v1"), 502, "cannot be reached")
	}
	r.serving.Wait()
	if log := r.log.String(); strings.Count(log, "\n") != 1 || strings.Contains(log, "sk-") {
		t.Errorf("the log has %s", log)
	}
}

func TestAPrivateUpstreamNeedsItsCA(t *testing.T) {
	r := newRig(t, echoTarget)
	private := httptest.NewUnstartedServer(http.HandlerFunc(echoTarget))
	private.Config.ErrorLog = silent
	private.StartTLS()
	defer private.Close()
	r.service.URL = url.URL{Scheme: "https", Host: private.Listener.Addr().String()}
	r.refused(r.ask("GET /"), 502, "ca_file")
	r.service.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}))
	if got := r.ask("GET /"); got.status != 200 {
		t.Errorf("got %v", got)
	}
}

func admitNone() (*config.Service, context.Context, error) { return nil, nil, io.EOF }

func TestASilentConnectionIsClosed(t *testing.T) {
	for sent, limit := range map[string]time.Duration{
		"":                                  headerTimeout,
		"GET / HTTP/1.1\r\n":                headerTimeout,
		"GET / HTTP/1.1\r\nHost: x\r\n\r\n": stallTimeout, // Its reply is never read.
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			go fmt.Fprint(near, sent)
			began, proxy := time.Now(), Proxy{Observe: func(string, int) {}}
			proxy.Serve(t.Context(), far, Route{Requests: rate.NewLimiter(rate.Inf, 0), Admit: admitNone})
			if took := time.Since(began); took != limit {
				t.Errorf("after %q it lasted %v, want %v", sent, took, limit)
			}
		})
	}
}

func TestABodyThatMayGoUnreadNeverPrecedesAnotherRequest(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Close) })
	r.service.Methods = []string{"GET", "HEAD", "DELETE", "OPTIONS", "POST", "PUT", "PATCH"}
	// ask ends each with an empty line.
	for _, body := range []string{"Content-Length: 5\r\n\r\nx", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0"} {
		r.refused(r.ask("GET /v1", body), 400, "no body")
		conn, replies := r.send("HEAD /v1 HTTP/1.1\r\nHost: x\r\n" + body + "\r\n\r\n")
		if line, _ := replies.ReadString('\n'); !strings.Contains(line, " 400 ") {
			t.Errorf("a HEAD with a body got %s", line)
		}
		check(t, conn.Close())
		for method, last := range map[string]bool{"DELETE": true, "OPTIONS": true, "POST": false, "PUT": false, "PATCH": false} {
			if got := r.ask(method+" /v1", body); got.body != fmt.Sprint(last) {
				t.Errorf("%s with a body closes its connection: %s", method, got.body)
			}
		}
	}
	for _, method := range []string{"GET", "DELETE"} {
		if got := r.ask(method+" /v1", "Content-Length: 0"); got.body != "false" {
			t.Errorf("%s with no body got %v", method, got)
		}
	}
}

func TestKeysAndServicesShareNoConnection(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) })
	from := func(owner, service string) string {
		defer r.serving.Wait()
		r.route.Owner, r.route.Name = owner, service
		return r.ask("GET /v1").body
	}
	got := []string{from("ann", "model"), from("bob", "model"), from("ann", "index"), from("ann", "model")}
	if got[1] == got[0] || got[2] == got[0] || got[3] != got[0] {
		t.Errorf("the requests came from %v, want only the first and the last alike", got)
	}
}

func TestADialEndsWithItsRequest(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer mute.Close()
	r := newRig(t, echoTarget)
	r.service.URL = url.URL{Scheme: "https", Host: mute.Addr().String()}
	conn, _ := r.send("GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	dialed, err := mute.Accept()
	check(t, err)
	defer dialed.Close()
	check(t, errors.Join(conn.Close(), dialed.SetReadDeadline(time.Now().Add(dialTimeout/2))))
	if _, err := io.Copy(io.Discard, dialed); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the handshake goes on")
	}
}

func TestRequestsWaitForTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, proxy: Proxy{Observe: func(string, int) {}}, route: Route{Name: "model", Requests: rate.NewLimiter(1, 2), Admit: admitNone}}
		began := time.Now()
		for range 5 {
			r.refused(r.ask("GET /"), 403, "EOF")
		}
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("three requests beyond the burst took %v", took)
		}
	})
}

func TestEachFailureIsCountedAgainstItsCause(t *testing.T) {
	arrived := make(chan struct{})
	r := newRig(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/v1/slow" {
			close(arrived)
			<-r.Context().Done()
		}
	})
	var counted []int
	r.proxy.Observe = func(_ string, status int) { counted = append(counted, status) }

	r.ask("GET /v1", "Connection: Upgrade", "Upgrade: \xff")
	r.refused(r.ask("POST /v1", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\njunk"), 400, "body is malformed")
	conn, _ := r.send("GET /v1/slow HTTP/1.1\r\nHost: x\r\n\r\n")
	<-arrived
	check(t, conn.Close())
	r.serving.Wait()

	near, far := net.Pipe()
	defer near.Close()
	r.serving.Go(func() { r.proxy.TurnAway(far, r.route) })
	if line, _ := bufio.NewReader(near).ReadString('\n'); !strings.Contains(line, " 503 ") {
		t.Errorf("on a full host: %s", line)
	}
	if want := []int{200, 400, 499, 503}; !slices.Equal(counted, want) {
		t.Errorf("counted %v, want %v", counted, want)
	}
	if log := r.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "no room") {
		t.Errorf("the log has %s", log)
	}
}
