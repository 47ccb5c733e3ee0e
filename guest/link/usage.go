package link

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

// gVisor cannot tell when the host runs its threads. Its CPU clocks count the time that a process
// could have run, which grows with the host's load. The host's cgroup has the true time, but only of
// the whole sandbox. So a call is charged that time in the proportion of gVisor's clocks.

// Usage is what the sandbox's kernel has seen of a call.
type Usage struct {
	// Own is the time on gVisor's clocks of the call's processes, and Others that of all others, the guest too.
	Own    time.Duration `json:"own,omitempty"`
	Others time.Duration `json:"others,omitempty"`
	// PeakBytes is the most memory that its processes have held.
	PeakBytes int64 `json:"peak_bytes,omitempty"`
}

// Share gives the call's part of the CPU time that the sandbox has used since the call began.
func (u Usage) Share(used time.Duration) time.Duration {
	if u.Others <= 0 {
		return used
	}
	return time.Duration(float64(used) * float64(u.Own) / (float64(u.Own) + float64(u.Others)))
}

// Bounds of the wait between two looks at the CPU time of a call that has a limit.
const (
	minCPUPoll = 10 * time.Millisecond
	maxCPUPoll = 250 * time.Millisecond
)

// reportCPU tells the guest how much the sandbox has used, again and again from when that reaches limit.
func reportCPU(ctx context.Context, s *Stream, used func() time.Duration, limit time.Duration) {
	for {
		now := used()
		if now >= limit && s.Send(now) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max((limit-now).Abs()/time.Duration(runtime.NumCPU()), minCPUPoll), maxCPUPoll)):
		}
	}
}

// ReadCPU is the guest's side of a Command's CPULimit, once it has all of the input. It has
// used called with each report, until the daemon hangs up.
func (s *Stream) ReadCPU(used func(time.Duration)) {
	_ = s.Send(struct{}{}) // If the daemon has gone, that is seen next.
	go func() {
		for now := time.Duration(0); s.Receive(&now) == nil; {
			used(now)
		}
	}()
}

// SampleMemory has the guest add up the memory of each call's processes, for their Usage.
func (c *Client) SampleMemory(ctx context.Context) error {
	return c.ask(ctx, Request{Op: OpSampleMemory}, &struct{}{})
}

// MaxBackground is the most entries that Background gives, and MaxLabelBytes the length of their Command.
const (
	MaxBackground = 64
	MaxLabelBytes = 200
)

// Background is a command of which something runs while no call waits for it.
type Background struct {
	// Command is the start of its text.
	Command string        `json:"command"`
	Age     time.Duration `json:"age"`
}

// Background lists those commands, oldest first.
func (c *Client) Background(ctx context.Context) (list []Background, err error) {
	var answer [MaxBackground]*Background
	if err := c.ask(ctx, Request{Op: OpBackground}, &answer); err != nil {
		return nil, err
	}
	for _, b := range answer {
		if b == nil {
			continue
		}
		if b.Age < 0 {
			return nil, fmt.Errorf("%w: a command that has yet to start", ErrProtocol)
		}
		b.Command = Label(b.Command)
		list = append(list, *b)
	}
	return list, nil
}

// Label gives the start of a command's text.
func Label(text string) string {
	return string(WholeCharacters([]byte(text[:min(len(text), MaxLabelBytes)])))
}

// AwaitExit waits for the end of the background process with that id, or else of the spawned one with that pid.
func (c *Client) AwaitExit(ctx context.Context, id string, pid uint32) (exit Exit, err error) {
	if err := c.ask(ctx, Request{Op: OpAwaitExit, Job: Job{ID: id}, Control: Control{PID: pid}}, &exit); err != nil {
		return exit, err
	}
	return exit, exit.check()
}
