package link

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// maxName bounds the name of a context, an account or a file.
const maxName = 256

var entryMode = regexp.MustCompile(`^([0-7]{3,4})?$`)

func possibleEntry(e api.Entry) bool {
	// A byte that is not UTF-8 has become three. Callers join the name to paths of their own.
	short := len(e.Name) <= 3*maxName && len(e.Owner) <= maxName && len(e.LinkTarget) <= 3*api.MaxPathBytes
	return short && (e.Name == "/" || !strings.ContainsAny(e.Name, "/\x00")) && e.Size >= 0 && entryMode.MatchString(e.Mode) && isUTC(e.Modified)
}

// isUTC refuses the other zones, of which JSON reads more than it can write.
func isUTC(t time.Time) bool {
	_, offset := t.Zone()
	return offset == 0
}

// List lists a folder.
func (c *Client) List(ctx context.Context, folder File) (list Listing, err error) {
	err = c.ask(ctx, Request{Op: OpList, File: folder}, &list)
	return list, err
}

// ListFiles is List for the session's default user.
func (c *Client) ListFiles(ctx context.Context, path string) (list Listing, err error) {
	return c.List(ctx, File{Path: Path(path)})
}

// Stat describes what lies at a path. The entry has no Path.
func (c *Client) Stat(ctx context.Context, file File) (api.Entry, error) {
	return c.askEntry(ctx, OpStat, file)
}

// Mkdir makes a folder and its parents, and describes it.
func (c *Client) Mkdir(ctx context.Context, folder File) (api.Entry, error) {
	return c.askEntry(ctx, OpMkdir, folder)
}

// Move moves a file to file.Destination, and describes it there.
func (c *Client) Move(ctx context.Context, file File) (api.Entry, error) {
	return c.askEntry(ctx, OpMove, file)
}

func (c *Client) askEntry(ctx context.Context, op Op, file File) (entry api.Entry, err error) {
	err = c.call(ctx, Request{Op: op, File: file}, func(s *Stream) error {
		if err := s.Receive(&entry); err != nil || possibleEntry(entry) {
			return err
		}
		return fmt.Errorf("%w: an entry that no folder has", ErrProtocol)
	})
	return entry, err
}

// Watch calls begun, and then emit for each change in a folder. Their paths are relative to it.
// It returns nil after the removal of ".", which is the folder itself.
func (c *Client) Watch(ctx context.Context, folder File, begun func() error, emit func(api.FileEvent) error) error {
	return c.open(ctx, Request{Op: OpWatch, File: folder}, func(s *Stream) error {
		err := begun()
		for err == nil {
			var event api.FileEvent
			if err = s.Receive(&event); err == nil && !possibleEvent(event) {
				err = fmt.Errorf("%w: a change that no folder has", ErrProtocol)
			}
			if err == nil {
				err = emit(event)
			}
			if event.Path == "." {
				break
			}
		}
		return err
	})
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
