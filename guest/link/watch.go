package link

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// MaxPolledBytes is about the most that one poll gives. The rest waits for the next.
const MaxPolledBytes = 256 << 10

// Change is a change in a watched folder. Its path is relative to that, and "." is the folder itself.
type Change struct {
	api.FileEvent
	// Detail is set if the watch has asked for it, and the path still exists.
	Detail *Detail `json:"detail,omitempty"`
}

// Bytes gives about the memory that it takes.
func (c Change) Bytes() int {
	const fixedBytes = 200
	return fixedBytes + len(c.Path) + cmp.Or(c.Detail, &Detail{}).Bytes()
}

// receiveChange gives one with no Type at the end of a poll.
func receiveChange(s *Stream, polled bool) (c Change, err error) {
	if _, err = s.receiveWithin(&c, MaxAttributeBytes); err != nil || (polled && c.Type == "") {
		return c, err
	}
	if !possibleEvent(c.FileEvent) || (c.Detail != nil && !c.Detail.possible()) {
		err = fmt.Errorf("%w: a change that no folder has", ErrProtocol)
	}
	return c, err
}

func possibleEvent(e api.FileEvent) bool {
	switch e.Type {
	case api.FileCreated, api.FileWritten, api.FileRemoved, api.FileRenamed, api.FileChmod:
		// Callers join the path to one of their own.
		inside := !strings.Contains("/"+e.Path+"/", "/../") && !strings.Contains("/"+e.Path+"/", "//")
		return inside && e.Error == nil && len(e.Path) <= 4*api.MaxPathBytes && !strings.ContainsRune(e.Path, 0)
	}
	return false
}

// Watch calls begun, and then emit for each change in a folder. It returns nil after the removal of the folder itself.
func (c *Client) Watch(ctx context.Context, folder File, begun func() error, emit func(Change) error) error {
	return c.open(ctx, Request{Op: OpWatch, File: folder}, func(s *Stream) error {
		err := begun()
		for change := (Change{}); err == nil && change.Path != "."; {
			if change, err = receiveChange(s, false); err == nil {
				err = emit(change)
			}
		}
		return err
	})
}

// KeepWatch has the guest collect the changes in a folder, under the id folder.Watch.
func (c *Client) KeepWatch(ctx context.Context, folder File) error {
	return c.ask(ctx, Request{Op: OpKeepWatch, File: folder}, &struct{}{})
}

// PollWatch gives the changes that a kept watch has collected since the last poll.
func (c *Client) PollWatch(ctx context.Context, id string) (changes []Change, err error) {
	err = c.call(ctx, Request{Op: OpPollWatch, File: File{Privileged: true, Watch: id}}, func(s *Stream) error {
		for size := 0; size <= 4*MaxPolledBytes; {
			change, err := receiveChange(s, true)
			if err != nil || change.Type == "" {
				return err
			}
			changes, size = append(changes, change), size+change.Bytes()
		}
		return fmt.Errorf("%w: more changes than a poll gives", ErrProtocol)
	})
	return changes, err
}

// DropWatch ends a kept watch.
func (c *Client) DropWatch(ctx context.Context, id string) error {
	return c.ask(ctx, Request{Op: OpDropWatch, File: File{Privileged: true, Watch: id}}, &struct{}{})
}
