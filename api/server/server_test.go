package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

const (
	testID    = "0123456789abcdef"
	testToken = "s3cret"
	session   = "/sessions/" + testID
)

// recorder is a Service that notes what reaches it, and fails on cue.
type recorder struct {
	Service  // What it leaves out is tested end to end.
	settings daemon.Settings
	fail     func() error
	got      any
	log      bytes.Buffer
}

type written struct{ path, content, mode string }

type oneShot struct {
	req     api.OneShotRequest
	uploads []daemon.Upload
}

type read struct {
	path     string
	maxBytes int64
}

func newRecorder() *recorder {
	return &recorder{
		settings: daemon.Settings{Token: testToken, MaxRequestBytes: 10_000},
		fail:     func() error { return nil },
	}
}

func (s *recorder) note(got any) error {
	s.got = got
	return s.fail()
}

func (s *recorder) Settings() *daemon.Settings                { return &s.settings }
func (s *recorder) Ready(context.Context) error               { return s.note("ready") }
func (s *recorder) Delete(_ context.Context, id string) error { return s.note(id) }

func (s *recorder) ObserveRequest(string, string, int, api.Code, time.Duration) {}

func (s *recorder) Create(_ context.Context, req api.CreateRequest) (api.Created, error) {
	return api.Created{SessionID: testID, Provider: api.Provider}, s.note(req)
}

func (s *recorder) Update(_ context.Context, id string, req api.UpdateRequest) (api.Session, error) {
	return api.Session{SessionID: id, State: api.StateRunning, Profile: api.ProfileDefault, AllowHosts: req.AllowHosts}, s.note(req)
}

func (s *recorder) Exec(_ context.Context, _ string, req api.ExecRequest, _ daemon.Emit) (api.Result, error) {
	return api.Result{Status: api.StatusExited}, s.note(req)
}

func (s *recorder) Run(_ context.Context, _ string, req api.RunRequest, _ daemon.Emit) (api.Result, error) {
	return api.Result{Status: api.StatusExited}, s.note(req)
}

func (s *recorder) RunOnce(_ context.Context, req api.OneShotRequest, uploads []daemon.Upload) (api.OneShotResult, error) {
	return api.OneShotResult{Result: api.Result{Status: api.StatusExited}, Files: []api.File{}}, s.note(oneShot{req, uploads})
}

func (s *recorder) WriteFile(_ context.Context, _, path string, content io.Reader, mode *uint32) error {
	data, err := io.ReadAll(content)
	got := written{path: path, content: string(data)}
	if mode != nil {
		got.mode = fmt.Sprintf("%o", *mode)
	}
	return errors.Join(err, s.note(got))
}

func (s *recorder) ReadFile(_ context.Context, _, path string, maxBytes int64) (api.File, error) {
	return api.File{Path: path, Encoding: api.UTF8}, s.note(read{path, maxBytes})
}

func (s *recorder) ListFiles(_ context.Context, _, path string) (api.Listing, error) {
	return api.Listing{Path: path}, s.note(path)
}

func (s *recorder) PokeProcess(_ context.Context, _, process string, poke daemon.Poke) (api.Process, error) {
	return api.Process{ProcessID: process}, s.note(poke)
}

// request makes a request with the token from a line such as "GET /healthz".
func request(t *testing.T, line, body string) *http.Request {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequestWithContext(t.Context(), method, "http://127.0.0.1:8900"+target, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+testToken)
	return r
}

func (s *recorder) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	New(s, slog.New(slog.NewTextHandler(&s.log, nil))).ServeHTTP(w, r)
	return w
}

func wantRefusal(t *testing.T, w *httptest.ResponseRecorder, status int, code api.Code) api.Error {
	t.Helper()
	var refusal api.Error
	if err := json.Unmarshal(w.Body.Bytes(), &refusal); err != nil || w.Code != status || refusal.Code != code {
		t.Fatalf("got %d %s, want %d %s", w.Code, w.Body, status, code)
	}
	return refusal
}

func TestRefusalsOfTheDaemonReachTheCaller(t *testing.T) {
	for _, tt := range []struct {
		err        *api.Error
		status     int
		retryAfter string
	}{
		{&api.Error{Code: api.CodeSessionEnded, Detail: "over", Reason: api.ReasonExpired}, 404, ""},
		{api.Errorf(api.CodeTooManySessions, "full"), 429, "5"},
		{api.Errorf(api.CodeOverloaded, "busy"), 503, "5"},
		{api.Errorf(api.CodeBackend, "pull it"), 502, ""},
	} {
		s := newRecorder()
		s.fail = func() error { return fmt.Errorf("wrapped: %w", tt.err) }
		w := s.serve(request(t, "POST /sessions", ""))
		got := wantRefusal(t, w, tt.status, tt.err.Code)
		if got.Detail != tt.err.Detail || got.Reason != tt.err.Reason || w.Header().Get("Retry-After") != tt.retryAfter {
			t.Errorf("%s: got %s with %v", tt.err.Code, w.Body, w.Header())
		}
	}
}

func TestOtherErrorsAreLoggedAndHidden(t *testing.T) {
	for name, fail := range map[string]func() error{
		"plain":           func() error { return errors.New("inner-cause") },
		"unknown kind":    func() error { return api.Errorf("new_kind", "inner-cause") },
		"its own context": func() error { return fmt.Errorf("inner-cause: %w", context.Canceled) },
		"panic":           func() error { panic("inner-cause") },
	} {
		s := newRecorder()
		s.fail = fail
		w := s.serve(request(t, "DELETE "+session, ""))
		wantRefusal(t, w, 500, api.CodeInternal)
		log := s.log.String()
		if strings.Contains(w.Body.String(), "inner-cause") || !strings.Contains(log, "inner-cause") || !strings.Contains(log, "level=ERROR") {
			t.Errorf("%s: reply %s, log %s", name, w.Body, log)
		}
	}
}

func TestHangingUpIsNoFaultOfTheDaemon(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := newRecorder()
	s.fail = func() error { cancel(); return ctx.Err() }
	w := s.serve(request(t, "DELETE "+session, "").WithContext(ctx))
	if w.Code != statusHungUp || !strings.Contains(s.log.String(), "level=INFO") {
		t.Errorf("got %d, log %s", w.Code, &s.log)
	}
}

func TestUnknownRoutesAndMethodsAnswerInJSON(t *testing.T) {
	s := newRecorder()
	wantRefusal(t, s.serve(request(t, "GET /nowhere", "")), 404, api.CodeRouteNotFound)
	w := s.serve(request(t, "OPTIONS "+session+"/files", ""))
	wantRefusal(t, w, 405, api.CodeMethodNotAllowed)
	if got := w.Header().Get("Allow"); got != "DELETE, GET, PUT" {
		t.Errorf("Allow = %q", got)
	}
}

func TestOneLogLineForEachRequestButProbes(t *testing.T) {
	s := newRecorder()
	s.serve(request(t, "GET /healthz", ""))
	s.serve(request(t, "POST "+session+"/exec", `{"command":"true"}`))
	log := s.log.String()
	for _, want := range []string{"method=POST", "route=/sessions/{id}/exec", "status=200", "duration=", "session=" + testID} {
		if !strings.Contains(log, want) || strings.Count(log, "\n") != 1 {
			t.Errorf("want one line with %s, got %s", want, log)
		}
	}
}
