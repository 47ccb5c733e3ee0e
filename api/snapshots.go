package api

import (
	"regexp"
	"time"
)

// Snapshot describes a stored copy of a session: its files, processes and variables.
type Snapshot struct {
	SnapshotID string    `json:"snapshot_id"`
	SizeBytes  int64     `json:"size_bytes"`
	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	// Name is empty unless it was given one, and no later snapshot has taken that.
	Name string `json:"name,omitempty"`
}

// SnapshotRequest says how a snapshot is kept.
type SnapshotRequest struct {
	// Name can stand for the id, for the key that makes it. It moves here from any earlier snapshot.
	Name string `json:"name,omitempty"`
	// TimeoutSeconds is how long it is kept, up to the host's ceiling.
	TimeoutSeconds int `json:"timeout_seconds,omitempty"`
}

// SnapshotDetail is a snapshot as operators see it.
type SnapshotDetail struct {
	Snapshot
	// SessionID and Image are those of its source.
	SessionID string `json:"session_id,omitempty"`
	Image     string `json:"image,omitempty"`
	// Key is as in a Session.
	Key string `json:"key,omitempty"`
	// Datasets has the data sets that it keeps on the disk, each as NAME/VERSION, with spaces between.
	Datasets string `json:"datasets,omitempty"`
	// Problem says why it cannot be forked: its description cannot be read, or one of its data sets is removed.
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

var likeAnID = regexp.MustCompile(`^[0-9a-f]{16,}$`)

// SnapshotNameRule is the refusal of a name that is not valid.
const SnapshotNameRule = "Name should have 1 to 63 lower-case letters, digits, '_', '.' or '-', begin with a letter or a digit, and not be 16 or more hex digits alone"

// ValidSnapshotName reports whether a snapshot can have that name. None can be taken for an id.
func ValidSnapshotName(name string) bool {
	return nameForm.MatchString(name) && !likeAnID.MatchString(name)
}
