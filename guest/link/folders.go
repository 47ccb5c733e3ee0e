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

// MaxAttributeBytes bounds the names and values of a file's extended attributes.
const MaxAttributeBytes = 4 << 10

// Detail is an entry whose Path and LinkTarget are absolute, with more of what is known of it.
type Detail struct {
	api.Entry
	Group string `json:"group,omitempty"`
	// Dangling says that it is a link to nothing.
	Dangling bool `json:"dangling,omitempty"`
	// Attributes are the extended ones whose names begin with "user.".
	Attributes map[string]string `json:"attributes,omitempty"`
}

// Bytes gives about the memory that its texts take.
func (d Detail) Bytes() int {
	const attributeBytes = 32
	size := len(d.Name) + len(d.Path) + len(d.LinkTarget) + len(d.Owner) + len(d.Group)
	for name, value := range d.Attributes {
		size += attributeBytes + len(name) + len(value)
	}
	return size
}

func (d Detail) possible() bool { return possibleEntry(d.Entry) && d.Bytes() <= 64<<10 }

// Describe hands use what lies at a path, or with file.Depth what lies below it, sorted by name in each folder.
func (c *Client) Describe(ctx context.Context, file File, use func(Detail) error) error {
	return c.call(ctx, Request{Op: OpDescribe, File: file}, func(s *Stream) error {
		for {
			var detail Detail
			if _, err := s.receiveWithin(&detail, MaxAttributeBytes); err != nil || detail.Path == "" {
				return err
			}
			if !detail.possible() {
				return fmt.Errorf("%w: an entry that no folder has", ErrProtocol)
			}
			if err := use(detail); err != nil {
				return err
			}
		}
	})
}
