package daemon

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// fileUse is what a call does to a path. kind is for the log.
type fileUse struct{ kind, path, destination string }

// findFile finds the session of a file call, says whose file it means, and records the call.
func (d *Daemon) findFile(ctx context.Context, id string, use fileUse) (*session.Session, link.File, error) {
	as := actorOf(ctx)
	s, err := d.findAs(ctx, id, as.user)
	if err != nil {
		return nil, link.File{}, err
	}
	file := link.File{Path: link.Path(use.path), Destination: link.Path(use.destination), User: as.user, Privileged: as.privileged, Home: s.Lease().Env["HOME"]}
	return s, file, d.auditFile(ctx, s, use.kind, file)
}

// fileCall is shortCall for a call on a path.
func (d *Daemon) fileCall(ctx context.Context, id string, use fileUse, f func(context.Context, *link.Client, link.File) error) error {
	s, file, err := d.findFile(ctx, id, use)
	if err != nil {
		return err
	}
	return s.Call(ctx, 0, func(ctx context.Context, guest *link.Client) error { return f(ctx, guest, file) })
}

// WriteFile replaces a file in one step. With no mode, the file keeps its own.
func (d *Daemon) WriteFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error {
	return d.fileCall(ctx, id, fileUse{kind: "write", path: path}, func(ctx context.Context, guest *link.Client, file link.File) error {
		file.Mode = mode
		return guest.WriteFile(ctx, file, content)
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
	err := d.fileCall(ctx, id, fileUse{kind: "read", path: path}, func(ctx context.Context, guest *link.Client, file link.File) error {
		// One byte more tells whether there is more: a size in /proc does not.
		file.Limit = limit + 1
		return guest.ReadFile(ctx, file, func(info link.FileInfo, r io.Reader) (err error) {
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

// RemoveFile removes a file or a link, or if recursive a folder.
func (d *Daemon) RemoveFile(ctx context.Context, id, path string, recursive bool) error {
	return d.fileCall(ctx, id, fileUse{kind: "remove", path: path}, func(ctx context.Context, guest *link.Client, file link.File) error {
		file.Recursive = recursive
		return guest.RemoveFile(ctx, file)
	})
}

// pacer wraps what a transfer reads, so that each read counts as progress.
type pacer func(io.Reader) io.Reader

// transfer is fileCall for a call that may take long.
func (d *Daemon) transfer(ctx context.Context, id string, use fileUse, f func(context.Context, *link.Client, link.File, pacer) error) error {
	s, file, err := d.findFile(ctx, id, use)
	if err != nil {
		return err
	}
	return s.Transfer(ctx, func(ctx context.Context, guest *link.Client, moved func()) error {
		return f(link.WithProgress(ctx, moved), guest, file, func(r io.Reader) io.Reader { return pacedReader{r, moved} })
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
	return d.transfer(ctx, id, fileUse{kind: "write", path: path}, func(ctx context.Context, guest *link.Client, file link.File, paced pacer) error {
		file.Mode = mode
		return guest.WriteFile(ctx, file, paced(content))
	})
}

// UploadWithAttributes is UploadFile for a privileged user, and gives the file extended attributes.
func (d *Daemon) UploadWithAttributes(ctx context.Context, id, path string, content io.Reader, attributes map[string]string) error {
	return d.transfer(ctx, id, fileUse{kind: "write", path: path}, func(ctx context.Context, guest *link.Client, file link.File, paced pacer) error {
		file.Attributes = &attributes
		return guest.WriteFile(ctx, file, paced(content))
	})
}

// DownloadFile hands use a file's size and at most limit bytes from offset, which if negative counts from the end.
func (d *Daemon) DownloadFile(ctx context.Context, id, path string, offset, limit int64, use func(size int64, content io.Reader) error) error {
	return d.transfer(ctx, id, fileUse{kind: "read", path: path}, func(ctx context.Context, guest *link.Client, file link.File, paced pacer) error {
		file.Offset, file.Limit = offset, limit
		return guest.ReadFile(ctx, file, func(info link.FileInfo, content io.Reader) error {
			return use(info.Size, paced(content))
		})
	})
}

// Unpack merges a tar archive, which may be gzipped, into a folder.
func (d *Daemon) Unpack(ctx context.Context, id, path string, archive io.Reader) error {
	return d.transfer(ctx, id, fileUse{kind: "unpack", path: path}, func(ctx context.Context, guest *link.Client, file link.File, paced pacer) error {
		return guest.Unpack(ctx, file, paced(archive))
	})
}

// Pack hands use a folder as a tar archive.
func (d *Daemon) Pack(ctx context.Context, id, path string, use func(io.Reader) error) error {
	return d.transfer(ctx, id, fileUse{kind: "pack", path: path}, func(ctx context.Context, guest *link.Client, file link.File, paced pacer) error {
		return guest.Pack(ctx, file, func(archive io.Reader) error { return use(paced(archive)) })
	})
}
