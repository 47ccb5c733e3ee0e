package api

// The sizes of a page.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)

// ListRequest asks for one page of a key's sessions or snapshots. It travels in the query.
type ListRequest struct {
	// Labels keeps only what has all of these.
	Labels map[string]string
	// Limit is 0 for DefaultPageSize.
	Limit int
	// Cursor is the Next of the page before, or empty for the first.
	Cursor string
}

// SessionPage is some of a key's sessions, oldest first.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
	// Unreachable has the node ids of the peers that did not answer, whose part of the page is missing.
	Unreachable []string `json:"unreachable,omitempty"`
}

// SnapshotPage is some of a key's snapshots, oldest first.
type SnapshotPage struct {
	Snapshots []ListedSnapshot `json:"snapshots"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
	// Unreachable has the node ids of the peers that did not answer, whose part of the page is missing.
	Unreachable []string `json:"unreachable,omitempty"`
}

// ListedSnapshot is a snapshot, with what it has from its source.
type ListedSnapshot struct {
	Snapshot
	SessionID string            `json:"session_id"`
	Image     string            `json:"image"`
	Labels    map[string]string `json:"labels,omitempty"`
}
