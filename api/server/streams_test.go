package server

import (
	"io"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

func TestAPanicInAStreamedCommandSparesTheDaemon(t *testing.T) {
	s, r := newRecorder(), request(t, exec, `{"command":"true"}`)
	s.fail = func() error { panic("inner-cause") }
	r.Header.Set("Accept", api.NDJSON)
	wantRefusal(t, s.serve(r), 500, api.CodeInternal)
}

func TestABrokenUploadNeverReadsAsWhole(t *testing.T) {
	r := request(t, put+"/raw", "")
	r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	body := ingress.NewBudget(newRecorder().Settings()).Begin(httptest.NewRecorder(), r).StreamBody()
	for try := range 2 {
		if _, err := io.ReadAll(body); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("read %d: got %v", try, err)
		}
	}
}

func TestAQueueOfEventsHasFewPieces(t *testing.T) {
	q := &eventQueue{more: make(chan struct{}, 1)}
	for range 5000 {
		q.add(api.Event{Stream: api.Stdout, Data: "o"})
		q.add(api.Event{Stream: api.Stderr, Data: "e"})
	}
	pieces, text := q.take(), map[string]string{}
	for _, p := range pieces {
		text[p.stream] += string(p.data)
	}
	if len(pieces) > 1024 || text[api.Stdout] != strings.Repeat("o", 5000) || text[api.Stderr] != strings.Repeat("e", 5000) {
		t.Errorf("%d pieces with %d and %d bytes", len(pieces), len(text[api.Stdout]), len(text[api.Stderr]))
	}
}
