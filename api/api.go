// Package api declares what travels between llm-sandbox and its callers:
// requests, replies and error kinds. openapi.yaml is the reference for them.
//
// In a request, a field left at its zero value takes the service's default.
package api

import _ "embed" // for OpenAPI

// OpenAPI is the text of openapi.yaml.
//
//go:embed openapi.yaml
var OpenAPI string

// Provider names the isolation behind every session.
const Provider = "gvisor"

// Workspace is where commands start, and where a relative path begins.
const Workspace = "/workspace"

// Defaults and floors of a request. Ceilings are the operator's to set.
const (
	DefaultSessionSeconds = 900
	DefaultCallSeconds    = 60
	DefaultMemoryMB       = 512
	DefaultCPUs           = 1.0

	// The full profile has these defaults.
	FullMemoryMB = 2048
	FullDiskMB   = 4096

	MinMemoryMB = 64
	MinCPUs     = 0.1

	// MaxListEntries is the most entries that a listing holds.
	MaxListEntries = 2000
)

// WarningHeader comes once for each field of a request that was ignored, and for each number that was clamped.
const WarningHeader = "Sandbox-Warning"

// RequestIDHeader has the id of a request in its reply, which is the caller's own if that is plain. The log has it as request_id.
const RequestIDHeader = "X-Request-Id"

// OK is the reply of a call that has nothing else to say.
type OK struct {
	OK bool `json:"ok"`
}

// Health is the reply of the probes.
type Health struct {
	OK       bool   `json:"ok"`
	Provider string `json:"provider"`
}
