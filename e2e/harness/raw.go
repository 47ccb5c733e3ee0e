package harness

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Reply is the answer to a raw request.
type Reply struct {
	Status int
	Header http.Header
	Body   string

	t       testing.TB
	request string
}

// Do sends what the typed client would not. A route reads "POST /sessions", and a header
// "Name: value"; one with no value, such as "Authorization:", is left out.
func (d *Daemon) Do(route, body string, headers ...string) Reply {
	d.t.Helper()
	reply := d.Stream(route, strings.NewReader(body), headers...)
	reply.request += " " + body[:min(len(body), 200)]
	return reply
}

// Stream is Do with any reader. If net/http cannot tell its length, the body goes in chunks.
func (d *Daemon) Stream(route string, body io.Reader, headers ...string) Reply {
	d.t.Helper()
	return d.send(d.validating(&http.Transport{DisableKeepAlives: true}), route, body, headers)
}

func (d *Daemon) send(transport http.RoundTripper, route string, body io.Reader, headers []string) Reply {
	d.t.Helper()
	method, target, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(d.t.Context(), method, "http://"+d.Address+target, body)
	check(d.t, err)
	req.Header.Set("Content-Type", "application/json")
	if d.Token != "" {
		req.Header.Set("Authorization", "Bearer "+d.Token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		req.Header.Del(name)
		if value = strings.TrimSpace(value); value != "" {
			req.Header.Set(name, value)
		}
	}
	resp, err := transport.RoundTrip(req)
	check(d.t, err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	check(d.t, err)
	return Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(content), t: d.t, request: route}
}

// OK expects a 200, and decodes the body into each of into.
func (r Reply) OK(into ...any) Reply {
	r.t.Helper()
	if r.Status != http.StatusOK {
		r.t.Fatalf("%s: got %d %.500s, want 200", r.request, r.Status, r.Body)
	}
	for _, target := range into {
		check(r.t, json.Unmarshal([]byte(r.Body), target))
	}
	return r
}

// Refused expects an error of that status and code, whose detail holds each of mentions.
func (r Reply) Refused(status int, code api.Code, mentions ...string) api.Error {
	r.t.Helper()
	var refusal api.Error
	if r.Status != status || json.Unmarshal([]byte(r.Body), &refusal) != nil || refusal.Code != code {
		r.t.Errorf("%s: got %d %.500s, want %d %s", r.request, r.Status, r.Body, status, code)
		return refusal
	}
	for _, mention := range mentions {
		if !strings.Contains(refusal.Detail, mention) {
			r.t.Errorf("%s: the detail %q does not mention %q", r.request, refusal.Detail, mention)
		}
	}
	return refusal
}
