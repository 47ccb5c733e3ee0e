package api

import "time"

// Snapshot describes a stored copy of a session: its files, processes and variables.
type Snapshot struct {
	SnapshotID string    `json:"snapshot_id"`
	SizeBytes  int64     `json:"size_bytes"`
	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
}

// SnapshotDetail is a snapshot as operators see it.
type SnapshotDetail struct {
	Snapshot
	// SessionID and Image are those of its source.
	SessionID string `json:"session_id,omitempty"`
	Image     string `json:"image,omitempty"`
	// Problem says why its description cannot be read.
	Problem string `json:"problem,omitempty"`
}

// SnapshotList is every snapshot of a host, oldest first.
type SnapshotList struct {
	Snapshots []SnapshotDetail `json:"snapshots"`
}

// SnapshotRandomDigits is the number of hex digits that follow a host's own in a snapshot's id.
const SnapshotRandomDigits = 32

// ValidSnapshotID reports whether id has the form of a snapshot id.
func ValidSnapshotID(id string) bool {
	const maxNodeDigits = 4
	return len(id) >= SnapshotRandomDigits && isHex(id, min(len(id), SnapshotRandomDigits+maxNodeDigits))
}
