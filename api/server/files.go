package server

import (
	"bytes"
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// folderService is what the later routes of files need beyond Service.
type folderService interface {
	Stat(ctx context.Context, id, path string) (api.Entry, error)
	Mkdir(ctx context.Context, id, path string, mode *uint32) (api.Entry, error)
	Move(ctx context.Context, id, source, destination string) (api.Entry, error)
	Watch(ctx context.Context, id, path string, recursive bool, begun func() error, emit func(api.FileEvent) error) error
}

// userQuery gives the query of a file call or a terminal, and has the call act as the user that it names.
func (c *call) userQuery() object {
	query := c.query()
	c.user = query.user()
	return query
}

// userBody is userQuery for a call that has a JSON body. Either may name the user.
func (c *call) userBody() object {
	body := c.body()
	if c.user = body.user(); c.user == "" && strings.Contains(c.r.URL.RawQuery, "user=") {
		c.userQuery()
	}
	return body
}

func writeFile(c *call) action {
	id, file := c.sessionID(), c.userBody().upload()
	return func() error {
		return c.replyOK(c.service.WriteFile(c.ctx(), id, file.Path, bytes.NewReader(file.Content), file.Mode))
	}
}

func readFile(c *call) action {
	id, query := c.sessionID(), c.userQuery()
	path := query.required("path").path()
	maxBytes := capped(query.optional("max_bytes"), c.settings.MaxReadBytes, "SANDBOX_MAX_READ_BYTES").positive()
	return func() error { return c.reply(c.service.ReadFile(c.ctx(), id, path, int64(maxBytes))) }
}

func removeFile(c *call) action {
	id, query := c.sessionID(), c.userQuery()
	path, recursive := query.required("path").path(), query.optional("recursive").boolean()
	return func() error { return c.replyOK(c.service.RemoveFile(c.ctx(), id, path, recursive)) }
}

func listFiles(c *call) action {
	id, path := c.sessionID(), c.userQuery().folder()
	return func() error {
		listing, err := c.service.ListFiles(c.ctx(), id, path)
		if listing.Entries == nil {
			listing.Entries = []api.Entry{} // [] on the wire, not null
		}
		return c.reply(listing, err)
	}
}

func statFile(c *call, service folderService) action {
	id, path := c.sessionID(), c.userQuery().required("path").path()
	return func() error { return c.reply(service.Stat(c.ctx(), id, path)) }
}

func makeFolder(c *call, service folderService) action {
	id, body := c.sessionID(), c.userBody()
	path, mode := body.required("path").path(), body.nullable("mode").mode()
	return func() error { return c.reply(service.Mkdir(c.ctx(), id, path, mode)) }
}

func moveFile(c *call, service folderService) action {
	id, body := c.sessionID(), c.userBody()
	source, destination := body.required("source").path(), body.required("destination").path()
	return func() error { return c.reply(service.Move(c.ctx(), id, source, destination)) }
}

func watchFolder(c *call, service folderService) action {
	id, query := c.sessionID(), c.userQuery()
	path, recursive := query.folder(), query.optional("recursive").boolean()
	return func() error {
		out := &events{call: c}
		return out.fail(service.Watch(c.ctx(), id, path, recursive, out.begin, func(event api.FileEvent) error { return out.send(event) }))
	}
}

func (o object) upload() daemon.Upload {
	return daemon.Upload{
		Path:    o.required("path").path(),
		Content: o.required("content").bytes(oneOf(o.optional("encoding"), api.UTF8, api.Base64)),
		Mode:    o.nullable("mode").mode(),
		User:    o.user(),
	}
}

func (f field) bytes(encoding api.Encoding) []byte {
	content, err := encoding.Decode(f.string())
	if err != nil {
		f.fault("base64_decode", "Input should be valid base64, with its padding")
	}
	return content
}

var octalMode = regexp.MustCompile(`^0?[0-7]{3}$`)

// mode takes only a string: the number 644 could be meant as octal or as decimal.
func (f field) mode() *uint32 {
	if f.kind == kindAbsent {
		return nil
	}
	bits, err := strconv.ParseUint(f.text, 8, 32)
	if err != nil || f.kind != kindString || !octalMode.MatchString(f.text) {
		f.fault("string_pattern_mismatch", "Input should be a string of three octal digits, such as '755'")
		return nil
	}
	return new(uint32(bits))
}
