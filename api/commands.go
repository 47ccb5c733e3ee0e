package api

// ExecRequest runs a shell command.
type ExecRequest struct {
	Command        string `json:"command"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty"`
	Workdir        string `json:"workdir,omitempty"`
}

// Python is the one language that a RunRequest may name.
const Python = "python"

// RunRequest runs a Python script.
type RunRequest struct {
	Language       string `json:"language,omitempty"`
	Code           string `json:"code"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty"`
}

// Status says how a command ended, which its exit code alone cannot.
type Status string

// The ways in which a command ends.
const (
	StatusExited      Status = "exited"
	StatusSignaled    Status = "signaled"
	StatusTimedOut    Status = "timed_out"
	StatusOutOfMemory Status = "out_of_memory"
)

// Result is the outcome of a command or script.
type Result struct {
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	ExitCode   int    `json:"exit_code"`
	Status     Status `json:"status"`
	Truncated  bool   `json:"truncated"`
	DurationMS int64  `json:"duration_ms"`
}

// Bounds of a OneShotRequest.
const (
	MaxOneShotFiles   = 100
	MaxOneShotOutputs = 100
)

// OneShotRequest runs a script in a sandbox of its own, which is then
// destroyed. TimeoutSeconds bounds the script, and Profile defaults to strict.
type OneShotRequest struct {
	RunRequest

	Image      string   `json:"image,omitempty"`
	Network    bool     `json:"network,omitempty"`
	MemoryMB   int      `json:"memory_mb,omitempty"`
	CPUs       float64  `json:"cpus,omitempty"`
	Profile    Profile  `json:"profile,omitempty"`
	AllowHosts []string `json:"allow_hosts,omitzero"`

	// Files are written before the script runs.
	Files []WriteFileRequest `json:"files,omitempty"`
	// Outputs are the paths to read after it.
	Outputs []string `json:"outputs,omitempty"`
}

// OneShotResult is the outcome of a OneShotRequest.
type OneShotResult struct {
	Result
	// Files holds those of the outputs that are readable files, in their order.
	Files []File `json:"files"`
}
