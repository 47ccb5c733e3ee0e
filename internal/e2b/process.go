package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

var processRoutes = []Route{
	streaming("process.Process/Start", processEvent("keepalive", object{}), start),
	streaming("process.Process/Connect", processEvent("keepalive", object{}), attach),
	unary("process.Process/List", listProcesses),
	unary("process.Process/SendInput", sendInput),
	unary("process.Process/SendSignal", sendSignal),
	unary("process.Process/CloseStdin", closeStdin),
	unary("process.Process/Update", resize),
	{Method: http.MethodPost, Pattern: "/process.Process/StreamInput", Plane: RPC, Endless: true, Transfer: true, Handle: streamInput},
}

const (
	maxTagBytes = 256
	// maxArgumentBytes is the kernel's bound on one argument, and maxArgvBytes keeps all within a message of the link.
	maxArgumentBytes = 128<<10 - 1
	maxArgvBytes     = 256 << 10
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size api.TerminalSize `json:"size"`
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Tag     string        `json:"tag"`
	Stdin   *bool         `json:"stdin"`
}

func (c *Call) spawnFor(req startRequest) (daemon.SpawnRequest, error) {
	user, errUser := c.user()
	dir, errDir := fromHome("cwd", req.Process.Cwd)
	spawn := daemon.SpawnRequest{
		Spawn: link.Spawn{Tag: req.Tag, Input: *cmp.Or(req.Stdin, new(true))},
		Argv:  slices.Concat([]string{req.Process.Cmd}, req.Process.Args), Env: req.Process.Envs, User: user, Workdir: dir, Timeout: c.timeout(),
	}
	if req.PTY != nil {
		spawn.Terminal = &req.PTY.Size
	}
	err := cmp.Or(errUser, errDir, checkEnv("envs", spawn.Env), checkText("tag", req.Tag, maxTagBytes))
	for _, argument := range spawn.Argv {
		err = cmp.Or(err, checkText("a command, and each argument,", argument, maxArgumentBytes))
	}
	return spawn, cmp.Or(err, checkText("all arguments together", strings.Join(spawn.Argv, " "), maxArgvBytes))
}

func start(c *Call, req startRequest, replies *stream) error {
	spawn, err := c.spawnFor(req)
	if err != nil {
		return err
	}
	exit, err := c.Core.Spawn(c.ctx(), c.Session, spawn, followerOf(replies))
	if err == nil && exit.Status == api.StatusTimedOut {
		err = errDeadline
	}
	return sendExit(replies, exit, err)
}

// selection names a process.
type selection struct {
	Process struct {
		PID uint32 `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

// control gives a tag that is too long as one that no process has.
func (s selection) control() link.Control {
	return link.Control{PID: s.Process.PID, Tag: s.Process.Tag[:min(len(s.Process.Tag), maxTagBytes+1)]}
}

func attach(c *Call, req selection, replies *stream) error {
	ctx, cancel := c.withTimeout(c.ctx())
	defer cancel()
	exit, err := c.Core.Attach(ctx, c.Session, req.control(), followerOf(replies))
	return sendExit(replies, exit, err)
}

func processEvent(kind string, fields object) object { return object{"event": object{kind: fields}} }

// output turns what a process writes into events.
type output struct {
	replies *stream
	name    string
}

func (o *output) Write(data []byte) (int, error) {
	return len(data), o.replies.send(processEvent("data", object{o.name: data}))
}

func followerOf(replies *stream) link.Follower {
	stdout := &output{replies, "stdout"}
	return link.Follower{Stdout: stdout, Stderr: &output{replies, "stderr"}, Begun: func(p link.Attached) error {
		if p.Terminal {
			stdout.name = "pty"
		}
		return replies.send(processEvent("start", object{"pid": p.PID}))
	}}
}

// sendExit words an exit as envd does, which is Go's own way.
func sendExit(replies *stream, exit link.Exit, err error) error {
	if err != nil {
		return err
	}
	code, status := -1, "signal: killed"
	switch exit.Status {
	case api.StatusExited:
		code, status = exit.Code, fmt.Sprintf("exit status %d", exit.Code)
	case api.StatusSignaled:
		status = "signal: " + syscall.Signal(exit.Code-128).String()
	case api.StatusOutOfMemory:
		status += ": out of memory"
	case api.StatusTimedOut:
		status += ": timed out"
	}
	end := object{"exitCode": code, "exited": code >= 0, "status": status}
	if code != 0 {
		end["error"] = status
	}
	return replies.hold(processEvent("end", end))
}

func listProcesses(c *Call, _ noBody) (object, error) {
	spawned, err := c.Core.Spawned(c.ctx(), c.Session)
	processes := []object{}
	for _, p := range spawned {
		config := processConfig{Envs: map[string]string{}}
		if len(p.Argv) > 0 {
			config.Cmd, config.Args = p.Argv[0], p.Argv[1:]
		}
		if p.Workdir != "~" {
			config.Cwd = p.Workdir
		}
		for _, pair := range p.Env {
			name, value, _ := strings.Cut(pair, "=")
			config.Envs[name] = value
		}
		described := object{"pid": p.PID, "config": config}
		if p.Tag != "" {
			described["tag"] = p.Tag
		}
		processes = append(processes, described)
	}
	return object{"processes": processes}, err
}
