package api

import "time"

// MaxDatasets is the most data sets that one session may have.
const MaxDatasets = 16

// Dataset is the version of a data set that new sessions get.
type Dataset struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Source is the path on the host that it was copied from.
	Source    string    `json:"source"`
	SizeBytes int64     `json:"size_bytes"`
	Files     int64     `json:"files"`
	AddedAt   time.Time `json:"added_at"`
}
