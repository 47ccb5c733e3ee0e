package server

import (
	"io"
	"net/http/httptest"
	"testing"
	"testing/iotest"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestAPanicInAStreamedCommandSparesTheDaemon(t *testing.T) {
	s, r := newRecorder(), request(t, exec, `{"command":"true"}`)
	s.fail = func() error { panic("inner-cause") }
	r.Header.Set("Accept", api.NDJSON)
	wantRefusal(t, s.serve(r), 500, api.CodeInternal)
}

func TestABrokenUploadNeverReadsAsWhole(t *testing.T) {
	c := &call{w: httptest.NewRecorder(), r: request(t, put+"/raw", "")}
	c.r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	body := c.streamBody()
	for try := range 2 {
		if _, err := io.ReadAll(body); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("read %d: got %v", try, err)
		}
	}
}
