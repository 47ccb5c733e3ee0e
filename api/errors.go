package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Code is the kind of an error. The server maps each to one HTTP status.
type Code string

// The kinds of error.
const (
	CodeImageNotAllowed     Code = "image_not_allowed"
	CodeNetworkDisabled     Code = "network_disabled"
	CodeInvalidSettings     Code = "invalid_settings"
	CodeIsDirectory         Code = "is_directory"
	CodeNotADirectory       Code = "not_a_directory"
	CodeNotARegularFile     Code = "not_a_regular_file"
	CodeInvalidPath         Code = "invalid_path"
	CodeInvalidArchive      Code = "invalid_archive"
	CodeUnauthorized        Code = "unauthorized"
	CodeBrowserRefused      Code = "browser_refused"
	CodePermissionDenied    Code = "permission_denied"
	CodeSessionNotFound     Code = "session_not_found"
	CodeSessionEnded        Code = "session_ended"
	CodePathNotFound        Code = "path_not_found"
	CodeProcessNotFound     Code = "process_not_found"
	CodeSnapshotNotFound    Code = "snapshot_not_found"
	CodeRouteNotFound       Code = "route_not_found"
	CodeMethodNotAllowed    Code = "method_not_allowed"
	CodeKeyReused           Code = "idempotency_key_reused"
	CodeSessionBusy         Code = "session_busy"
	CodeSnapshotDamaged     Code = "snapshot_damaged"
	CodeCPUMismatch         Code = "cpu_mismatch"
	CodeStdinClosed         Code = "stdin_closed"
	CodeRangeNotSatisfiable Code = "range_not_satisfiable"
	CodeRequestTooLarge     Code = "request_too_large"
	CodeInvalidRequest      Code = "invalid_request"
	CodeTooManySessions     Code = "too_many_sessions"
	CodeLimitReached        Code = "limit_reached"
	CodePortNotListening    Code = "port_not_listening"
	CodeInternal            Code = "internal"
	CodeBackend             Code = "backend_error"
	CodeNotReady            Code = "not_ready"
	CodeOverloaded          Code = "overloaded"
	CodeDraining            Code = "draining"
	CodeDiskFull            Code = "disk_full"
	CodeProfileNotAllowed   Code = "profile_not_allowed"
	CodeNotSupported        Code = "not_supported"
	CodeUnknownUser         Code = "unknown_user"
	CodeContextNotFound     Code = "context_not_found"
	CodeContextConflict     Code = "context_conflict"
	CodePathExists          Code = "path_exists"
	CodeQuotaExceeded       Code = "quota_exceeded"
	CodeNotAllowed          Code = "not_allowed"
	CodeDatasetNotFound     Code = "dataset_not_found"
	CodeServiceNotFound     Code = "service_not_found"
	CodePeerUnavailable     Code = "peer_unavailable"
	CodeImageNotFound       Code = "image_not_found"
	CodeImageInUse          Code = "image_in_use"
)

// Reason says why a session ended without its caller's DELETE.
type Reason string

// The reasons that come with CodeSessionEnded.
const (
	ReasonExpired     Reason = "expired"
	ReasonOutOfMemory Reason = "out_of_memory"
	ReasonCrashed     Reason = "crashed"
	ReasonRemoved     Reason = "removed"
	// ReasonHibernationFailed is that of a session with OnTimeoutHibernate that could not be stored at its timeout.
	ReasonHibernationFailed Reason = "hibernation_failed"
	// ReasonDiskFull is that of the session that was writing the most when the host's disk was nearly full.
	ReasonDiskFull Reason = "disk_full"
)

// Error is a refusal that a caller can act on.
type Error struct {
	Code   Code
	Detail string
	// Reason is set with CodeSessionEnded.
	Reason Reason
	// Fields is set with CodeInvalidRequest, and takes Detail's place on the wire.
	Fields []FieldError
}

// FieldError names one invalid part of a request. It never echoes the input.
type FieldError struct {
	Loc  []string `json:"loc"`
	Msg  string   `json:"msg"`
	Type string   `json:"type"`
}

// Errorf makes an Error of the given kind.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Invalid makes an Error of kind CodeInvalidRequest.
func Invalid(fields ...FieldError) *Error {
	faults := make([]string, len(fields))
	for i, f := range fields {
		faults[i] = strings.Join(f.Loc, ".") + ": " + f.Msg
	}
	return &Error{Code: CodeInvalidRequest, Detail: strings.Join(faults, "; "), Fields: fields}
}

func (e *Error) Error() string { return e.Detail }

// wireError is an Error as JSON, where detail is a string or a list of fields.
type wireError[Detail any] struct {
	Detail Detail `json:"detail"`
	Code   Code   `json:"code"`
	Reason Reason `json:"reason,omitempty"`
}

// MarshalJSON writes detail as a list for CodeInvalidRequest, and as a string otherwise.
func (e *Error) MarshalJSON() ([]byte, error) {
	if e.Code != CodeInvalidRequest {
		return json.Marshal(wireError[string]{e.Detail, e.Code, e.Reason})
	}
	fields := e.Fields
	if len(fields) == 0 {
		fields = []FieldError{{Loc: []string{"body"}, Msg: e.Detail, Type: "value_error"}}
	}
	return json.Marshal(wireError[[]FieldError]{fields, e.Code, e.Reason})
}

// UnmarshalJSON reads either form of detail.
func (e *Error) UnmarshalJSON(data []byte) error {
	var list wireError[[]FieldError]
	if json.Unmarshal(data, &list) == nil && len(list.Detail) > 0 {
		*e = *Invalid(list.Detail...)
		return nil
	}
	var text wireError[string]
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*e = Error{Code: text.Code, Detail: text.Detail, Reason: text.Reason}
	return nil
}

// CodeOf gives the kind of err, or "" if it has none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
