package daemon

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// recordVersion is the format of a record. Later releases read every earlier one.
const recordVersion = 1

// record is all that a daemon needs to take over a sandbox from another.
type record struct {
	Version int           `json:"version"`
	Shape   runtime.Shape `json:"shape"`
	Image   runtime.Image `json:"image"`
	// Lease is nil until a caller is about to learn the id. A sandbox without
	// one is nobody's, and recovery destroys it.
	Lease *lease `json:"lease,omitempty"`
}

// lease is the part of a record that makes a sandbox a session. It is replaced, never changed.
type lease struct {
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// Image is the name by which the caller asked for it.
	Image string `json:"image"`
	// AllowHosts is nil for the whole internet, and empty for none of it.
	AllowHosts []string          `json:"allow_hosts,omitzero"`
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// RenewFor is the timeout that each use restarts, or 0.
	RenewFor time.Duration `json:"renew_for,omitempty"`
	Mark     retryMark     `json:"mark,omitzero"`
}

func (sb *sandbox) record(l *lease) []byte {
	data, _ := json.Marshal(record{Version: recordVersion, Shape: sb.Shape, Image: sb.Image, Lease: l}) // It holds only plain values.
	return data
}

func parseRecord(data []byte) (record, error) {
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return r, err
	}
	if r.Version < 1 || r.Version > recordVersion {
		return r, fmt.Errorf("it has format %d, and this release reads up to %d", r.Version, recordVersion)
	}
	return r, nil
}
