package fleet

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// peersAt gives the peers of host 1, with the node ids from 2.
func peersAt(t *testing.T, caFile string, addresses ...string) Peers {
	t.Helper()
	s := &config.Settings{NodeID: "1", PeersCAFile: caFile}
	for i, address := range append([]string{"http://self.invalid"}, addresses...) {
		u, err := url.Parse(address)
		if err != nil {
			t.Fatal(err)
		}
		s.Peers = append(s.Peers, config.Peer{NodeID: fmt.Sprint(i + 1), URL: u})
	}
	return New(func() *config.Settings { return s }, slog.New(slog.DiscardHandler)).Peers()
}

// asNode answers probes as a daemon does, and leaves the rest to handle.
func asNode(node string, handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, _ = Arrive(w, r, node); r.URL.Path != probePath {
			handle(w, r)
		}
	}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	return srv.URL
}

func forward(t *testing.T, p *Peer, method string) (*httptest.ResponseRecorder, error) {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, "/call", nil)
	r.Header = http.Header{"Authorization": {"Bearer secret"}, "Idempotency-Key": {"key"}}
	return w, p.Forward(w, r, Forwarding{Body: []byte("{}")})
}

func TestWhatWasSentIsNeverRepeated(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		var calls atomic.Int32
		// The call goes on the probe's connection, and on a kept one net/http would try again.
		p := peersAt(t, "", serve(t, asNode("2", func(http.ResponseWriter, *http.Request) {
			calls.Add(1)
			panic(http.ErrAbortHandler)
		})))[0]
		if _, err := forward(t, p, method); api.CodeOf(err) != api.CodeBackend || calls.Load() != 1 {
			t.Errorf("%s: sent %d times, and got %v", method, calls.Load(), err)
		}
	}
}

func TestOnlyTheListedHostIsSentCredentials(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for want, handler := range map[string]http.HandlerFunc{
		`node id "3"`:    asNode("3", nil),
		`node id "none"`: asNode("", nil),
		"status 404":     http.NotFound,
		"status 307":     http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP,
	} {
		p := peersAt(t, "", serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Errorf("%s: it was sent the token", want)
				return
			}
			handler(w, r)
		}))[0]
		if _, err := forward(t, p, http.MethodPost); api.CodeOf(err) != api.CodePeerUnavailable || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAPeersCertificateIsChecked(t *testing.T) {
	srv := httptest.NewUnstartedServer(asNode("2", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	srv.Config.ErrorLog = unlogged
	srv.StartTLS()
	defer srv.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: srv.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	if w, err := forward(t, peersAt(t, caFile, srv.URL)[0], http.MethodPost); err != nil || w.Body.String() != "hello" {
		t.Errorf("got %q, %v", w.Body, err)
	}
	for _, other := range []string{"", caFile + ".gone"} {
		if _, err := forward(t, peersAt(t, other, srv.URL)[0], http.MethodPost); api.CodeOf(err) != api.CodePeerUnavailable || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("with the CA file %q: got %v", other, err)
		}
	}
}

func TestASilentPeerHoldsUpOnlyTheFirstRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := peersAt(t, "", "http://silent.invalid")[0]
		p.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			return near, nil
		}
		for _, want := range []time.Duration{probeTimeout, recheckWait, 0, 0} {
			began := time.Now()
			if _, err := forward(t, p, http.MethodPost); api.CodeOf(err) != api.CodePeerUnavailable || time.Since(began) != want {
				t.Errorf("got %v after %v, want a refusal after %v", err, time.Since(began), want)
			}
		}
		time.Sleep(probeTimeout) // A goroutine that outlasts this fails the test.
	})
}

func TestGatherNamesThePeersThatGaveNoAnswer(t *testing.T) {
	says := func(node string, status int, text string) string {
		return serve(t, asNode(node, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, text)
		}))
	}
	peers := peersAt(t, "", says("2", 200, "2"), says("3", 401, "3"), says("4", 200, "junk"),
		says("5", 200, "5"+strings.Repeat(" ", maxAnswerBytes)), says("2", 200, "2"))
	answers, missing, err := Gather(t.Context(), peers, Question{Method: http.MethodGet, Target: "/list"}, func() (int, error) { return 1, nil })
	if want := []Answer[int]{{nil, 1}, {peers[0], 2}}; err != nil || fmt.Sprint(answers, missing) != fmt.Sprint(want, []int{3, 4, 5, 6}) {
		t.Errorf("got %v, missing %v, %v", answers, missing, err)
	}
}
