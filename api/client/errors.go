package client

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const maxErrorBytes = 64 << 10

// Error is a reply other than 200. It unwraps to an *api.Error, so api.CodeOf
// gives its kind. The kind is empty if something else answered, such as a proxy.
type Error struct {
	StatusCode int
	// RetryAfter is how long the daemon asked the caller to wait, or 0.
	RetryAfter time.Duration
	Err        *api.Error
}

func (e *Error) Error() string { return fmt.Sprintf("%v (HTTP %d)", e.Err, e.StatusCode) }

func (e *Error) Unwrap() error { return e.Err }

func refusal(resp *http.Response) *Error {
	e := &Error{StatusCode: resp.StatusCode, Err: &api.Error{}}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	// The status is worth reporting even if the body breaks off.
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	if json.Unmarshal(body, e.Err) != nil || e.Err.Detail == "" {
		e.Err.Detail = fmt.Sprintf("unexpected reply %.200q", body)
	}
	return e
}
