package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func uploadFile(c *call) action {
	id, query := c.sessionID(), c.userQuery()
	path, mode := query.required("path").path(), query.optional("mode").mode()
	return c.upload(func(content io.Reader) error { return c.service.UploadFile(c.ctx(), id, path, content, mode) })
}

// byteRange is a part of a file. A negative offset counts from the end.
type byteRange struct {
	offset, limit int64
	partial       bool
}

var rangeHeader = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)

// rangeOf gives the whole file for all but a single range that it understands, as HTTP allows.
func rangeOf(header http.Header) byteRange {
	whole := byteRange{limit: math.MaxInt64}
	match := rangeHeader.FindStringSubmatch(header.Get("Range"))
	if match == nil || header.Get("If-Range") != "" {
		return whole
	}
	first, noFirst := strconv.ParseInt(match[1], 10, 64)
	last, noLast := strconv.ParseInt(match[2], 10, 64)
	switch {
	case noFirst != nil && noLast == nil:
		return byteRange{-last, last, true}
	case noFirst == nil && noLast != nil:
		return byteRange{first, math.MaxInt64, true}
	case noFirst == nil && last >= first:
		return byteRange{first, last - first + 1, true}
	}
	return whole
}

func downloadFile(c *call) action {
	id, query := c.sessionID(), c.userQuery()
	path, part := query.required("path").path(), rangeOf(c.r.Header)
	return func() error { return c.sendFile(c.ctx(), id, path, part) }
}

func (c *call) sendFile(ctx context.Context, id, path string, part byteRange) error {
	return c.service.DownloadFile(ctx, id, path, part.offset, part.limit, func(size int64, content io.Reader) error {
		header, status, start := c.w.Header(), http.StatusOK, part.offset
		if start < 0 {
			start = max(0, size+start)
		}
		length := min(part.limit, size-start)
		header.Set("Accept-Ranges", "bytes")
		switch {
		case part.partial && length <= 0:
			header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
			return api.Errorf(api.CodeRangeNotSatisfiable, "the file has %d bytes", size)
		case part.partial:
			status = http.StatusPartialContent
			header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, start+length-1, size))
		case size == 0: // It may be made as it is read, as in /proc.
			_, err := io.Copy(c.begin(status, "application/octet-stream"), content)
			return err
		}
		header.Set("Content-Length", strconv.FormatInt(length, 10))
		_, err := io.CopyN(c.begin(status, "application/octet-stream"), content, length)
		return err
	})
}

// folder gives a path that defaults to the workspace.
func (o object) folder() string { return cmp.Or(o.optional("path").path(), api.Workspace) }

func uploadArchive(c *call) action {
	id, path := c.sessionID(), c.userQuery().folder()
	return c.upload(func(archive io.Reader) error { return c.service.Unpack(c.ctx(), id, path, archive) })
}

func downloadArchive(c *call) action {
	id, path := c.sessionID(), c.userQuery().folder()
	return func() error {
		return c.service.Pack(c.ctx(), id, path, func(archive io.Reader) error {
			_, err := io.Copy(c.begin(http.StatusOK, "application/x-tar"), archive)
			return err
		})
	}
}
