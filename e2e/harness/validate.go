package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/llm-sandbox/llm-sandbox/api"
)

type reference struct {
	spec   *openapi3.T
	router routers.Router
}

var loadReference = sync.OnceValues(func() (ref reference, err error) {
	if ref.spec, err = openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI)); err == nil {
		ref.router, err = legacy.NewRouter(ref.spec)
	}
	return ref, err
})

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// validating bounds each call, fails the test on a reply that openapi.yaml does not describe, and
// notes the sessions that the end of the test must delete.
func (d *Daemon) validating(next http.RoundTripper) http.RoundTripper {
	if transport, ok := next.(*http.Transport); ok && d.host != nil {
		transport.DialContext = d.host.dial // the daemon listens on its world's loopback
	}
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(req.Context(), cmp.Or(d.CallLimit, Patience))
		resp, err := next.RoundTrip(req.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		if isStream(req, resp) {
			d.watchStream(req, resp, cancel)
			return resp, nil
		}
		defer cancel()
		body, err := io.ReadAll(resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return nil, err
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))

		var created api.Created
		if req.URL.Path == "/sessions" && json.Unmarshal(body, &created) == nil && created.SessionID != "" {
			d.Adopt(created.SessionID)
		}
		if err := validate(req, resp, body); err != nil {
			d.t.Errorf("%s %.200s: the reply %d %.300s breaks openapi.yaml: %.600v", req.Method, req.URL, resp.StatusCode, body, err)
		}
		return resp, nil
	})
}

var proxied = regexp.MustCompile(`^/sessions/[^/]+/ports/[^/]+/`)

// isStream reports whether the test must get the body as it comes.
func isStream(req *http.Request, resp *http.Response) bool {
	return proxied.MatchString(req.URL.Path) || resp.StatusCode == http.StatusSwitchingProtocols ||
		slices.Contains([]string{api.NDJSON, "application/octet-stream", "application/x-tar"}, resp.Header.Get("Content-Type"))
}

// watchStream checks the status now, and each event as it is read. It calls done when the stream is over.
func (d *Daemon) watchStream(req *http.Request, resp *http.Response, done func()) {
	report := func(what any, err error) {
		if err != nil {
			d.t.Errorf("%s %.200s: %.300s breaks openapi.yaml: %.600v", req.Method, req.URL, what, err)
		}
	}
	body := &stream{Reader: resp.Body, closer: resp.Body, done: done}
	if !proxied.MatchString(req.URL.Path) { // A sandbox's server may answer anything.
		report(resp.Status, validate(req, resp, nil))
		if resp.Header.Get("Content-Type") == api.NDJSON {
			body.Reader = io.TeeReader(resp.Body, &lines{each: func(line []byte) { report(line, validateEvent(req, line)) }})
		}
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		done() // The connection is the caller's now, and its body must stay writable.
		return
	}
	resp.Body = body
}

type stream struct {
	io.Reader
	closer io.Closer
	done   func()
}

func (s *stream) Close() error {
	defer s.done()
	return s.closer.Close()
}

// lines hands each whole line that is written to it to each.
type lines struct {
	each    func([]byte)
	partial []byte
}

func (l *lines) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if l.partial = append(l.partial, piece...); bytes.HasSuffix(piece, []byte("\n")) {
			l.each(l.partial)
			l.partial = l.partial[:0]
		}
	}
	return len(p), nil
}

func validateEvent(req *http.Request, line []byte) error {
	var event any
	ref, err := loadReference()
	if err := errors.Join(err, json.Unmarshal(line, &event)); err != nil {
		return err
	}
	schema := "Event"
	if strings.HasSuffix(req.URL.Path, "/files/watch") {
		schema = "FileEvent"
	}
	return ref.spec.Components.Schemas[schema].Value.VisitJSON(event)
}

func validate(req *http.Request, resp *http.Response, body []byte) error {
	ref, err := loadReference()
	if err != nil {
		return err
	}
	route, params, err := ref.router.FindRoute(req)
	// The router takes /sessions for /sessions/{id} with no id.
	if err == nil && strings.Count(route.Path, "/") != strings.Count(req.URL.EscapedPath(), "/") {
		err = errors.New("no route has this path")
	}
	if err != nil {
		// What the reference does not list can only be refused.
		var refusal any
		if resp.StatusCode < http.StatusBadRequest || json.Unmarshal(body, &refusal) != nil {
			return fmt.Errorf("find the route: %w", err)
		}
		return ref.spec.Components.Schemas["Error"].Value.VisitJSON(refusal)
	}
	return openapi3filter.ValidateResponse(req.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, PathParams: params, Route: route},
		Status:                 resp.StatusCode,
		Header:                 resp.Header,
		Body:                   io.NopCloser(bytes.NewReader(body)),
		Options:                &openapi3filter.Options{IncludeResponseStatus: true, ExcludeResponseBody: isStream(req, resp)},
	})
}
