package api

// CreateRequest asks for a session. Numbers above a ceiling are clamped.
type CreateRequest struct {
	Image          string  `json:"image,omitempty"`
	TimeoutSeconds int     `json:"timeout_seconds,omitempty"`
	Network        bool    `json:"network,omitempty"`
	MemoryMB       int     `json:"memory_mb,omitempty"`
	CPUs           float64 `json:"cpus,omitempty"`
	Profile        Profile `json:"profile,omitempty"`
}

// Profile says how much a session's code may do inside its sandbox.
type Profile string

// The profiles.
const (
	// ProfileDefault runs code as root with no capabilities, on a writable root.
	ProfileDefault Profile = "default"
	// ProfileStrict runs code as uid 65534, with only /workspace and /tmp writable.
	ProfileStrict Profile = "strict"
)

// Created names a new session.
type Created struct {
	SessionID string `json:"session_id"`
	Provider  string `json:"provider"`
}

// SessionIDLength is the number of hex digits in a session id.
const SessionIDLength = 16

// ValidSessionID reports whether id has the form of a session id.
func ValidSessionID(id string) bool { return isHex(id, SessionIDLength) }

func isHex(s string, length int) bool {
	for _, c := range []byte(s) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return len(s) == length
}
