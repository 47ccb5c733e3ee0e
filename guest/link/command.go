package link

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Command says what to run.
type Command struct {
	// Shell runs the source. If it is empty, and so is Argv, Python does.
	Shell string   `json:"shell,omitempty"`
	Argv  []string `json:"argv,omitempty"`
	// SessionShell says that the call has named no shell, and PreferBash that its session has not
	// either. A terminal and the full profile then take bash, if the image has it.
	SessionShell bool `json:"session_shell,omitempty"`
	PreferBash   bool `json:"prefer_bash,omitempty"`
	// User is empty for the session's default.
	User string `json:"user,omitempty"`
	// Context names the Python or the shell that runs the source and keeps its state.
	Context string `json:"context,omitempty"`
	// Notebook is set for a context that behaves as a notebook's kernel does.
	Notebook *Notebook `json:"notebook,omitempty"`
	// Env is the session's and CallEnv the call's own, as NAME=value.
	Env     []string `json:"env,omitempty"`
	CallEnv []string `json:"call_env,omitempty"`
	// ServiceEnv is that of the session's services. The other two win over it.
	ServiceEnv []string `json:"service_env,omitempty"`
	// Stdin travels as data, if HasStdin.
	Stdin    []byte `json:"-"`
	HasStdin bool   `json:"has_stdin,omitempty"`
	// Source is the command line or script. It travels as data.
	Source  string        `json:"-"`
	Workdir string        `json:"workdir,omitempty"`
	Timeout time.Duration `json:"timeout"`
	// MaxOutput caps each of stdout and stderr, in bytes.
	MaxOutput int64 `json:"max_output"`
	// KeepTail is how much of that is kept for the end of the output.
	KeepTail int64 `json:"keep_tail,omitempty"`
	// KillAtMaxOutput ends the command when it passes the cap.
	KillAtMaxOutput bool `json:"kill_at_max_output,omitempty"`
	// KillDescendants leaves nothing of it running.
	KillDescendants bool `json:"kill_descendants,omitempty"`
	// CPULimit bounds its CPU time, unless it is 0. It needs SandboxCPU, which gives that of the whole sandbox.
	CPULimit   time.Duration        `json:"cpu_limit,omitempty"`
	SandboxCPU func() time.Duration `json:"-"`
}

// Notebook is what such a context has besides. Its cells give RichResults, and no traceback in stderr.
type Notebook struct {
	// JavaScript says that Command.Shell is Node.js.
	JavaScript bool `json:"javascript,omitempty"`
	// Existing refuses a context that has not been made.
	Existing bool `json:"existing,omitempty"`
	// Dir is where the interpreter of a new context starts. It is made if it is missing.
	Dir string `json:"dir,omitempty"`
}

// IsPython reports whether the source is a Python script.
func (c Command) IsPython() bool { return c.Shell == "" && c.Argv == nil }

// Label gives the start of its text.
func (c Command) Label() string { return Label(Label(c.Source) + strings.Join(c.Argv, " ")) }

func (c Command) inputs() []io.Reader {
	if c.HasStdin {
		return []io.Reader{strings.NewReader(c.Source), bytes.NewReader(c.Stdin)}
	}
	return []io.Reader{strings.NewReader(c.Source)}
}

// CodeTimedOut is the exit code of a command whose time has run out, as timeout(1) gives it.
const CodeTimedOut = 124

// CodeKilled is the exit code of a command that SIGKILL has ended, as a shell gives it.
const CodeKilled = 137

// Exit says how a command ended.
type Exit struct {
	Code   int        `json:"code"`
	Status api.Status `json:"status"`
	// StdoutDropped and StderrDropped count the bytes beyond the cap.
	StdoutDropped int64 `json:"stdout_dropped,omitempty"`
	StderrDropped int64 `json:"stderr_dropped,omitempty"`
	// ContextReset says that a context's variables were lost.
	ContextReset bool        `json:"context_reset,omitempty"`
	Cell         *CellReport `json:"-"`
	// Step counts the cells of a Notebook since its interpreter started, with this one.
	Step int `json:"step,omitempty"`
	// Warm says that the script ran in the warm Python.
	Warm bool `json:"warm,omitempty"`
	// Background says that the command has left processes running.
	Background bool `json:"background,omitempty"`
	// Usage is set for OpExec. From it the daemon works out CPU.
	Usage Usage         `json:"usage,omitzero"`
	CPU   time.Duration `json:"-"`
}

// MaxResultBytes bounds the results of a run in a context, whatever the output cap.
const MaxResultBytes = 8 << 20

// CellReport follows the Exit of a run in a context, as data. python/_cell_report.py writes it.
type CellReport struct {
	// Results is an array, of which decoding drops what is too many.
	Results   [64]*api.Display `json:"results"`
	Error     *api.ScriptError `json:"error"`
	ExitCode  uint8            `json:"exit_code"`
	Truncated bool             `json:"truncated"`
	// RichResults take the place of Results in a Notebook.
	RichResults [64]*RichDisplay `json:"rich_results"`
}

// RichDisplay is a result with the forms that programs read.
type RichDisplay struct {
	api.Display
	// Main marks the value of the cell's last expression.
	Main       bool   `json:"main,string"`
	PDF        string `json:"application/pdf"`
	JavaScript string `json:"application/javascript"`
	// These should hold JSON: a list or a dict, the columns of a DataFrame, and the data of a figure.
	JSON  string `json:"application/json"`
	Table string `json:"table"`
	Chart string `json:"chart"`
}

// ResultRoom gives the bytes that the results of a cell may take.
func (c Command) ResultRoom() int64 {
	if c.Notebook != nil {
		return MaxResultBytes
	}
	return min(c.MaxOutput, MaxResultBytes)
}

// MaxReport bounds the CellReport of a command.
func (c Command) MaxReport() int64 { return c.ResultRoom() + 1<<20 }

func receiveReport(s *Stream, cmd Command, exit *Exit) error {
	data, err := io.ReadAll(io.LimitReader(s.Data(), cmd.MaxReport()))
	if err == nil && len(data) > 0 && json.Unmarshal(data, &exit.Cell) != nil {
		return fmt.Errorf("%w: not the report of a run", ErrProtocol)
	}
	return err
}
