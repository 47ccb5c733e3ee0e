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
	// OpShed has the guest give up the memory of its warm Python. It is answered with an empty message.
	OpShed Op = "shed"
	// OpExec takes the source as data, and is answered with output and an Exit.
	OpExec Op = "exec"
	// OpWrite takes the content as data, and is answered with an empty message.
	OpWrite Op = "write"
	// OpRead is answered with a FileInfo, and then the content as data.
	OpRead Op = "read"
	// OpList is answered with a Listing.
	OpList Op = "list"
)

// Request begins a call.
type Request struct {
	Op      Op        `json:"op"`
	Command Command   `json:"command,omitzero"`
	File    File      `json:"file,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
}

// Hello is the guest's first answer.
type Hello struct {
	Version int `json:"version"`
}

// Command says what to run.
type Command struct {
	// Shell runs the source. If it is empty, Python does.
	Shell string `json:"shell,omitempty"`
	// Source is the command line or script. It travels as data.
	Source  string        `json:"-"`
	Workdir string        `json:"workdir,omitempty"`
	Timeout time.Duration `json:"timeout"`
	// MaxOutput caps each of stdout and stderr, in bytes.
	MaxOutput int64 `json:"max_output"`
}

// Exit says how a command ended.
type Exit struct {
	Code   int        `json:"code"`
	Status api.Status `json:"status"`
	// StdoutDropped and StderrDropped count the bytes beyond the cap.
	StdoutDropped int64 `json:"stdout_dropped,omitempty"`
	StderrDropped int64 `json:"stderr_dropped,omitempty"`
	// Warm says that the script ran in the warm Python.
	Warm bool `json:"warm,omitempty"`
	// Background says that the command has left processes running.
	Background bool `json:"background,omitempty"`
}

// File names a path in the sandbox, and how to read or write it.
type File struct {
	Path Path `json:"path"`
	// Mode gives a written file its permissions.
	Mode *uint32 `json:"mode,omitempty"`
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
		if entry.Name == "" || entry.Name == "." || entry.Name == ".." || strings.ContainsAny(entry.Name, "/\x00") || entry.Size < 0 {
			return errors.New("an entry that no folder has")
		}
		if *e = append(*e, entry); len(*e) > api.MaxListEntries {
			return errors.New("too many entries")
		}
	}
	return nil
}
