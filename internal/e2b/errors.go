package e2b

import (
	"cmp"
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
)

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
	if e.Message = err.Detail; isGone(err) {
		e.Message = "the sandbox was not found: " + err.Detail // The SDKs look for these words.
	}
	return &e
}

func isGone(err *api.Error) bool {
	return err.Code == api.CodeSessionNotFound || err.Code == api.CodeSessionEnded
}

// Refusal gives the status and the body of the reply to err, for which our own API has the status ours.
func (rt *Route) Refusal(err *api.Error, ours int, header http.Header) (status int, body any) {
	rpc := rpcErrorOf(err)
	switch status = ours; {
	case rt.Plane != Control && isGone(err): // At E2B a proxy in front says this.
		return http.StatusBadGateway, httpError{http.StatusBadGateway, rpc.Message, err.Code}
	case rt.Plane == RPC:
		return rpc.status, rpc
	case status == http.StatusUnprocessableEntity && rt.Plane != Interpreter:
		status = http.StatusBadRequest
	case status == http.StatusBadGateway && rt.Plane != Control: // The SDKs would take the sandbox for gone.
		status = http.StatusInternalServerError
	case err.Code == api.CodeUnknownUser && rt.Plane == Files:
		status = http.StatusUnauthorized
	}
	if status == http.StatusBadGateway {
		header.Set("Should-Retry", "false") // It may have taken effect.
	}
	return status, httpError{status, err.Detail, err.Code}
}
