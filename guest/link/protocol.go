// Package link is the protocol between the daemon and the guest of a sandbox.
//
// The guest dials one Unix socket, and yamux carries a stream for each call
// over it. Only the daemon opens streams. A call begins with a Request, and
// the daemon cancels it by closing its side of the stream.
//
// Any code in the sandbox can dial that socket and pose as the guest, so
// Client believes nothing that it reads: see the bounds in stream.go and
// guard.go.
package link

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Version is the version of the protocol. Sandboxes outlive an upgrade of the
// daemon, so a daemon must speak every version that a release has used.
const Version = 1

// Where the daemon mounts the guest's things in a sandbox.
const (
	// GuestPath is the guest's binary.
	GuestPath = "/.llm-sandbox/guest"
	// SocketDir holds the socket, SocketName.
	SocketDir  = "/.llm-sandbox/link"
	SocketName = "sock"
	// ScratchDir holds the scripts of running calls. It is a file system of
	// its own, so that code runs when the disk is full.
	ScratchDir = "/.llm-sandbox/run"
)

// StrictUser is the uid and gid of code in the strict profile: nobody.
const StrictUser = 65534

// KillGrace is how long a command has between TERM and KILL.
const KillGrace = time.Second

// InterruptGrace is how long a run has between SIGINT and the end of its context.
const InterruptGrace = 2 * time.Second

// Boot is what the guest is told at its start, as JSON in its one argument.
type Boot struct {
	// MaxPids bounds the processes and threads of all calls together.
	MaxPids int `json:"max_pids"`
	// MemoryMB is the caller's memory, by which the guest judges what is much.
	MemoryMB int `json:"memory_mb"`
	// Preload names the packages that the warm Python imports. With none, there is none.
	Preload []string `json:"preload,omitempty"`
	// Strict has calls run as StrictUser.
	Strict bool `json:"strict,omitempty"`
	// Full lets calls run as any account. User is the image's USER, and their default unless there is a DefaultUser.
	Full        bool   `json:"full,omitempty"`
	User        string `json:"user,omitempty"`
	DefaultUser string `json:"default_user,omitempty"`
}

// Op names a kind of call.
type Op string

// The calls, and what follows the Request on each one's stream.
const (
	// OpHello is answered with a Hello.
	OpHello Op = "hello"
	// OpLease tells the guest when its session expires. It is answered with an empty message.
	OpLease Op = "lease"
	// OpRelieve has the guest kill the call that holds the most memory. It is
	// answered with an empty message when that call's processes are gone.
	OpRelieve Op = "relieve"
	// OpTidy has the guest kill background jobs that fill the process table. It
	// is answered with an empty message.
	OpTidy Op = "tidy"
	// OpDiskUsed is answered with a number of bytes.
	OpDiskUsed Op = "disk_used"
	// OpWarmUp has the guest start its warm Python, and is answered with whether it has.
	OpWarmUp Op = "warm_up"
	// OpShed has the guest give up the memory of its warm Python, and is answered with whether it had one.
	OpShed Op = "shed"
	// OpPart has the guest get ready for a checkpoint, and is answered by the end of the link.
	OpPart Op = "part"
	// OpForked is answered with an empty message.
	OpForked Op = "forked"
	// OpBusy is answered with whether any background process runs.
	OpBusy Op = "busy"
	// OpExec takes the source and then any input as data, and is answered with
	// output and an Exit. In a context, a CellReport follows as data.
	OpExec Op = "exec"
	// OpDeleteContext is answered with an empty message.
	OpDeleteContext Op = "delete_context"
	// OpContexts is answered with Contexts.
	OpContexts Op = "contexts"
	// OpInterrupt is answered with an api.Context.
	OpInterrupt Op = "interrupt"
	// OpStartProcess takes what OpExec does, and is answered with an api.Process.
	OpStartProcess Op = "start_process"
	// OpProcesses is answered with Processes.
	OpProcesses Op = "processes"
	// OpPoke takes a process's input as data, and is answered with an api.Process.
	OpPoke Op = "poke"
	// OpOutput is answered with an offset and output, the end of data, and an api.Process.
	OpOutput Op = "output"
	// OpTerminal is answered with an empty message. Then it takes data and sizes,
	// and gives output and an Exit.
	OpTerminal Op = "terminal"
	// OpDial is answered with an empty message, after which the stream is raw.
	OpDial Op = "dial"
	// OpServices has the guest listen for services, and is answered with ServicePorts.
	OpServices Op = "services"
	// OpAccept is answered with a service's name when code connects to one, after which the stream is raw.
	OpAccept Op = "accept"
	// OpRemove is answered with an empty message.
	OpRemove Op = "remove"
	// OpUnpack takes an archive as data, and is answered with an empty message.
	OpUnpack Op = "unpack"
	// OpPack is answered with an empty message, and then an archive as data.
	OpPack Op = "pack"
	// OpWrite takes the content as data, and is answered with an empty message.
	OpWrite Op = "write"
	// OpRead is answered with a FileInfo, and then the content as data.
	OpRead Op = "read"
	// OpList is answered with a Listing.
	OpList Op = "list"
	// OpStat, OpMkdir and OpMove are answered with an api.Entry.
	OpStat  Op = "stat"
	OpMkdir Op = "mkdir"
	OpMove  Op = "move"
	// OpWatch is answered with an empty message, and then an api.FileEvent for each change.
	OpWatch Op = "watch"
)

// Request begins a call.
type Request struct {
	Op      Op               `json:"op"`
	Command Command          `json:"command,omitzero"`
	File    File             `json:"file,omitzero"`
	Expires time.Time        `json:"expires,omitzero"`
	Job     Job              `json:"job,omitzero"`
	Size    api.TerminalSize `json:"size,omitzero"`
	Port    uint16           `json:"port,omitempty"`
	// Services holds their names, and none of their credentials.
	Services []string `json:"services,omitempty"`
	// Progress says that the daemon takes frames of progress.
	Progress bool `json:"progress,omitempty"`
}

// Hello is the guest's first answer.
type Hello struct {
	Version int `json:"version"`
	Level   int `json:"level,omitempty"`
}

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
}

// IsPython reports whether the source is a Python script.
func (c Command) IsPython() bool { return c.Shell == "" && c.Argv == nil }

func (c Command) inputs() []io.Reader {
	if c.HasStdin {
		return []io.Reader{strings.NewReader(c.Source), bytes.NewReader(c.Stdin)}
	}
	return []io.Reader{strings.NewReader(c.Source)}
}

// CodeTimedOut is the exit code of a command whose time has run out, as timeout(1) gives it.
const CodeTimedOut = 124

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
	// Warm says that the script ran in the warm Python.
	Warm bool `json:"warm,omitempty"`
	// Background says that the command has left processes running.
	Background bool `json:"background,omitempty"`
}

// File names a path in the sandbox, and how to read or write it.
type File struct {
	Path Path `json:"path"`
	// Destination is where to move it.
	Destination Path `json:"destination,omitempty"`
	// User is empty for the session's default. Home is the session's HOME, if it sets one.
	User string `json:"user,omitempty"`
	Home string `json:"home,omitempty"`
	// Mode gives a written file its permissions.
	Mode *uint32 `json:"mode,omitempty"`
	// Offset is where to begin reading. A negative one counts from the end.
	Offset int64 `json:"offset,omitempty"`
	// Recursive allows a folder to be removed, and has a watch cover the folders below.
	Recursive bool `json:"recursive,omitempty"`
	// Limit is the most bytes to read.
	Limit int64 `json:"limit,omitempty"`
}

// Path is the name of a file. It travels escaped, since it need not be UTF-8.
type Path string

// MarshalText implements [encoding.TextMarshaler].
func (p Path) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(p))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Path) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*p = Path(name)
	return err
}

// FileInfo describes a file that is being read.
type FileInfo struct {
	// Size is 0 for files that are made as they are read, as in /proc.
	Size int64 `json:"size"`
}

// Listing is the content of a folder. Its entries have no Path.
type Listing struct {
	Entries   Entries `json:"entries"`
	Truncated bool    `json:"truncated,omitempty"`
}

// Entries are at most api.MaxListEntries names of a folder.
type Entries []api.Entry

// UnmarshalJSON counts as it goes: a short message can hold a million entries.
func (e *Entries) UnmarshalJSON(data []byte) error {
	list := json.NewDecoder(bytes.NewReader(data))
	if open, err := list.Token(); err != nil || (open != nil && open != json.Delim('[')) {
		return errors.New("not a list")
	}
	for *e = nil; list.More(); {
		var entry api.Entry
		if err := list.Decode(&entry); err != nil {
			return err
		}
		// Callers join these names to paths of their own.
		if entry.Name == "" || entry.Name == "." || entry.Name == ".." || strings.ContainsAny(entry.Name, "/\x00") || !possibleEntry(entry) {
			return errors.New("an entry that no folder has")
		}
		if *e = append(*e, entry); len(*e) > api.MaxListEntries {
			return errors.New("too many entries")
		}
	}
	return nil
}
