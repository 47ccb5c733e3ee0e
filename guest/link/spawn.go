package link

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// A spawned process is known by its pid. It outlives the call that starts it, and the guest keeps none
// of its output: that goes to the calls that are attached, at the pace of the slowest, or else nowhere.

const (
	// MaxSpawned is the most that run at once.
	MaxSpawned = 128
	// MaxSpawnedBytes bounds the JSON of all that run, and so the guest's and the daemon's memory.
	MaxSpawnedBytes = 8 << 20
)

// Spawn is what a spawned process has besides its Command.
type Spawn struct {
	// Tag is a name by which it can be found too.
	Tag string `json:"tag,omitempty"`
	// Input gives it a pipe to read, and Terminal a PTY.
	Input    bool              `json:"input,omitempty"`
	Terminal *api.TerminalSize `json:"terminal,omitempty"`
}

// Spawned describes a spawned process as it was asked for.
type Spawned struct {
	PID     uint32   `json:"pid"`
	Tag     string   `json:"tag,omitempty"`
	Argv    []string `json:"argv,omitempty"`
	Env     []string `json:"env,omitempty"`
	Workdir string   `json:"workdir,omitempty"`
}

// Control names a spawned process by its pid or its tag, and says what to do to it.
type Control struct {
	PID uint32 `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
	// Input travels as data. Typed says that it is meant for a terminal.
	Input  []byte            `json:"-"`
	Typed  bool              `json:"typed,omitempty"`
	EOF    bool              `json:"eof,omitempty"`
	Size   *api.TerminalSize `json:"size,omitempty"`
	Signal int               `json:"signal,omitempty"`
}

// Attached is the first answer to a call that takes a spawned process's output.
type Attached struct {
	PID uint32 `json:"pid"`
	// Terminal says that its stdout is a PTY's.
	Terminal bool `json:"terminal,omitempty"`
}

// Follower takes the output of a spawned process, after Begun has been called.
type Follower struct {
	Begun          func(Attached) error
	Stdout, Stderr io.Writer
}

// Spawn starts cmd.Argv, and is attached to it until it exits or ctx ends.
func (c *Client) Spawn(ctx context.Context, cmd Command, spawn Spawn, to Follower) (Exit, error) {
	return c.follow(ctx, Request{Op: OpSpawn, Command: cmd, Spawn: spawn}, to)
}

// Attach takes a spawned process's output from now on. Of one that has just ended it gives the exit.
func (c *Client) Attach(ctx context.Context, which Control, to Follower) (Exit, error) {
	return c.follow(ctx, Request{Op: OpAttach, Control: which}, to)
}

func (c *Client) follow(ctx context.Context, req Request, to Follower) (exit Exit, err error) {
	err = c.call(ctx, req, func(s *Stream) error {
		var attached Attached
		if err := s.Receive(&attached); err != nil {
			return err
		}
		if err := to.Begun(attached); err != nil {
			return err
		}
		return receiveOutput(s, math.MaxInt64, to.Stdout, to.Stderr, &exit)
	})
	return exit, err
}

// Control writes to a spawned process, resizes its terminal or signals it.
func (c *Client) Control(ctx context.Context, control Control) error {
	return c.submit(ctx, Request{Op: OpControl, Control: control}, receiveEmpty, bytes.NewReader(control.Input))
}

// Spawned lists the spawned processes that run, oldest first.
func (c *Client) Spawned(ctx context.Context) (list []Spawned, err error) {
	err = c.call(ctx, Request{Op: OpSpawned}, func(s *Stream) error {
		for room := 2 * MaxSpawnedBytes; room > 0 && len(list) <= MaxSpawned; {
			var p Spawned
			size, err := s.receiveWithin(&p, maxSpawnedValues)
			if room -= size; err != nil || p.PID == 0 {
				return err
			}
			list = append(list, p)
		}
		return fmt.Errorf("%w: more processes than a session has", ErrProtocol)
	})
	return list, err
}

// maxSpawnedValues is more arguments and variables than a request can have.
const maxSpawnedValues = 11_000
