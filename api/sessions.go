package api

import "time"

// CreateRequest asks for a session. Numbers above a ceiling are clamped.
type CreateRequest struct {
	Image          string  `json:"image,omitempty"`
	TimeoutSeconds int     `json:"timeout_seconds,omitempty"`
	Network        bool    `json:"network,omitempty"`
	MemoryMB       int     `json:"memory_mb,omitempty"`
	CPUs           float64 `json:"cpus,omitempty"`
	Profile        Profile `json:"profile,omitempty"`
	// AllowHosts narrows Network to these names and public CIDRs. Nil allows the
	// whole internet, and an empty list nothing.
	AllowHosts []string `json:"allow_hosts,omitzero"`
	DiskMB     int      `json:"disk_mb,omitempty"`
	// Env is added to the environment of every call.
	Env map[string]string `json:"env,omitempty"`
	// Labels are for operators to tell sessions apart.
	Labels map[string]string `json:"labels,omitempty"`
	// RenewOnUse has each call restart the session's timeout.
	RenewOnUse bool `json:"renew_on_use,omitempty"`
	// OnTimeout says what becomes of the session at its timeout.
	OnTimeout OnTimeout `json:"on_timeout,omitempty"`
	// Shell is the program that runs its commands.
	Shell string `json:"shell,omitempty"`
	// DefaultUser is the account of the calls that name none, in the full profile. Its Python is the one that is ready ahead.
	DefaultUser string `json:"default_user,omitempty"`
	// Snapshot is the id or the name of the one that the session begins as a copy of.
	// It gives the defaults for all but the network and the timeout.
	Snapshot string `json:"snapshot,omitempty"`
	// Datasets names the operator's data sets that it is to have, read-only under /data.
	Datasets []string `json:"datasets,omitempty"`
	// Services are those that its code may call. A snapshot gives none.
	Services []Service `json:"services,omitempty"`
	// IdempotencyKey travels as a header. While the session lives, the same
	// request with the same key gets it again.
	IdempotencyKey string `json:"-"`
}

// OnTimeout says what becomes of a session at its timeout.
type OnTimeout string

// What a timeout can do.
const (
	OnTimeoutDelete OnTimeout = "delete"
	// OnTimeoutHibernate moves the session to disk and frees its slot. A call wakes and renews it.
	OnTimeoutHibernate OnTimeout = "hibernate"
)

// MinIdempotencyKey is the least length of a key. Whoever knows one can get its session.
const MinIdempotencyKey = 32

// Bounds of an Env and of Labels. The bytes are those of all names and values.
const (
	MaxEnvItems   = 256
	MaxEnvBytes   = 100 << 10
	MaxLabels     = 32
	MaxLabelBytes = 8 << 10
)

// MaxAllowHosts is the most entries that AllowHosts may have.
const MaxAllowHosts = 256

// UpdateRequest changes a live session. What it leaves out stays as it is.
type UpdateRequest struct {
	// TimeoutSeconds counts from now.
	TimeoutSeconds int `json:"timeout_seconds,omitempty"`
	// AllowHosts replaces the list, and cuts the open flows that it does not allow.
	AllowHosts []string `json:"allow_hosts,omitzero"`
	// MemoryMB and CPUs can only grow.
	MemoryMB int     `json:"memory_mb,omitempty"`
	CPUs     float64 `json:"cpus,omitempty"`
}

// State says whether a session has a sandbox at the moment.
type State string

// The states of a session.
const (
	StateRunning    State = "running"
	StateHibernated State = "hibernated"
)

// Session describes a session, with the limits that are in force.
type Session struct {
	SessionID  string            `json:"session_id"`
	State      State             `json:"state"`
	Image      string            `json:"image"`
	Profile    Profile           `json:"profile"`
	Network    bool              `json:"network"`
	AllowHosts []string          `json:"allow_hosts,omitzero"`
	MemoryMB   int               `json:"memory_mb"`
	CPUs       float64           `json:"cpus"`
	DiskMB     int               `json:"disk_mb"`
	MaxPids    int               `json:"max_pids"`
	Labels     map[string]string `json:"labels,omitempty"`
	RenewOnUse bool              `json:"renew_on_use"`
	OnTimeout  OnTimeout         `json:"on_timeout,omitempty"`
	CreatedAt  time.Time         `json:"created_at"`
	ExpiresAt  time.Time         `json:"expires_at"`
	Usage      Usage             `json:"usage"`
	// DefaultUser is empty unless its create named one.
	DefaultUser string `json:"default_user,omitempty"`
	// Key is the name of the key that owns it, or the id of one that has been removed. It is empty for the shared token.
	Key string `json:"key,omitempty"`
	// Denied has the last few names and addresses that the network has refused it, each once, newest last.
	Denied []Denied `json:"denied,omitempty"`
	// Datasets and Services are the names of those that it has.
	Datasets []string `json:"datasets,omitempty"`
	Services []string `json:"services,omitempty"`
}

// Usage is what a session has taken.
type Usage struct {
	// MemoryBytes includes gVisor's own, and no cache that the host can reclaim.
	MemoryBytes int64   `json:"memory_bytes"`
	CPUSeconds  float64 `json:"cpu_seconds"`
	DiskBytes   int64   `json:"disk_bytes"`
	// CPUsNow is over the last second, and CommandsPerMinute a moving average.
	CPUsNow           float64 `json:"cpus_now"`
	CommandsPerMinute float64 `json:"commands_per_minute"`
}

// Profile says how much a session's code may do inside its sandbox.
type Profile string

// The profiles.
const (
	// ProfileDefault runs code as root with no capabilities, on a writable root.
	ProfileDefault Profile = "default"
	// ProfileStrict runs code as uid 65534, with only /workspace and /tmp writable.
	ProfileStrict Profile = "strict"
	// ProfileFull is an ordinary Linux machine, with accounts, sudo and apt.
	ProfileFull Profile = "full"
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
