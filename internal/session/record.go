package session

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// The formats of a record. Later releases read every earlier one.
const (
	sharedVersion = 1
	// recordVersion is only for a session that a key owns, or that has data sets or services. A release
	// that knows none of these refuses it, and so cannot hand it to the shared token or skip a check of a right.
	recordVersion = 2
)

// Record is all that a daemon needs to take over a sandbox from another.
type Record struct {
	Version int           `json:"version"`
	Shape   runtime.Shape `json:"shape"`
	Image   runtime.Image `json:"image"`
	// Lease is nil until a caller is about to learn the id. A sandbox without
	// one is nobody's, and recovery ends it.
	Lease *Lease `json:"lease,omitempty"`
}

// Lease is the part of a record that makes a sandbox a caller's. It is replaced, never changed.
type Lease struct {
	// Owner is the id of a key, or empty for the shared token. Charge is what the session holds of that key's quotas.
	Owner  string         `json:"owner,omitempty"`
	Charge *tenant.Charge `json:"-"`

	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// Image is the name by which the caller asked for it.
	Image string `json:"image"`
	// AllowHosts is nil for the whole internet, and empty for none of it.
	AllowHosts []string          `json:"allow_hosts,omitzero"`
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Shell is empty unless the caller has named one.
	Shell string `json:"shell,omitempty"`
	// RenewFor is the timeout that each use restarts, or 0.
	RenewFor    time.Duration `json:"renew_for,omitempty"`
	Idempotency Idempotency   `json:"mark,omitzero"`
	Previews    []Preview     `json:"previews,omitempty"`
	E2B         *E2B          `json:"e2b,omitempty"`
	// Services may hold a caller's credentials, so no checkpoint has them.
	Services []api.Service `json:"services,omitempty"`
	// ServicePorts is where the guest listens for each. ServiceEnv holds their variables, which stay when
	// the operator removes a service: its clients then get a refusal, and do not turn to a public default.
	ServicePorts map[string]uint16 `json:"service_ports,omitempty"`
	ServiceEnv   map[string]string `json:"service_env,omitempty"`

	// MemoryMB and CPUs are what the session has grown to, or 0.
	MemoryMB int     `json:"memory_mb,omitempty"`
	CPUs     float64 `json:"cpus,omitempty"`

	// KeepFor is how long the session is kept on disk after ExpiresAt, and WakeFor
	// the timeout that a call then gives it. Both are 0 if it ends at ExpiresAt.
	KeepFor time.Duration `json:"keep_for,omitempty"`
	WakeFor time.Duration `json:"wake_for,omitempty"`
	// OnlyPaused says that those two are set only for a pause, and go at the next renewal.
	OnlyPaused bool `json:"only_paused,omitempty"`

	// OneShot leaves the lease out of the record, so the session does not
	// outlive the daemon: its caller could not come back to it.
	OneShot bool `json:"-"`
}

// E2B is what a session has besides, if it was made through E2B's protocol.
type E2B struct {
	// Secret is what its tokens are derived from. No checkpoint has it.
	Secret string `json:"secret"`
	// Template is the name by which the caller asked for it.
	Template string `json:"template"`
	// AutoResume lets a call wake it when it is paused.
	AutoResume bool `json:"auto_resume,omitempty"`
	// Private opens its ports only to a visit that has its traffic token.
	Private bool `json:"private,omitempty"`
}

// Idempotency is how a retried create is known. It holds hashes, since a key is a secret.
type Idempotency struct {
	Key     string `json:"key"`
	Request string `json:"request"`
}

func (s *Session) record(l *Lease) []byte {
	r := Record{Version: sharedVersion, Shape: s.Shape, Image: s.Image}
	if l != nil && !l.OneShot {
		if r.Lease = l; l.Owner != "" || s.Shape.Datasets != "" || len(l.Services) > 0 {
			r.Version = recordVersion
		}
	}
	data, _ := json.Marshal(r) // It holds only plain values.
	return data
}

// ParseRecord reads a record of this release, or of an earlier one.
func ParseRecord(data []byte) (Record, error) {
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return r, err
	}
	if r.Version < 1 || r.Version > recordVersion {
		return r, fmt.Errorf("it has format %d, and this release reads up to %d", r.Version, recordVersion)
	}
	return r, nil
}
