package api

// ExecRequest runs a shell command, or a program.
type ExecRequest struct {
	Command string `json:"command"`
	// Argv takes the place of Command, and runs with no shell.
	Argv           []string `json:"argv,omitempty"`
	TimeoutSeconds int      `json:"timeout_seconds,omitempty"`
	Workdir        string   `json:"workdir,omitempty"`
	// Shell is the program that runs Command, in place of the session's.
	Shell string `json:"shell,omitempty"`
	// Context names a shell that keeps its folder, variables and functions. It is made on first use.
	Context string `json:"context,omitempty"`
	CallOptions
}

// Python is the one language that a RunRequest may name.
const Python = "python"

// RunRequest runs a Python script.
type RunRequest struct {
	Language       string `json:"language,omitempty"`
	Code           string `json:"code"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty"`
	Workdir        string `json:"workdir,omitempty"`
	// Context names a Python that keeps its variables. It is made on first use.
	Context string `json:"context,omitempty"`
	CallOptions
}

// CallOptions are what commands and scripts have in common.
type CallOptions struct {
	// User names the account to act as, in the full profile.
	User string `json:"user,omitempty"`
	// Env adds to the session's environment, for this call.
	Env           map[string]string `json:"env,omitempty"`
	Stdin         string            `json:"stdin,omitempty"`
	StdinEncoding Encoding          `json:"stdin_encoding,omitempty"`
	// MaxOutputBytes lowers the cap on each stream.
	MaxOutputBytes int64    `json:"max_output_bytes,omitempty"`
	Truncate       Truncate `json:"truncate,omitempty"`
	// OnOutputLimit says what becomes of a call that passes that cap.
	OnOutputLimit OnOutputLimit `json:"on_output_limit,omitempty"`
	// CPUSeconds limits the call's CPU time, which does not depend on the host's load.
	CPUSeconds float64 `json:"cpu_seconds,omitempty"`
	// KillDescendants ends all that the call has started when it ends. A context does not take it.
	KillDescendants bool `json:"kill_descendants,omitempty"`
}

// OnOutputLimit says what becomes of a call whose output passes its cap.
type OnOutputLimit string

// The call goes on by default, or else it is killed.
const (
	OutputLimitTruncate OnOutputLimit = "truncate"
	OutputLimitKill     OnOutputLimit = "kill"
)

// Truncate says which part of too long an output is left out.
type Truncate string

// The parts to leave out.
const (
	TruncateEnd    Truncate = "end"
	TruncateMiddle Truncate = "middle"
)

// Status says how a command ended, which its exit code alone cannot.
type Status string

// The ways in which a command ends.
const (
	StatusExited      Status = "exited"
	StatusSignaled    Status = "signaled"
	StatusTimedOut    Status = "timed_out"
	StatusOutOfMemory Status = "out_of_memory"
	// These come only to a call that sets CPUSeconds, or OnOutputLimit.
	StatusCPULimit    Status = "cpu_limit"
	StatusOutputLimit Status = "output_limit"
)

// Result is the outcome of a command or script.
type Result struct {
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	ExitCode   int    `json:"exit_code"`
	Status     Status `json:"status"`
	Truncated  bool   `json:"truncated"`
	DurationMS int64  `json:"duration_ms"`

	StdoutTruncated bool `json:"stdout_truncated"`
	StderrTruncated bool `json:"stderr_truncated"`
	// CPUMS and PeakMemoryMB are of the call and all that it has started. The latter is 0 if it is not known.
	CPUMS        int64 `json:"cpu_ms"`
	PeakMemoryMB int64 `json:"peak_memory_mb"`

	// ContextResult is set for a call in a context.
	*ContextResult
}

// ContextResult is what a run in a context adds to its Result.
type ContextResult struct {
	// Results are what the code displayed, its last expression, and its figures.
	Results []Display    `json:"results"`
	Error   *ScriptError `json:"error"`
	// ContextReset says that the context's variables were lost, in this run or since the last.
	ContextReset bool `json:"context_reset"`
}

// Display is one value, in each form that it has. Images other than SVG are in base64.
type Display struct {
	Text     string `json:"text/plain,omitempty"`
	HTML     string `json:"text/html,omitempty"`
	Markdown string `json:"text/markdown,omitempty"`
	LaTeX    string `json:"text/latex,omitempty"`
	PNG      string `json:"image/png,omitempty"`
	JPEG     string `json:"image/jpeg,omitempty"`
	SVG      string `json:"image/svg+xml,omitempty"`
}

// ScriptError is an exception that a run in a context did not catch.
type ScriptError struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// NDJSON is the media type of a reply that is a stream of events, one on each line.
const NDJSON = "application/x-ndjson"

// Event is a piece of output, or else the last line of a stream: a Result, a
// Process or an Error.
type Event struct {
	// Stream is Stdout or Stderr.
	Stream string `json:"stream,omitempty"`
	Data   string `json:"data,omitempty"`
	// NextOffset is where to rejoin a background process's output after this piece.
	NextOffset int64 `json:"next_offset,omitempty"`

	Result  *Result  `json:"result,omitempty"`
	Process *Process `json:"process,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}

// The names of the output streams.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// Bounds of a OneShotRequest.
const (
	MaxOneShotFiles   = 100
	MaxOneShotOutputs = 100
)

// OneShotRequest runs a script or a command in a sandbox of its own, which is then
// destroyed. TimeoutSeconds bounds the script, and Profile defaults to strict.
type OneShotRequest struct {
	RunRequest
	// Command or Argv takes the place of Code. They and Shell are as in an ExecRequest.
	Command string   `json:"command,omitempty"`
	Argv    []string `json:"argv,omitempty"`
	Shell   string   `json:"shell,omitempty"`

	Image      string            `json:"image,omitempty"`
	Network    bool              `json:"network,omitempty"`
	MemoryMB   int               `json:"memory_mb,omitempty"`
	CPUs       float64           `json:"cpus,omitempty"`
	DiskMB     int               `json:"disk_mb,omitempty"`
	Profile    Profile           `json:"profile,omitempty"`
	AllowHosts []string          `json:"allow_hosts,omitzero"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Snapshot names the one that the sandbox begins as a copy of. Profile then defaults to the snapshot's.
	Snapshot string    `json:"snapshot,omitempty"`
	Datasets []string  `json:"datasets,omitempty"`
	Services []Service `json:"services,omitempty"`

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
