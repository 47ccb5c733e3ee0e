package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// statusHungUp is nginx's status for a caller that left before its reply.
const statusHungUp = 499

// statuses maps each kind of error to its status. A test holds it equal to openapi.yaml.
var statuses = map[api.Code]int{
	api.CodeImageNotAllowed:     http.StatusBadRequest,
	api.CodeNetworkDisabled:     http.StatusBadRequest,
	api.CodeInvalidSettings:     http.StatusBadRequest,
	api.CodeIsDirectory:         http.StatusBadRequest,
	api.CodeNotADirectory:       http.StatusBadRequest,
	api.CodeNotARegularFile:     http.StatusBadRequest,
	api.CodeInvalidPath:         http.StatusBadRequest,
	api.CodeUnauthorized:        http.StatusUnauthorized,
	api.CodeBrowserRefused:      http.StatusForbidden,
	api.CodePermissionDenied:    http.StatusForbidden,
	api.CodeSessionNotFound:     http.StatusNotFound,
	api.CodeSessionEnded:        http.StatusNotFound,
	api.CodePathNotFound:        http.StatusNotFound,
	api.CodeRouteNotFound:       http.StatusNotFound,
	api.CodeMethodNotAllowed:    http.StatusMethodNotAllowed,
	api.CodeRequestTooLarge:     http.StatusRequestEntityTooLarge,
	api.CodeInvalidRequest:      http.StatusUnprocessableEntity,
	api.CodeTooManySessions:     http.StatusTooManyRequests,
	api.CodeInternal:            http.StatusInternalServerError,
	api.CodeBackend:             http.StatusBadGateway,
	api.CodeNotReady:            http.StatusServiceUnavailable,
	api.CodeOverloaded:          http.StatusServiceUnavailable,
	api.CodeDraining:            http.StatusServiceUnavailable,
	api.CodeInvalidArchive:      http.StatusBadRequest,
	api.CodeProcessNotFound:     http.StatusNotFound,
	api.CodeKeyReused:           http.StatusConflict,
	api.CodeStdinClosed:         http.StatusConflict,
	api.CodeRangeNotSatisfiable: http.StatusRequestedRangeNotSatisfiable,
	api.CodeLimitReached:        http.StatusTooManyRequests,
	api.CodePortNotListening:    http.StatusBadGateway,
	api.CodeSnapshotNotFound:    http.StatusNotFound,
	api.CodeSessionBusy:         http.StatusConflict,
	api.CodeSnapshotDamaged:     http.StatusConflict,
	api.CodeCPUMismatch:         http.StatusConflict,
	api.CodeDiskFull:            http.StatusInsufficientStorage,
	api.CodeProfileNotAllowed:   http.StatusBadRequest,
	api.CodeNotSupported:        http.StatusBadRequest,
	api.CodeUnknownUser:         http.StatusBadRequest,
	api.CodeContextNotFound:     http.StatusNotFound,
	api.CodeContextConflict:     http.StatusConflict,
	api.CodePathExists:          http.StatusConflict,
	api.CodeQuotaExceeded:       http.StatusTooManyRequests,
	api.CodeNotAllowed:          http.StatusForbidden,
	api.CodeDatasetNotFound:     http.StatusNotFound,
	api.CodeServiceNotFound:     http.StatusNotFound,
	api.CodePeerUnavailable:     http.StatusServiceUnavailable,
	api.CodeImageNotFound:       http.StatusNotFound,
	api.CodeImageInUse:          http.StatusConflict,
}

// refuse answers with err if it is meant for the caller, and else with a bare 500.
func (c *call) refuse(err error) {
	if c.ctx().Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		// A caller that closed only its own half still reads, and silence would be a 200.
		c.status = statusHungUp
		c.w.WriteHeader(statusHungUp)
		return
	}
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || statuses[refusal.Code] == 0 {
		refusal = api.Errorf(api.CodeInternal, "internal error: the daemon's log has the cause")
	}
	if c.route.access == visitor {
		c.refuseVisitor(refusal.Code)
		return
	}
	status := statuses[refusal.Code]
	switch refusal.Code {
	case api.CodeUnauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	case api.CodeTooManySessions, api.CodeQuotaExceeded, api.CodeOverloaded, api.CodePeerUnavailable:
		c.w.Header().Set("Retry-After", "5")
	}
	if c.e2b == nil {
		_ = c.sendJSON(status, refusal) // Nobody is left to tell if this fails.
		return
	}
	if c.key == nil && c.bearsSandboxToken() {
		c.awaitNoBody()
	}
	_ = c.send(c.e2b.Refusal(refusal, status, c.w.Header()))
}
