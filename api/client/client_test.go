package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// answering gives a session whose every call gets the same reply.
func answering(t *testing.T, status int, body string) *client.Session {
	t.Helper()
	return serving(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "5")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func TestRefusals(t *testing.T) {
	for _, tt := range []struct {
		status int
		body   string
		code   api.Code
		text   string
	}{
		{429, `{"detail":"full","code":"too_many_sessions"}`, api.CodeTooManySessions, "full (HTTP 429)"},
		{422, `{"detail":[{"loc":["body","a"],"msg":"Bad","type":"x"}],"code":"invalid_request"}`, api.CodeInvalidRequest, "body.a: Bad (HTTP 422)"},
		{502, "<h1>proxy\n", "", `unexpected reply "<h1>proxy\n" (HTTP 502)`},
		{302, "", "", `unexpected reply "" (HTTP 302)`},
	} {
		err := answering(t, tt.status, tt.body).Delete(t.Context())
		got, ok := errors.AsType[*client.Error](err)
		if !ok || got.StatusCode != tt.status || got.RetryAfter != 5*time.Second || api.CodeOf(err) != tt.code || err.Error() != tt.text {
			t.Errorf("%d %s: got %v (%#v)", tt.status, tt.body, err, err)
		}
	}
}

func TestReadFileGivesAllOrNothing(t *testing.T) {
	content, err := answering(t, 200, `{"content":"/wA=","encoding":"base64","size":2}`).ReadFile(t.Context(), "a")
	if err != nil || string(content) != "\xff\x00" {
		t.Errorf("whole file: %q, %v", content, err)
	}
	content, err = answering(t, 200, `{"content":"a","encoding":"utf-8","truncated":true,"size":2}`).ReadFile(t.Context(), "a")
	if content != nil || !errors.Is(err, client.ErrTruncated) {
		t.Errorf("cut file: %q, %v", content, err)
	}
	if content, err = answering(t, 200, `{"content":"a`).ReadFile(t.Context(), "a"); err == nil {
		t.Errorf("cut reply: %q and no error", content)
	}
}

func TestNewRefusesABadAddress(t *testing.T) {
	for _, address := range []string{"", "localhost:8900", "127.0.0.1:8900", "unix:", "ftp://a", "http://", "http://a?b"} {
		if _, err := client.New(address, ""); err == nil || !strings.Contains(err.Error(), "unix:PATH") {
			t.Errorf("New(%q) = %v", address, err)
		}
	}
}

// serving gives a session whose calls go to handler.
func serving(t *testing.T, handler http.HandlerFunc, opts ...client.Option) *client.Session {
	t.Helper()
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	c, err := client.New(srv.URL, "", opts...)
	if err != nil {
		t.Fatal(err)
	}
	return c.Session("0123456789abcdef")
}

func TestWarningsArePartedAtCommas(t *testing.T) {
	var got []string
	s := serving(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()[api.WarningHeader] = []string{"a was ignored, b was ignored,", "c was ignored"}
		_, _ = io.WriteString(w, "{}")
	}, client.WithWarnings(func(_ context.Context, warning string) { got = append(got, warning) }))
	if err := s.As("user").Delete(t.Context()); err != nil || !slices.Equal(got, []string{"a was ignored", "b was ignored", "c was ignored"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWatchSaysWhyItEnded(t *testing.T) {
	const change = `{"type":"create","path":"a"}` + "\n"
	for rest, want := range map[string]func(error) bool{
		"":         func(err error) bool { return errors.Is(err, io.EOF) },
		`{"type":`: func(err error) bool { return errors.Is(err, io.ErrUnexpectedEOF) },
		`{"error":{"detail":"x","code":"limit_reached"}}`: func(err error) bool { return api.CodeOf(err) == api.CodeLimitReached },
	} {
		w, err := answering(t, 200, change+rest).Watch(t.Context(), "", true)
		if err != nil {
			t.Fatal(err)
		}
		if event, err := w.Next(); err != nil || event != (api.FileEvent{Type: api.FileCreated, Path: "a"}) {
			t.Errorf("%q: first %+v, %v", rest, event, err)
		}
		for range 2 {
			if _, err := w.Next(); !want(err) {
				t.Errorf("%q: ended with %v", rest, err)
			}
		}
		_ = w.Close()
	}
}
