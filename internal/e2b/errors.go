package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

func unsupported(what string) error {
	return api.Errorf(api.CodeNotSupported, "llm-sandbox does not support %s (see docs/e2b.md)", what)
}

// errDeadline ends a stream whose Connect-Timeout-Ms has passed.
var errDeadline = api.Errorf(api.CodeSessionBusy, "the call's timeout has passed")

// httpError is an error of any plane but RPC. The JavaScript SDK goes by its Code, and not by the reply's status.
type httpError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// Kind is the error's code in our own API, by which a peer judges it.
	Kind api.Code `json:"kind"`
}

type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	status  int
}

var (
	invalidArgument   = rpcError{Code: "invalid_argument", status: http.StatusBadRequest}
	notFound          = rpcError{Code: "not_found", status: http.StatusNotFound}
	unauthenticated   = rpcError{Code: "unauthenticated", status: http.StatusUnauthorized}
	resourceExhausted = rpcError{Code: "resource_exhausted", status: http.StatusTooManyRequests}
	unavailable       = rpcError{Code: "unavailable", status: http.StatusServiceUnavailable}
)

// rpcErrors gives Connect's code for each of ours. Any other is internal.
var rpcErrors = map[api.Code]rpcError{
	api.CodeInvalidRequest:   invalidArgument,
	api.CodeInvalidPath:      invalidArgument,
	api.CodeIsDirectory:      invalidArgument,
	api.CodeNotADirectory:    invalidArgument,
	api.CodeNotARegularFile:  invalidArgument,
	api.CodePathNotFound:     notFound,
	api.CodeProcessNotFound:  notFound,
	api.CodeUnauthorized:     unauthenticated,
	api.CodeUnknownUser:      unauthenticated,
	api.CodeRequestTooLarge:  resourceExhausted,
	api.CodeLimitReached:     resourceExhausted,
	api.CodeDiskFull:         resourceExhausted,
	api.CodeOverloaded:       resourceExhausted,
	api.CodeQuotaExceeded:    resourceExhausted,
	api.CodeTooManySessions:  resourceExhausted,
	api.CodeSessionNotFound:  unavailable,
	api.CodeSessionEnded:     unavailable,
	api.CodeSessionBusy:      unavailable,
	api.CodeNotReady:         unavailable,
	api.CodeDraining:         unavailable,
	api.CodePeerUnavailable:  unavailable,
	api.CodePathExists:       {Code: "already_exists", status: http.StatusConflict},
	api.CodePermissionDenied: {Code: "permission_denied", status: http.StatusForbidden},
	api.CodeNotAllowed:       {Code: "permission_denied", status: http.StatusForbidden},
	api.CodeStdinClosed:      {Code: "failed_precondition", status: http.StatusBadRequest},
	api.CodeNotSupported:     {Code: "unimplemented", status: http.StatusNotImplemented},
}

func rpcErrorOf(err *api.Error) *rpcError {
	e := cmp.Or(rpcErrors[err.Code], rpcError{Code: "internal", status: http.StatusInternalServerError})
	switch e.Message = err.Detail; {
	case isGone(err):
		e.Message = "the sandbox was not found: " + err.Detail // The SDKs look for these words.
	case errors.Is(err, errDeadline):
		e.Code = "deadline_exceeded"
	}
	return &e
}

// isGone reports whether a call with a sandbox's token finds none that runs.
func isGone(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeSessionNotFound || code == api.CodeSessionEnded || errors.Is(err, daemon.ErrPaused)
}

// theirFields names what the daemon's refusals call by our own fields.
var theirFields = strings.NewReplacer("body.allow_hosts", "network.allowOut", "body.on_timeout", "autoPause", "body.profile", "the snapshot's profile")

// httpErrorOf gives err, for which our own API has the status ours, as a plane other than RPC has it.
func httpErrorOf(plane Plane, err *api.Error, ours int) httpError {
	e := httpError{ours, theirFields.Replace(err.Detail), err.Code}
	switch {
	case plane != Control && isGone(err): // At E2B a proxy in front says this.
		e.Code, e.Message = http.StatusBadGateway, rpcErrorOf(err).Message
	case ours == http.StatusUnprocessableEntity && plane != Interpreter:
		e.Code = http.StatusBadRequest
	case ours == http.StatusBadGateway && plane != Control: // The SDKs would take the sandbox for gone.
		e.Code = http.StatusInternalServerError
	case err.Code == api.CodeUnknownUser && plane == Files:
		e.Code = http.StatusUnauthorized
	}
	return e
}

// Refusal gives the reply to err, for which our own API has the status ours.
func (rt *Route) Refusal(err *api.Error, ours int, header http.Header) (status int, contentType string, body []byte) {
	if rt.Plane != RPC || isGone(err) {
		e := httpErrorOf(rt.Plane, err, ours)
		if e.Code == http.StatusBadGateway {
			header.Set("Should-Retry", "false") // It may have taken effect.
		}
		body, _ = json.Marshal(e) // It holds only plain values.
		return e.Code, jsonType, body
	}
	e := rpcErrorOf(err)
	// Of a stream's refusal, a client reads either the status or the last message. A peer in between goes by the status.
	if rt.Endless && err.Code != api.CodeUnauthorized {
		return http.StatusOK, streamType, lastMessage(e)
	}
	body, _ = json.Marshal(e)
	return e.status, jsonType, body
}

// ParseRefusal reads a peer's refusal of a request to the control plane.
func ParseRefusal(body io.Reader) (*api.Error, error) {
	var e httpError
	err := json.NewDecoder(body).Decode(&e)
	return &api.Error{Code: e.Kind, Detail: e.Message}, err
}
