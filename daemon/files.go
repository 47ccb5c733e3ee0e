package daemon

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// fileTimeout bounds a file call whose content is in memory.
const fileTimeout = 20 * time.Second

func (d *Daemon) fileCall(ctx context.Context, id string, f func(context.Context, *link.Client) error) error {
	s, err := d.find(id)
	if err != nil {
		return err
	}
	return d.call(ctx, s, fileTimeout, f)
}

// WriteFile replaces a file in one step. With no mode, the file keeps its own.
func (d *Daemon) WriteFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error {
	return d.fileCall(ctx, id, func(ctx context.Context, guest *link.Client) error {
		return guest.WriteFile(ctx, link.File{Path: link.Path(path), Mode: mode}, content)
	})
}

// ReadFile gives a file, or as much of its start as maxBytes and the cap allow.
func (d *Daemon) ReadFile(ctx context.Context, id, path string, maxBytes int64) (api.File, error) {
	limit := d.Settings().MaxReadBytes
	return d.readFile(ctx, id, path, min(cmp.Or(maxBytes, limit), limit))
}

func (d *Daemon) readFile(ctx context.Context, id, path string, limit int64) (api.File, error) {
	var content []byte
	var size int64
	err := d.fileCall(ctx, id, func(ctx context.Context, guest *link.Client) error {
		// One byte more tells whether there is more: a size in /proc does not.
		return guest.ReadFile(ctx, link.File{Path: link.Path(path), Limit: limit + 1}, func(info link.FileInfo, r io.Reader) (err error) {
			content, err = io.ReadAll(r)
			size = info.Size
			return err
		})
	})
	if err != nil {
		return api.File{}, err
	}
	file := api.File{Path: path, Size: int64(len(content)), Truncated: int64(len(content)) > limit}
	text := content
	if file.Truncated {
		file.Size = max(file.Size, size)
		content = content[:limit]
		text = wholeCharacters(content)
	}
	if utf8.Valid(text) {
		file.Content, file.Encoding = string(text), api.UTF8
	} else {
		file.Content, file.Encoding = base64.StdEncoding.EncodeToString(content), api.Base64
	}
	return file, nil
}

// ListFiles lists a folder.
func (d *Daemon) ListFiles(ctx context.Context, id, path string) (api.Listing, error) {
	path = cmp.Or(path, api.Workspace)
	var list link.Listing
	err := d.fileCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		list, err = guest.ListFiles(ctx, path)
		return err
	})
	if err != nil {
		return api.Listing{}, err
	}
	entries := make([]api.Entry, len(list.Entries))
	for i, entry := range list.Entries {
		entry.Path = strings.TrimRight(path, "/") + "/" + entry.Name
		entries[i] = entry
	}
	return api.Listing{Path: path, Entries: entries, Truncated: list.Truncated}, nil
}
