package api

import "time"

// Caps of one session. Beyond one, a call gets CodeLimitReached.
const (
	// MaxContexts counts the Pythons and shells that keep their state.
	MaxContexts = 8
	// MaxProcesses counts background processes. The oldest that has ended is forgotten to make room.
	MaxProcesses = 32
	// MaxStreams counts terminals, followed outputs, raw transfers and proxied requests together.
	MaxStreams = 64
)

// ProcessTailBytes is about how much of a background process's latest output is kept.
const ProcessTailBytes = 512 << 10

// Process describes a background process.
type Process struct {
	ProcessID string `json:"process_id"`
	// Command is the start of its command line.
	Command   string    `json:"command"`
	StartedAt time.Time `json:"started_at"`
	Running   bool      `json:"running"`
	// ExitCode and Status are set once it has ended.
	ExitCode *int   `json:"exit_code,omitempty"`
	Status   Status `json:"status,omitempty"`
}

// ProcessList is the background processes of a session, oldest first.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// ProcessOutput is what a background process has written from some offset on.
// An offset counts the bytes of both streams.
type ProcessOutput struct {
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	NextOffset int64  `json:"next_offset"`
	// Truncated says that the start of what was asked for is no longer kept.
	Truncated bool    `json:"truncated"`
	Process   Process `json:"process"`
}

// StdinRequest writes to a background process.
type StdinRequest struct {
	Data     string   `json:"data,omitempty"`
	Encoding Encoding `json:"encoding,omitempty"`
	// EOF closes its input after Data.
	EOF bool `json:"eof,omitempty"`
}

// SignalRequest signals a background process, and all that it has started.
type SignalRequest struct {
	// Signal is a name such as "TERM", which is the default, or "SIGKILL".
	Signal string `json:"signal,omitempty"`
}

// TerminalSize is a text message to a terminal. Binary messages are its bytes.
type TerminalSize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// TerminalExit is the text message with which a terminal ends.
type TerminalExit struct {
	ExitCode int `json:"exit_code"`
}
