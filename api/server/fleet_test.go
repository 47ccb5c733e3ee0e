package server

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const (
	remoteID      = "2123456789abcdef"
	remoteSession = "/sessions/" + remoteID
	remoteLongID  = "2" + testID + testID
	patience      = time.Minute
)

// firstHost has the node id 0. Its peers are handlers, with the node ids from 2.
type firstHost struct {
	*recorder
	t        *testing.T
	address  string
	refusals chan api.Code // what the metrics are told, as far as there is room
}

func (firstHost) HoldsIdempotencyKey(context.Context, string) bool     { return false }
func (firstHost) UnnameSnapshot(context.Context, string, string) error { return nil }
func (firstHost) Serving() context.Context                             { return context.Background() }
func (firstHost) ObserveForward(string, int)                           {}

func (firstHost) NamedSnapshot(context.Context, string) (api.Snapshot, error) {
	return api.Snapshot{}, nil
}

func (h firstHost) ObserveRequest(_, _ string, _ int, code api.Code, _ time.Duration) {
	select {
	case h.refusals <- code:
	default:
	}
}

func startFirstHost(t *testing.T, s *recorder, peers ...http.HandlerFunc) firstHost {
	s.settings.NodeID, s.settings.PreviewDomain.Name = "0", testDomain
	for i, handle := range peers {
		node := fmt.Sprint(i + 2)
		peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if hopped, err := fleet.Arrive(w, r, node); !hopped || err != nil {
				t.Errorf("%s: marked as a hop: %t, %v", r.URL, hopped, err)
			}
			if r.URL.Path != "/healthz" {
				handle(w, r)
			}
		}))
		t.Cleanup(peer.Close)
		s.settings.Peers = append(s.settings.Peers, config.Peer{NodeID: node, URL: &url.URL{Scheme: "http", Host: peer.Listener.Addr().String()}})
	}
	h, log, srv := firstHost{recorder: s, t: t, refusals: make(chan api.Code, 1)}, slog.New(slog.DiscardHandler), httptest.NewUnstartedServer(nil)
	srv.Config = NewHTTPServer(New(h, log), log)
	srv.Start()
	t.Cleanup(srv.Close)
	h.address = srv.Listener.Addr().String()
	return h
}

// dial sends text, on a connection that lasts until the test ends.
func (h firstHost) dial(text string) net.Conn {
	h.t.Helper()
	conn, err := new(net.Dialer).DialContext(h.t.Context(), "tcp", h.address)
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	fmt.Fprint(conn, text)
	return conn
}

// withHeader adds a header to what head gives.
func withHeader(head, header string) string {
	return strings.Replace(head, "\r\n", "\r\n"+header+"\r\n", 1)
}

type answer struct {
	*http.Response
	text string
	cut  error
}

func (h firstHost) read(from *bufio.Reader) answer {
	h.t.Helper()
	reply, err := http.ReadResponse(from, nil)
	if err != nil {
		h.t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return answer{reply, string(body), err}
}

func (h firstHost) ask(text string) answer {
	h.t.Helper()
	return h.read(bufio.NewReader(h.dial(text)))
}

func (h firstHost) expect(text string, status int, part string) {
	h.t.Helper()
	if got := h.ask(text); got.StatusCode != status || !strings.Contains(got.text, part) {
		h.t.Errorf("%.70q: got %d %s, want %d with %q", text, got.StatusCode, got.text, status, part)
	}
}

func TestEveryRouteReachesTheOwner(t *testing.T) {
	var calls atomic.Int32
	h := startFirstHost(t, newRecorder(), func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Seen", fmt.Sprintf("%s %s %s %s %s", r.Method, r.RequestURI, r.Host, ingress.Bearer(r), body))
	})
	// These name nothing in their path, and each finds its host by itself.
	placed := []string{"POST /sessions", "POST /run", "GET /sessions", "GET /snapshots"}
	ids, others := strings.NewReplacer("{id}", remoteID, "{snapshot_id}", remoteLongID), regexp.MustCompile(`\{\w+\}`)
	for _, rt := range routes {
		if rt.access.public() || slices.Contains(placed, rt.method+" "+rt.pattern) {
			continue
		}
		line := rt.method + " " + others.ReplaceAllString(ids.Replace(rt.pattern), "1") + "?a=%20;b"
		text, before := withHeader(head(line, 4), "Connection: close")+"body", calls.Load()
		if got := h.ask(strings.Replace(text, testToken, "wrong", 1)); got.StatusCode != http.StatusUnauthorized || calls.Load() != before {
			t.Errorf("%s with a wrong token: got %d, and the owner got %d calls", line, got.StatusCode, calls.Load()-before)
		}
		if got, want := h.ask(text).Header.Get("Seen"), line+" a "+testToken+" body"; got != want {
			t.Errorf("the owner saw %q, want %q", got, want)
		}
	}
}

func TestTheHopHeaderGrantsNothing(t *testing.T) {
	h := startFirstHost(t, newRecorder(), func(http.ResponseWriter, *http.Request) { t.Error("a request made a second hop") })
	for _, rt := range slices.Concat(routes, questionRoutes) {
		if !rt.access.public() && rt.method != http.MethodHead {
			h.expect(rt.method+" "+strings.NewReplacer("{", "", "}", "").Replace(rt.pattern)+" HTTP/1.1\r\nHost: a\r\nSandbox-Hop: 0\r\n\r\n", 401, "unauthorized")
		}
	}
	h.expect(withHeader(head("DELETE "+remoteSession, 0), "Sandbox-Hop: 0"), 200, "ok")
	h.expect(withHeader(head("DELETE "+remoteSession, 0), "Sandbox-Hop: 2"), 503, "check SANDBOX_PEERS")
	h.expect(head("GET "+claimsPath, 0), 404, "route_not_found")

	full := newRecorder()
	full.fail = func() error { return api.Errorf(api.CodeTooManySessions, "full") }
	h = startFirstHost(t, full, func(http.ResponseWriter, *http.Request) { t.Error("a create made a second hop") })
	h.expect(withHeader(head("POST /sessions", 0), "Sandbox-Hop: 0"), 429, "full")
}

func TestWhatTheHopHeaderChangesInTheMetrics(t *testing.T) {
	full := func() *recorder { return refusing(api.CodeTooManySessions) }
	alone, inFleet := startFirstHost(t, full()), startFirstHost(t, full(), nil)
	for _, tt := range []struct {
		h         firstHost
		line, hop string
		status    int
		counted   api.Code
	}{
		{alone, "POST /sessions", "0", 429, api.CodeTooManySessions},
		{alone, "POST /sessions", "2", 429, api.CodeTooManySessions},
		{alone, "GET " + claimsPath, "0", 404, api.CodeRouteNotFound},
		{inFleet, "POST /sessions", "2", 503, ""},
	} {
		tt.h.expect(withHeader(head(tt.line, 0), "Sandbox-Hop: "+tt.hop), tt.status, "")
		if got := <-tt.h.refusals; got != tt.counted {
			t.Errorf("%s for host %s: counted as %q, want %q", tt.line, tt.hop, got, tt.counted)
		}
	}
}

func refusing(code api.Code) *recorder {
	s := newRecorder()
	s.fail = func() error { return api.Errorf(code, "here") }
	return s
}

// realOwner is a peer that answers as a daemon does.
func realOwner() http.HandlerFunc {
	s := sleeper{newRecorder()}
	s.settings.PreviewDomain.Name = testDomain
	return New(s, slog.New(slog.DiscardHandler)).ServeHTTP
}

func TestAVisitToAnUnknownNameHoldsNoPlace(t *testing.T) {
	h := startFirstHost(t, newRecorder(), realOwner())
	for i := range ingress.MinRequests + 1 {
		framing := []string{"Content-Length: 1", "Transfer-Encoding: chunked"}[i%2]
		conn := h.dial("POST / HTTP/1.1\r\nHost: " + remoteLongID + "." + testDomain + "\r\n" + framing + "\r\n\r\n")
		_ = conn.SetDeadline(time.Now().Add(ingress.StreamTimeout / 2)) // The body never comes.
		if got := h.read(bufio.NewReader(conn)); got.StatusCode != http.StatusNotFound || got.cut != nil {
			t.Fatalf("visit %d: got %d, %v", i, got.StatusCode, got.cut)
		}
	}
}

func TestAServerWithNoReplyIsNotBlamedOnThePeer(t *testing.T) {
	h := startFirstHost(t, newRecorder(), realOwner())
	h.expect(withHeader(head("GET "+remoteSession+"/ports/80/", 0), "X-Reply: junk||"), 502, "the server on port 80 gave no HTTP reply")
}

func TestAForwardedVisitStaysAVisit(t *testing.T) {
	h := startFirstHost(t, newRecorder(), func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, " ", isVisit(r, "another.example"))
	})
	host := remoteLongID + "." + testDomain + ":8080"
	h.expect("GET /sessions HTTP/1.1\r\nHost: "+host+"\r\nConnection: "+visitorHeader+", Sandbox-Hop\r\n\r\n", 200, host+" true")
}

func TestARequestMovesOnOnlyIfNothingWasDone(t *testing.T) {
	const dies api.Code = "dies"
	for _, tt := range []struct {
		line        string
		here, there api.Code
		tries       int32
		want        api.Code
	}{
		{"POST /run", api.CodeDraining, api.CodeTooManySessions, 2, api.CodeTooManySessions},
		{"POST /run", api.CodeQuotaExceeded, api.CodeDraining, 2, api.CodeQuotaExceeded},
		{"POST /run", api.CodeDraining, "", 1, ""},
		{"POST /run", api.CodeDraining, dies, 1, api.CodeBackend},
		{"POST /run", api.CodeDraining, api.CodeOverloaded, 1, api.CodeOverloaded},
		{"POST /run", api.CodeDraining, api.CodeNotAllowed, 1, api.CodeNotAllowed},
		{"POST /run", api.CodeOverloaded, "", 0, api.CodeOverloaded},
		{"POST /run", api.CodeBackend, "", 0, api.CodeBackend},
		{"POST /sessions", api.CodeDraining, api.CodeOverloaded, 2, api.CodeOverloaded},
		{"POST /sessions", api.CodeBackend, "", 1, ""}, // Its readiness fails too.
		{"POST /sessions", api.CodeImageNotAllowed, "", 0, api.CodeImageNotAllowed},
	} {
		const body = `{"code":"1"}`
		var tries atomic.Int32
		s := newRecorder()
		s.fail = func() error {
			if s.got == "ready" {
				return api.Errorf(api.CodeNotReady, "broken")
			}
			return api.Errorf(tt.here, "here")
		}
		peer := func(w http.ResponseWriter, r *http.Request) {
			tries.Add(1)
			if sent, _ := io.ReadAll(r.Body); string(sent) != body {
				t.Errorf("%+v: a peer was sent %q", tt, sent)
			}
			if tt.there == dies {
				panic(http.ErrAbortHandler)
			} else if tt.there != "" {
				w.WriteHeader(statuses[tt.there])
			}
			_ = json.NewEncoder(w).Encode(api.Errorf(tt.there, "there"))
		}
		startFirstHost(t, s, peer, peer).expect(head(tt.line, len(body))+body, max(statuses[tt.want], 200), `"code":"`+string(tt.want)+`"`)
		if tries.Load() != tt.tries {
			t.Errorf("%+v: %d peers were tried", tt, tries.Load())
		}
	}
}

func TestAForwardedReplyEndsAsTheOwnersDoes(t *testing.T) {
	h := startFirstHost(t, newRecorder(), func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("path") == "refused" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "got %s", body)
		if _ = http.NewResponseController(w).Flush(); r.FormValue("path") == "broken" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set(http.TrailerPrefix+"Sum", "1")
	})
	const raw = remoteSession + "/files/raw?path="
	if got := h.ask(head("GET "+raw+"broken", 0)); got.cut == nil {
		t.Errorf("a reply that broke off passed for whole: %q", got.text)
	}
	if got := h.ask(withHeader(head("PUT "+raw+"refused", 1<<30), "Expect: 100-continue")); got.StatusCode != http.StatusNotFound {
		t.Errorf("got %d, want the owner's refusal before any body", got.StatusCode)
	}
	conn := h.dial(withHeader(head("PUT "+raw+"a", 4), "Expect: 100-continue"))
	replies := bufio.NewReader(conn)
	if got := h.read(replies); got.StatusCode != http.StatusContinue {
		t.Fatalf("got %d, want 100", got.StatusCode)
	}
	fmt.Fprint(conn, "body")
	if got := h.read(replies); got.text != "got body" || got.cut != nil || got.Trailer.Get("Sum") != "1" {
		t.Errorf("got %q, %v, with the trailers %v", got.text, got.cut, got.Trailer)
	}
}

func TestAStalledPeerHoldsUpNoOtherHostsCalls(t *testing.T) {
	var stalled sync.WaitGroup
	h := startFirstHost(t, newRecorder(),
		func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path != remoteSession {
				stalled.Done()
				<-r.Context().Done()
			}
		},
		func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from 3") })
	// As many as all local calls may be.
	for _, id := range []string{remoteID, "2000000000000000"} {
		stalled.Add(ingress.MinRequests)
		for range ingress.MinRequests {
			h.dial(head("GET /sessions/"+id+"/files/list", 0))
		}
	}
	stalled.Wait()
	h.expect(head("GET "+remoteSession+"/files/list", 0), 503, "overloaded")
	for _, method := range []string{"GET ", "PATCH ", "DELETE "} {
		h.expect(head(method+remoteSession, 0), 200, "")
	}
	h.expect(head("GET "+session+"/files/list", 0), 200, "path")
	h.expect(head("GET /sessions/3000000000000000/files/list", 0), 200, "from 3")
}

// giveKey makes a keys file, and gives the secret of its one key.
func giveKey(t *testing.T, s *recorder) (secret, file string) {
	file = filepath.Join(t.TempDir(), "keys.json")
	key, secret := tenant.NewKey("team")
	keys, err := tenant.Format([]tenant.Key{key})
	if err = errors.Join(err, os.WriteFile(file, keys, 0o600)); err == nil {
		s.settings.Keys, err = tenant.Open(file, file+".seen")
	}
	if err != nil {
		t.Fatal(err)
	}
	return secret, file
}

// The owner here knows no keys, as one whose copy of the file is behind.
func TestRemovingAKeyCutsWhatIsForwarded(t *testing.T) {
	s := newRecorder()
	secret, file := giveKey(t, s)
	h := startFirstHost(t, s, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching\r\nSandbox-Node: 2\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	watch := strings.Replace(head("GET "+remoteSession+"/files/watch", 0), testToken, secret, 1)
	streams := map[string]*bufio.Reader{
		"200": bufio.NewReader(h.dial(watch)),
		"101": bufio.NewReader(h.dial(withHeader(watch, "Connection: Upgrade\r\nUpgrade: websocket"))),
	}
	for status, stream := range streams {
		if line, err := stream.ReadString('\n'); !strings.Contains(line, status) {
			t.Fatalf("got %q, %v", line, err)
		}
	}
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	h.expect(watch, 401, "unauthorized")
	for status, stream := range streams {
		if _, err := io.ReadAll(stream); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the stream with status %s is still open", status)
		}
	}
}
