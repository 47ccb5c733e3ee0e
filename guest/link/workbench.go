package link

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Job names a background process, and says what is wanted of it.
type Job struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitempty"`
	Follow bool   `json:"follow,omitempty"`
	Signal int    `json:"signal,omitempty"`
	EOF    bool   `json:"eof,omitempty"`
}

// Processes is the answer to OpProcesses.
type Processes [api.MaxProcesses]*api.Process

func checkProcess(p api.Process) error {
	if p.Running == (p.ExitCode != nil) || !api.ValidSessionID(p.ProcessID) || p.StartedAt.Year() > 9999 || !isUTC(p.StartedAt) ||
		p.Status == api.StatusCPULimit || p.Status == api.StatusOutputLimit {
		return fmt.Errorf("%w: a process that cannot be", ErrProtocol)
	}
	if p.Running {
		return Exit{Status: api.StatusExited + p.Status}.check()
	}
	return Exit{Code: *p.ExitCode, Status: p.Status}.check()
}

func processInto(p *api.Process) func(*Stream) error {
	return func(s *Stream) error {
		if err := s.Receive(p); err != nil {
			return err
		}
		return checkProcess(*p)
	}
}

// StartProcess runs a command in the background.
func (c *Client) StartProcess(ctx context.Context, id string, cmd Command) (p api.Process, err error) {
	err = c.submit(ctx, Request{Op: OpStartProcess, Command: cmd, Job: Job{ID: id}}, processInto(&p), cmd.inputs()...)
	return p, err
}

// Processes lists the background processes.
func (c *Client) Processes(ctx context.Context) ([]api.Process, error) {
	list := []api.Process{}
	err := c.call(ctx, Request{Op: OpProcesses}, func(s *Stream) error {
		var answer Processes
		if err := s.Receive(&answer); err != nil {
			return err
		}
		for _, p := range answer {
			if p != nil {
				if err := checkProcess(*p); err != nil {
					return err
				}
				list = append(list, *p)
			}
		}
		return nil
	})
	return list, err
}

// Poke writes data to a background process, signals it, or just describes it.
func (c *Client) Poke(ctx context.Context, job Job, data string) (p api.Process, err error) {
	err = c.submit(ctx, Request{Op: OpPoke, Job: job}, processInto(&p), strings.NewReader(data))
	return p, err
}

// ProcessOutput hands each piece of a background process's output to emit, with
// the offset that follows it. It first calls it once with no piece, for the offset to begin at.
func (c *Client) ProcessOutput(ctx context.Context, job Job, emit func(stream string, piece []byte, next int64) error) (p api.Process, err error) {
	err = c.call(ctx, Request{Op: OpOutput, Job: job}, func(s *Stream) error {
		var total int64
		for next := int64(-1); ; {
			k, payload, err := s.read()
			stream := map[kind]string{kindStdout: api.Stdout, kindStderr: api.Stderr}[k]
			switch total += int64(len(payload)); {
			case err != nil:
				return err
			case !job.Follow && total > 4*api.ProcessTailBytes:
				return fmt.Errorf("%w: more output than is kept", ErrProtocol)
			case k == kindEnd:
				return processInto(&p)(s)
			case stream != "" && next >= 0:
				next += int64(len(payload))
			default:
				// An offset comes first, and again after a gap.
				if err := decode(k, payload, &next); err != nil || next < 0 {
					return fmt.Errorf("%w: not an offset", ErrProtocol)
				}
				payload = nil
			}
			if err := emit(stream, payload, next); err != nil {
				return err
			}
		}
	})
	return p, err
}

// Terminal is the daemon's end of a shell on a PTY.
type Terminal struct{ s *Stream }

// Write types.
func (t Terminal) Write(p []byte) (int, error) { return frameWriter{t.s, kindData}.Write(p) }

// Resize sets the size of the window.
func (t Terminal) Resize(size api.TerminalSize) error { return t.s.Send(size) }

// Relay copies the screen's bytes to w until the shell ends, and gives its exit code.
func (t Terminal) Relay(w io.Writer) (int, error) {
	var exit Exit
	err := receiveOutput(t.s, 1<<62, w, w, &exit)
	return exit.Code, err
}

// ReadTerminal is the guest's side of Write and Resize. It returns when the daemon hangs up.
func (s *Stream) ReadTerminal(typed func([]byte), resized func(api.TerminalSize)) {
	for {
		var size api.TerminalSize
		switch k, payload, err := s.read(); {
		case err != nil:
			return
		case k == kindData:
			typed(payload)
		case decode(k, payload, &size) == nil:
			resized(size)
		}
	}
}

// OpenTerminal starts a shell, which lasts until use returns.
func (c *Client) OpenTerminal(ctx context.Context, cmd Command, size api.TerminalSize, use func(Terminal) error) error {
	return c.open(ctx, Request{Op: OpTerminal, Command: cmd, Size: size}, func(s *Stream) error { return use(Terminal{s}) })
}

// Raw gives the stream's bytes, for a call that has no more use for frames.
func (s *Stream) Raw() net.Conn { return rawConn{s.conn} }

// rawConn ends a read at Close, as a socket does and a yamux stream does not.
type rawConn struct{ net.Conn }

func (c rawConn) Close() error {
	_ = c.SetDeadline(time.Unix(1, 0))
	return c.Conn.Close()
}

// Dial connects to a port on the sandbox's loopback, until use returns.
func (c *Client) Dial(ctx context.Context, port uint16, use func(net.Conn) error) error {
	return c.open(ctx, Request{Op: OpDial, Port: port}, func(s *Stream) error { return use(s.Raw()) })
}

// RemoveFile removes a file, or with file.Recursive a folder.
func (c *Client) RemoveFile(ctx context.Context, file File) error {
	return c.ask(ctx, Request{Op: OpRemove, File: file}, &struct{}{})
}

// Unpack merges a tar archive into a folder.
func (c *Client) Unpack(ctx context.Context, file File, archive io.Reader) error {
	return c.submit(ctx, Request{Op: OpUnpack, File: file}, receiveEmpty, archive)
}

// Pack hands use a folder as a tar archive.
func (c *Client) Pack(ctx context.Context, file File, use func(io.Reader) error) error {
	return c.open(ctx, Request{Op: OpPack, File: file}, func(s *Stream) error { return use(s.Data()) })
}
