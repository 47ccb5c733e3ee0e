package daemon

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// WriteFile replaces a file in one step. With no mode, the file keeps its own.
func (d *Daemon) WriteFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error {
	return d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error {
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
	err := d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error {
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
		text = link.WholeCharacters(content)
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
	err := d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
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

// RemoveFile removes a file or a link, or if recursive a folder.
func (d *Daemon) RemoveFile(ctx context.Context, id, path string, recursive bool) error {
	return d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error {
		return guest.RemoveFile(ctx, link.File{Path: link.Path(path), Recursive: recursive})
	})
}

// transfer gives f a way to wrap what it reads, so that each read counts as progress.
func (d *Daemon) transfer(ctx context.Context, id string, f func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error) error {
	s, err := d.find(id)
	if err != nil {
		return err
	}
	return s.Transfer(ctx, func(ctx context.Context, guest *link.Client, moved func()) error {
		return f(link.WithProgress(ctx, moved), guest, func(r io.Reader) io.Reader { return pacedReader{r, moved} })
	})
}

type pacedReader struct {
	io.Reader
	moved func()
}

func (r pacedReader) Read(p []byte) (int, error) {
	defer r.moved()
	return r.Reader.Read(p)
}

// UploadFile is WriteFile for content that arrives as it is written.
func (d *Daemon) UploadFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error {
	return d.transfer(ctx, id, func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error {
		return guest.WriteFile(ctx, link.File{Path: link.Path(path), Mode: mode}, paced(content))
	})
}

// DownloadFile hands use a file's size and at most limit bytes from offset, which if negative counts from the end.
func (d *Daemon) DownloadFile(ctx context.Context, id, path string, offset, limit int64, use func(size int64, content io.Reader) error) error {
	return d.transfer(ctx, id, func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error {
		return guest.ReadFile(ctx, link.File{Path: link.Path(path), Offset: offset, Limit: limit}, func(info link.FileInfo, content io.Reader) error {
			return use(info.Size, paced(content))
		})
	})
}

// Unpack merges a tar archive, which may be gzipped, into a folder.
func (d *Daemon) Unpack(ctx context.Context, id, path string, archive io.Reader) error {
	return d.transfer(ctx, id, func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error {
		return guest.Unpack(ctx, link.File{Path: link.Path(path)}, paced(archive))
	})
}

// Pack hands use a folder as a tar archive.
func (d *Daemon) Pack(ctx context.Context, id, path string, use func(io.Reader) error) error {
	return d.transfer(ctx, id, func(ctx context.Context, guest *link.Client, paced func(io.Reader) io.Reader) error {
		return guest.Pack(ctx, link.File{Path: link.Path(path)}, func(archive io.Reader) error { return use(paced(archive)) })
	})
}
