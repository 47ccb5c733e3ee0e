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
	// output and an Exit. In a context, a CellReport follows as data. With a CPULimit an
	// empty message comes first, after which it takes the sandbox's CPU time in messages.
	OpExec Op = "exec"
	// OpSampleMemory is answered with an empty message.
	OpSampleMemory Op = "sample_memory"
	// OpBackground is answered with an array of Background.
	OpBackground Op = "background"
	// OpAwaitExit is answered with the Exit of a background process or a spawned one, once it has one.
	OpAwaitExit Op = "await_exit"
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
	// OpWatch is answered with an empty message, and then a Change for each change.
	OpWatch Op = "watch"
	// OpDescribe is answered with a Detail for each entry, and then an empty one.
	OpDescribe Op = "describe"
	// OpKeepWatch and OpDropWatch are answered with an empty message, and OpPollWatch with
	// a Change for each change, and then an empty one.
	OpKeepWatch Op = "keep_watch"
	OpPollWatch Op = "poll_watch"
	OpDropWatch Op = "drop_watch"
	// OpSpawn and OpAttach are answered with a pid, output and an Exit.
	OpSpawn  Op = "spawn"
	OpAttach Op = "attach"
	// OpControl takes a spawned process's input as data, and is answered with an empty message.
	OpControl Op = "control"
	// OpSpawned is answered with a Spawned for each process that runs, and then an empty one.
	OpSpawned Op = "spawned"
	// OpResetContext makes a context, or ends the interpreter of one. It is answered with an empty message.
	OpResetContext Op = "reset_context"
)

// Request begins a call.
type Request struct {
	Op      Op               `json:"op"`
	Command Command          `json:"command,omitzero"`
	File    File             `json:"file,omitzero"`
	Expires time.Time        `json:"expires,omitzero"`
	Job     Job              `json:"job,omitzero"`
	Spawn   Spawn            `json:"spawn,omitzero"`
	Control Control          `json:"control,omitzero"`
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
