// Package config reads and checks the settings, from the environment and from files.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	defaultStateDir      = "/var/lib/llm-sandbox"
	defaultRunDir        = "/run/llm-sandbox"
	tokenSetting         = "LLM_SANDBOX_TOKEN"
	tokenFileSetting     = tokenSetting + "_FILE"
	previousTokenSetting = "LLM_SANDBOX_PREVIOUS_TOKEN" //nolint:gosec // A name, not a secret.
	keysFileSetting      = "SANDBOX_KEYS_FILE"
	poolMemorySetting    = "SANDBOX_POOL_MEMORY_MB"
	templatesSetting     = "SANDBOX_TEMPLATES"
	defaultKeysFile      = "/etc/llm-sandbox/keys.json"
	retired              = "retired"
)

// Settings is the daemon's configuration. docs/settings.md describes each field under the name
// that [Settings.table] gives it. After [Load] every default is filled in and every path
// is absolute.
type Settings struct {
	Token         string
	PreviousToken string // valid too, during a rotation
	TokenFile     string
	KeysFile      string
	// Keys is nil until [Settings.ReadKeysFile], and then follows that file.
	Keys            *tenant.Keyring
	TLSCert, TLSKey string
	AdminSocket     string
	NodeID          string
	Listen          []string // "host:port" or "unix:PATH"
	MetricsListen   string
	ExposeDocs      bool
	PreviewDomain   PreviewDomain
	Peers           []Peer
	PeersCAFile     string

	// TokenDatasets and TokenServices are the rights of the shared token.
	TokenDatasets, TokenServices tenant.Grant
	ServicesFile                 string
	// Services is nil until [Settings.ReadServicesFile].
	Services map[string]*Service

	Image            string
	AllowedImages    []string
	RegistryAuthFile string // empty means Docker's usual place
	Shell            string

	Profile         api.Profile
	AllowedProfiles []api.Profile
	MemoryMB        int // 0 is the profile's default
	CPUs            float64

	MaxOutputBytes    int64
	MaxReadBytes      int64
	MaxRequestBytes   int64
	MaxMemoryMB       int
	MaxCPUs           float64
	DiskMB            int
	MaxDiskMB         int
	MaxPids           int
	MaxConcurrency    int
	MaxSessions       int // 0 is unlimited
	MaxSessionSeconds int
	MaxExecSeconds    int
	ReconcileSeconds  int
	MinFreeMB         int // 0 is no floor

	SnapshotQuotaMB, SnapshotSeconds int
	MaxSnapshotSeconds               int
	HibernateSeconds                 int // 0 is never

	StopSeconds     int
	HibernateAtStop bool

	PoolSize     int
	PoolMemoryMB int
	Templates    bool
	Preload      []string

	Network         bool
	NetworkSubnet   netip.Prefix     // zero picks a free one
	DenyCIDRs       []netip.Prefix   // IPv4 only
	DenyDomains     []string         // in lower case, with no dot at either end
	AllowCIDRs      []netip.Prefix   // private ranges, for keys with that right
	DNSServers      []netip.AddrPort // empty means the host's
	NetworkMaxFlows int

	StateDir          string
	RunDir            string
	LibDir            string
	ContainerdAddress string // the private containerd's socket unless set

	LogLevel    slog.Level
	LogFormat   string // "auto", "json", "text" or "journal"
	LogPayloads bool

	// values has the text of each setting, from which a reload makes the next Settings.
	values map[string]string
	// warnings speak of the names that were ignored.
	warnings []string
	// overridden speak of the values in files that have no effect, which matters to whoever reloads.
	overridden []string
	// missedToken stops a daemon that would otherwise start with auth off.
	missedToken error
}

// setting is one row of the table that drives loading.
type setting struct {
	name     string
	fallback string // parsed like any value; empty leaves the field to [Settings.derive]
	help     string
	parse    func(value string) error
	secret   bool // the value appears in no message
	reloads  bool // a reload applies it
}

// table lists every setting, bound to its field of s.
func (s *Settings) table() []setting {
	// These bounds only keep later arithmetic (bytes, nanoseconds, base64) far from overflow.
	const (
		maxBytes   = 1 << 40
		maxMB      = 1 << 30
		maxCount   = 1 << 22
		maxSeconds = 1 << 30
	)
	return []setting{
		{name: tokenSetting, help: "bearer token; empty turns auth off", parse: into(&s.Token, token), secret: true, reloads: true},
		{name: previousTokenSetting, help: "a second token, during a rotation", parse: into(&s.PreviousToken, token), secret: true, reloads: true},
		{name: tokenFileSetting, help: "file that holds the tokens", parse: into(&s.TokenFile, filepath.Abs), reloads: true},
		{name: keysFileSetting, help: "file that holds the hashes of the teams' keys", parse: into(&s.KeysFile, filepath.Abs)},
		{name: "SANDBOX_TLS_CERT", help: "certificate chain for TCP listeners", parse: into(&s.TLSCert, filepath.Abs), reloads: true},
		{name: "SANDBOX_TLS_KEY", help: "key of that certificate", parse: into(&s.TLSKey, filepath.Abs), reloads: true},
		{name: "SANDBOX_ADMIN_SOCKET", help: "socket of the admin API", parse: into(&s.AdminSocket, socketPath)},
		{name: "SANDBOX_NODE_ID", help: "digits that begin this host's ids", parse: into(&s.NodeID, nodeID)},
		{name: "SANDBOX_LISTEN", fallback: "127.0.0.1:8900", help: "addresses to serve on", parse: into(&s.Listen, listeners)},
		{name: "SANDBOX_METRICS_LISTEN", help: "address that serves the metrics to all", parse: into(&s.MetricsListen, listener)},
		{name: "SANDBOX_EXPOSE_DOCS", fallback: "0", help: "serve /docs and /openapi.json to all", parse: into(&s.ExposeDocs, boolean), reloads: true},
		{name: previewDomainSetting, help: "domain under which previews are served", parse: into(&s.PreviewDomain, previewDomain)},
		{name: peersSetting, help: "node id and URL of each host of the fleet", parse: into(&s.Peers, peers), reloads: true},
		{name: "SANDBOX_PEERS_CA_FILE", help: "certificates that sign the peers' own", parse: into(&s.PeersCAFile, filepath.Abs)},

		{name: "SANDBOX_TOKEN_DATASETS", fallback: "all", help: "data sets that the shared token may use", parse: into(&s.TokenDatasets, tenant.ParseGrant), reloads: true},
		{name: "SANDBOX_TOKEN_SERVICES", fallback: "all", help: "services that the shared token may use", parse: into(&s.TokenServices, tenant.ParseGrant), reloads: true},
		{name: servicesFileSetting, help: "file that names the services, with their credentials", parse: into(&s.ServicesFile, filepath.Abs), reloads: true},

		{name: "SANDBOX_IMAGE", fallback: "llm-sandbox-runtime:latest", help: "default image", parse: into(&s.Image, text), reloads: true},
		{name: "SANDBOX_ALLOWED_IMAGES", help: "other images that callers may ask for", parse: into(&s.AllowedImages, listOf(text)), reloads: true},
		{name: "SANDBOX_REGISTRY_AUTH_FILE", help: "Docker config.json with registry credentials", parse: into(&s.RegistryAuthFile, filepath.Abs)},
		{name: "SANDBOX_SHELL", fallback: "sh", help: "shell that runs commands", parse: into(&s.Shell, text), reloads: true},

		{name: "SANDBOX_PROFILE", fallback: "default", help: "profile of a session that names none", parse: into(&s.Profile, profile), reloads: true},
		{name: "SANDBOX_ALLOWED_PROFILES", fallback: "default,strict,full", help: "profiles that callers may ask for", parse: into(&s.AllowedProfiles, listOf(profile)), reloads: true},
		{name: "SANDBOX_MEMORY_MB", help: "memory of a session that names none", parse: whole(&s.MemoryMB, api.MinMemoryMB, maxMB), reloads: true},
		{name: "SANDBOX_CPUS", fallback: "1", help: "CPUs of a session that names none", parse: into(&s.CPUs, cpus), reloads: true},

		{name: "SANDBOX_MAX_OUTPUT_BYTES", fallback: "1000000", help: "cap on each output stream", parse: whole(&s.MaxOutputBytes, 1, maxBytes), reloads: true},
		{name: "SANDBOX_MAX_READ_BYTES", help: "cap on a JSON file read", parse: whole(&s.MaxReadBytes, 1, maxBytes), reloads: true},
		{name: "SANDBOX_MAX_REQUEST_BYTES", fallback: "33554432", help: "cap on a JSON body", parse: whole(&s.MaxRequestBytes, 1, maxBytes)},
		{name: "SANDBOX_MAX_MEMORY_MB", fallback: "4096", help: "ceiling on a session's memory", parse: whole(&s.MaxMemoryMB, 64, maxMB), reloads: true},
		{name: "SANDBOX_MAX_CPUS", fallback: "2", help: "ceiling on a session's CPUs", parse: into(&s.MaxCPUs, cpus), reloads: true},
		{name: "SANDBOX_DISK_MB", fallback: "256", help: "writable disk of a session", parse: whole(&s.DiskMB, 1, maxMB), reloads: true},
		{name: "SANDBOX_MAX_DISK_MB", fallback: "4096", help: "ceiling on a session's disk", parse: whole(&s.MaxDiskMB, 1, maxMB), reloads: true},
		{name: "SANDBOX_MAX_PIDS", fallback: "256", help: "processes and threads in a session", parse: whole(&s.MaxPids, 1, maxCount), reloads: true},
		{name: "SANDBOX_MAX_CONCURRENCY", fallback: "32", help: "calls in flight", parse: whole(&s.MaxConcurrency, 1, maxCount)},
		{name: "SANDBOX_MAX_SESSIONS", fallback: "24", help: "live sessions; 0 is unlimited", parse: whole(&s.MaxSessions, 0, maxCount), reloads: true},
		{name: "SANDBOX_MAX_SESSION_SECONDS", fallback: "3600", help: "ceiling on a session's lifetime", parse: whole(&s.MaxSessionSeconds, 1, maxSeconds), reloads: true},
		{name: "SANDBOX_MAX_EXEC_SECONDS", fallback: "600", help: "ceiling on a command's timeout", parse: whole(&s.MaxExecSeconds, 1, maxSeconds), reloads: true},

		{name: "SANDBOX_SNAPSHOT_QUOTA_MB", fallback: "10240", help: "disk for snapshots and hibernated sessions", parse: whole(&s.SnapshotQuotaMB, 0, maxMB), reloads: true},
		{name: "SANDBOX_SNAPSHOT_SECONDS", fallback: "86400", help: "how long a snapshot is kept", parse: whole(&s.SnapshotSeconds, 1, maxSeconds), reloads: true},
		{name: "SANDBOX_MAX_SNAPSHOT_SECONDS", fallback: "2592000", help: "ceiling on how long a key's snapshot is kept", parse: whole(&s.MaxSnapshotSeconds, 1, maxSeconds), reloads: true},
		{name: "SANDBOX_HIBERNATE_SECONDS", fallback: "0", help: "idle time before a session hibernates; 0 is never", parse: whole(&s.HibernateSeconds, 0, maxSeconds)},

		{name: "SANDBOX_STOP_SECONDS", help: "how long calls may go on after SIGTERM", parse: whole(&s.StopSeconds, 1, maxSeconds), reloads: true},
		{name: "SANDBOX_HIBERNATE_AT_STOP", fallback: "0", help: "store every session at SIGTERM, for the next daemon to wake", parse: into(&s.HibernateAtStop, boolean), reloads: true},

		{name: "SANDBOX_POOL_SIZE", fallback: "2", help: "least sandboxes of each kind that wait for a create", parse: whole(&s.PoolSize, 0, 1024), reloads: true},
		{name: poolMemorySetting, help: "memory within which the pool follows demand", parse: whole(&s.PoolMemoryMB, 0, maxMB), reloads: true},
		{name: templatesSetting, help: "start sandboxes from a checkpoint with a warm Python", parse: into(&s.Templates, boolean), reloads: true},
		{name: "SANDBOX_PYTHON_PRELOAD", fallback: "numpy,pandas", help: "packages that the warm Python imports", parse: into(&s.Preload, modules), reloads: true},

		{name: "SANDBOX_NETWORK", fallback: "1", help: "let sessions ask for the internet", parse: into(&s.Network, boolean)},
		{name: "SANDBOX_NETWORK_SUBNET", help: "addresses of sessions", parse: into(&s.NetworkSubnet, privateSubnet)},
		{name: "SANDBOX_DENY_CIDRS", help: "more ranges that no session may reach", parse: into(&s.DenyCIDRs, deniedRanges)},
		{name: "SANDBOX_DENY_DOMAINS", help: "domains that no session may look up", parse: into(&s.DenyDomains, listOf(domain))},
		{name: "SANDBOX_ALLOW_CIDRS", help: "private ranges that a key with the right may name", parse: into(&s.AllowCIDRs, listOf(privateRange))},
		{name: "SANDBOX_DNS_SERVERS", help: "resolvers to ask in place of the host's", parse: into(&s.DNSServers, resolvers)},
		{name: "SANDBOX_NETWORK_MAX_FLOWS", fallback: "1024", help: "open flows of a session", parse: whole(&s.NetworkMaxFlows, 1, maxCount)},

		{name: "SANDBOX_STATE_DIR", fallback: defaultStateDir, help: "folder for lasting state", parse: into(&s.StateDir, filepath.Abs)},
		{name: "SANDBOX_MIN_FREE_MB", fallback: "256", help: "free space that is kept on its disk; 0 is none", parse: whole(&s.MinFreeMB, 0, maxMB), reloads: true},
		{name: "SANDBOX_RECONCILE_SECONDS", fallback: "30", help: "time between looks for leftovers", parse: whole(&s.ReconcileSeconds, 1, maxSeconds), reloads: true},
		{name: "SANDBOX_RUN_DIR", help: "folder for sockets", parse: into(&s.RunDir, filepath.Abs)},
		{name: "SANDBOX_LIB_DIR", help: "folder of the guest, the runtime and the image", parse: into(&s.LibDir, filepath.Abs)},
		{name: "SANDBOX_CONTAINERD_ADDRESS", help: "socket of an existing containerd", parse: into(&s.ContainerdAddress, socketPath)},

		{name: "SANDBOX_LOG_LEVEL", fallback: "info", help: "least severe level that is logged", parse: into(&s.LogLevel, logLevel), reloads: true},
		{name: "SANDBOX_LOG_FORMAT", fallback: "auto", help: "format of the log", parse: into(&s.LogFormat, logFormat)},
		{name: "SANDBOX_LOG_PAYLOADS", fallback: "1", help: "log the start of commands and code", parse: into(&s.LogPayloads, boolean), reloads: true},

		// The Python service had a choice here. Ignoring another choice would hide a change of isolation.
		{name: "SANDBOX_PROVIDER", help: retired, parse: provider},
		{name: "SANDBOX_DOCKER_RUNTIME", help: retired, parse: only("runsc")},
	}
}

// Load reads the settings from environ (as [os.Environ] gives it) and, for names that
// environ lacks, from the first of envFiles that has them. These need not exist. The error reports
// every bad value at once.
func Load(environ []string, envFiles ...string) (s *Settings, warnings []string, err error) {
	env, readErr := readValues(environ, envFiles, isOurs)
	s, err = parseSettings(env.values)
	if err := errors.Join(readErr, err); err != nil {
		return nil, nil, err
	}
	s.warnings, s.overridden, s.missedToken = unknownWarnings(env.values), env.overridden, env.missedToken()
	return s, Warnings(s), nil
}

// Warnings speaks of what looks like a mistake. An odd token stays as it is, since callers may send just that.
func Warnings(s *Settings) []string {
	if err := cmp.Or(checkPasted(s.Token), checkPasted(s.PreviousToken)); err != nil {
		return append(slices.Clip(s.warnings), fmt.Sprintf("check the token: %v: callers who leave that out get 401", err))
	}
	return s.warnings
}

// LoadPlaces is [Load] for a command that needs only to find the daemon's things. It
// gives a bad value its default, unless that is a path.
func LoadPlaces(environ []string, envFiles ...string) (*Settings, error) {
	isPlace := func(name string) bool {
		return isOurs(name) && strings.HasSuffix(name, "_DIR") || name == "SANDBOX_CONTAINERD_ADDRESS" || name == keysFileSetting
	}
	env, err := readValues(environ, envFiles, isPlace)
	if err != nil {
		return nil, err
	}
	for _, row := range new(Settings).table() {
		if !isPlace(row.name) && (row.load(strings.TrimSpace(env.values[row.name])) != nil || strings.HasPrefix(row.name, "SANDBOX_TLS_") || strings.HasPrefix(row.name, peersSetting) || row.name == "SANDBOX_ALLOWED_PROFILES") {
			delete(env.values, row.name)
		}
	}
	return parseSettings(env.values)
}

func parseSettings(values map[string]string) (*Settings, error) {
	s := &Settings{values: map[string]string{}}
	var errs []error
	for _, row := range s.table() {
		s.values[row.name] = cmp.Or(strings.TrimSpace(values[row.name]), row.fallback)
		errs = append(errs, row.load(s.values[row.name]))
	}
	if errors.Join(errs...) == nil {
		errs = append(errs, s.checkProfiles(), s.checkPeers())
	}
	return s, errors.Join(append(errs, s.derive())...)
}

func (row setting) load(value string) error {
	if value == "" {
		return nil
	}
	err := row.parse(value)
	if pasted := checkPasted(value); pasted != nil && !row.secret {
		if _, missing := os.Lstat(value); missing != nil { // A path that exists is meant as it is written.
			err = pasted
		}
	}
	switch {
	case err == nil:
		return nil
	case row.secret, row.name == peersSetting: // A URL that is refused may hold a password.
		return fmt.Errorf("%s (%s): %w", row.name, row.help, err)
	default:
		return fmt.Errorf("%s=%.80q (%s): %w", row.name, value, row.help, err)
	}
}

// derive fills in the defaults that depend on other settings or on the host.
func (s *Settings) derive() error {
	if s.RunDir == "" && s.StateDir == defaultStateDir {
		s.RunDir = defaultRunDir
	}
	if s.KeysFile == "" && s.StateDir == defaultStateDir {
		s.KeysFile = defaultKeysFile
	}
	if s.ServicesFile == "" && s.StateDir == defaultStateDir {
		s.ServicesFile = defaultServicesFile
	}
	s.ServicesFile = cmp.Or(s.ServicesFile, filepath.Join(s.StateDir, "services.yaml"))
	s.KeysFile = cmp.Or(s.KeysFile, filepath.Join(s.StateDir, "keys.json"))
	s.RunDir = cmp.Or(s.RunDir, filepath.Join(s.StateDir, "run"))
	s.ContainerdAddress = cmp.Or(s.ContainerdAddress, runtime.PrivateAddress(s.RunDir))
	s.AdminSocket = cmp.Or(s.AdminSocket, filepath.Join(s.RunDir, "admin.sock"))
	s.MaxReadBytes = cmp.Or(s.MaxReadBytes, s.MaxOutputBytes)
	s.StopSeconds = cmp.Or(s.StopSeconds, s.MaxExecSeconds+60)
	if s.values[poolMemorySetting] == "" {
		s.PoolMemoryMB = hostMemoryMB() / 4
	}
	// Who turns the pool off wants no memory spent on a Python that may never be used.
	if s.values[templatesSetting] == "" {
		s.Templates = s.PoolSize > 0
	}
	if (s.TLSCert == "") != (s.TLSKey == "") {
		return errors.New("SANDBOX_TLS_CERT and SANDBOX_TLS_KEY go together: set both, or neither")
	}
	var err error
	if s.LibDir == "" {
		s.LibDir, err = ExecutableDir()
	}
	return err
}

// ExecutableDir is the folder that the program was started from, with links
// resolved. It is asked once, because an upgrade replaces the file.
var ExecutableDir = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this executable: %w", err)
	}
	return filepath.Dir(self), nil
})
