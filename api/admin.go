package api

import "time"

// The types of the admin API, which is served on a Unix socket of its own.

// HostStatus describes a daemon.
type HostStatus struct {
	Version   string    `json:"version"`
	NodeID    string    `json:"node_id,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Ready says that a create would be taken. If not, Detail says why.
	Ready    bool   `json:"ready"`
	Detail   string `json:"detail,omitempty"`
	Draining bool   `json:"draining"`

	// Sessions have a slot each. TimedOutSessions are on disk after their timeout, and have none.
	Sessions         int `json:"sessions"`
	TimedOutSessions int `json:"timed_out_sessions"`
	MaxSessions      int `json:"max_sessions"`
	CallsInFlight    int `json:"calls_in_flight"`
	// HibernatedSessions are those of Sessions that are on disk.
	HibernatedSessions int `json:"hibernated_sessions"`
	// PoolReady counts the sandboxes that wait for a create, and PoolWarm those of them whose Python is warm.
	PoolReady int `json:"pool_ready"`
	PoolWarm  int `json:"pool_warm"`
	// Templates counts those that sandboxes can start from.
	Templates int `json:"templates"`

	// Listeners are the public API's addresses: http://host:port, https://host:port or unix:PATH.
	Listeners []string `json:"listeners"`
}

// Setting is one setting in force. A secret's value is "(hidden)".
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Config is the settings in force.
type Config struct {
	Settings []Setting `json:"settings"`
}

// Reloaded names the settings that a reload found changed.
type Reloaded struct {
	Applied []string `json:"applied"`
	// NeedRestart keep their old values until the daemon is restarted.
	NeedRestart []string `json:"need_restart"`
	// Warnings speak of what looks like a mistake, such as a name that is no setting.
	Warnings []string `json:"warnings,omitempty"`
}

// SessionList is every session of a host, oldest first.
type SessionList struct {
	Sessions []Session `json:"sessions"`
}

// SessionDetail is a session as the host sees it.
type SessionDetail struct {
	Session
	ImageDigest string `json:"image_digest"`
	// Cgroup is its path below the mount of the hierarchy, or of each controller.
	Cgroup string `json:"cgroup"`
	// HostLimits are read from that cgroup.
	HostLimits HostLimits `json:"host_limits"`
	// Address is that of a session with a network.
	Address           string `json:"address,omitempty"`
	DeniedConnections uint64 `json:"denied_connections"`
	DeniedLookups     uint64 `json:"denied_lookups"`
	// Commands are those that run now.
	Commands []RunningCommand `json:"commands"`
}

// RunningCommand is a command or a script that has not ended, or of which something is left running.
type RunningCommand struct {
	// Command is the start of its text.
	Command   string    `json:"command"`
	StartedAt time.Time `json:"started_at"`
	// Background says that no call waits for it.
	Background bool `json:"background"`
}

// DiskUsage says what takes the disk of the state folder.
type DiskUsage struct {
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
	FreeBytes int64  `json:"free_bytes"`
	// MinFreeBytes is the floor below which creates are refused.
	MinFreeBytes int64 `json:"min_free_bytes"`

	Images DiskPart `json:"images"`
	// Sessions is what the running ones have written.
	Sessions   DiskPart `json:"sessions"`
	Hibernated DiskPart `json:"hibernated"`
	Snapshots  DiskPart `json:"snapshots"`
	Templates  DiskPart `json:"templates"`
	Datasets   DiskPart `json:"datasets"`
	// Programs are the copies of gVisor and the guest that sandboxes run from.
	Programs DiskPart `json:"programs"`
}

// DiskPart is the things of one kind on a disk.
type DiskPart struct {
	Count int   `json:"count"`
	Bytes int64 `json:"bytes"`
}

// Add counts one more thing.
func (p *DiskPart) Add(bytes int64) { p.Count, p.Bytes = p.Count+1, p.Bytes+bytes }

// HostLimits are what the host's kernel holds a sandbox to. A limit that is not set is negative.
type HostLimits struct {
	MemoryBytes int64   `json:"memory_bytes"`
	CPUs        float64 `json:"cpus"`
	Threads     int64   `json:"threads"`
}

// Image is an image on the host.
type Image struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	// SizeBytes is what it takes on the disk, packed and unpacked. Images may share some of that.
	SizeBytes int64     `json:"size_bytes"`
	UpdatedAt time.Time `json:"updated_at"`
	// Allowed says that callers may ask for it.
	Allowed bool `json:"allowed"`
}

// ImageList is some of a host's images.
type ImageList struct {
	Images []Image `json:"images"`
}

// PullRequest fetches an image, anew if the host has it already.
type PullRequest struct {
	Image string `json:"image"`
}

// DrainRequest limits a drain.
type DrainRequest struct {
	// WithinSeconds from now is the latest timeout that a renewal can give a session.
	WithinSeconds int `json:"within_seconds"`
}

// Cleaned names the sandboxes whose leftovers were removed.
type Cleaned struct {
	Removed []string `json:"removed"`
}
