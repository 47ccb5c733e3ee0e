package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

var filesystemRoutes = []Route{
	unary("filesystem.Filesystem/Stat", onPath(stat)),
	unary("filesystem.Filesystem/MakeDir", onPath(makeDir)),
	unary("filesystem.Filesystem/Remove", onPath(remove)),
	unary("filesystem.Filesystem/Move", move),
	unary("filesystem.Filesystem/ListDir", listDir),
	streaming("filesystem.Filesystem/WatchDir", object{"keepalive": object{}}, watchDir),
	unary("filesystem.Filesystem/CreateWatcher", createWatcher),
	unary("filesystem.Filesystem/GetWatcherEvents", pollWatcher),
	unary("filesystem.Filesystem/RemoveWatcher", removeWatcher),
}

// metadataPrefix begins the extended attributes that hold a file's metadata.
const metadataPrefix = "user.e2b."

type entry struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type,omitempty"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func entryOf(d link.Detail) entry {
	bits, _ := strconv.ParseUint(d.Mode, 8, 32) // The link has checked it.
	mode := fs.FileMode(bits).Perm()
	e := entry{
		Name: d.Name, Path: d.Path, Type: "FILE_TYPE_FILE", Size: d.Size, Mode: uint32(mode), Owner: d.Owner, Group: d.Group,
		ModifiedTime: d.Modified, SymlinkTarget: d.LinkTarget, IsSymlink: d.LinkTarget != "", Metadata: map[string]string{},
	}
	switch {
	case d.Dangling:
		e.Type = "FILE_TYPE_SYMLINK"
	case d.IsDir:
		e.Type = "FILE_TYPE_DIRECTORY"
	}
	if e.IsSymlink {
		mode |= fs.ModeSymlink
	} else if d.IsDir {
		mode |= fs.ModeDir
	}
	e.Permissions = mode.String()
	for name, value := range d.Attributes {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			e.Metadata[key] = value
		}
	}
	return e
}

type pathRequest struct {
	Path string `json:"path"`
}

// locate gives the context of a file call, and its path as the daemon takes it.
func (c *Call) locate(field, name string) (context.Context, string, error) {
	ctx, errUser := c.asUser()
	path, err := fromHome(field, name)
	return ctx, path, cmp.Or(errUser, err)
}

func onPath(handle func(context.Context, *Call, string) (object, error)) func(*Call, pathRequest) (object, error) {
	return func(c *Call, req pathRequest) (object, error) {
		ctx, path, err := c.locate("path", req.Path)
		if err != nil {
			return nil, err
		}
		return handle(ctx, c, path)
	}
}

func (c *Call) describe(ctx context.Context, path string) (e entry, err error) {
	err = c.Core.Describe(ctx, c.Session, path, 0, func(d link.Detail) error {
		e = entryOf(d)
		return nil
	})
	if api.CodeOf(err) == api.CodeNotADirectory { // For exists, there is nothing below a file.
		err = api.Errorf(api.CodePathNotFound, "no such path: %s", path)
	}
	return e, err
}

func stat(ctx context.Context, c *Call, path string) (object, error) {
	e, err := c.describe(ctx, path)
	return object{"entry": e}, err
}

func makeDir(ctx context.Context, c *Call, path string) (object, error) {
	if e, err := c.describe(ctx, path); err == nil && e.Type == "FILE_TYPE_DIRECTORY" {
		return nil, api.Errorf(api.CodePathExists, "the directory exists already: %s", e.Path)
	}
	if _, err := c.Core.Mkdir(ctx, c.Session, path, nil); err != nil {
		return nil, err
	}
	return stat(ctx, c, path)
}

func remove(ctx context.Context, c *Call, path string) (object, error) {
	if err := c.Core.RemoveFile(ctx, c.Session, path, true); api.CodeOf(err) != api.CodePathNotFound {
		return object{}, err
	}
	return object{}, nil
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func move(c *Call, req moveRequest) (object, error) {
	ctx, source, errSource := c.locate("source", req.Source)
	destination, err := fromHome("destination", req.Destination)
	if err = cmp.Or(errSource, err); err == nil {
		_, err = c.Core.Move(ctx, c.Session, source, destination)
	}
	if err != nil {
		return nil, err
	}
	return stat(ctx, c, destination)
}

type listRequest struct {
	pathRequest
	Depth uint32 `json:"depth"`
}

// listDir refuses a listing that is too long, since its reply cannot say that it was cut.
func listDir(c *Call, req listRequest) (object, error) {
	// An entry takes about entryBytes beside its texts.
	const maxDepth, maxBytes, entryBytes = 1 << 11, 8 << 20, 200
	ctx, path, err := c.locate("path", req.Path)
	if err != nil {
		return nil, err
	}
	entries, size := []entry{}, 0
	err = c.Core.Describe(ctx, c.Session, path, int(min(max(req.Depth, 1), maxDepth)), func(d link.Detail) error {
		if size += entryBytes + d.Bytes(); size > maxBytes {
			return api.Errorf(api.CodeLimitReached, "the listing is over %d MiB after %d entries: list a part of it, or with less depth", maxBytes>>20, len(entries))
		}
		entries = append(entries, entryOf(d))
		return nil
	})
	return object{"entries": entries}, err
}
