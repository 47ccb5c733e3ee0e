package server

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

func writeFile(c *call) action {
	id, file := c.sessionID(), c.body().upload()
	return func() error {
		return c.replyOK(c.service.WriteFile(c.ctx(), id, file.Path, bytes.NewReader(file.Content), file.Mode))
	}
}

func readFile(c *call) action {
	id, query := c.sessionID(), c.query()
	path := query.required("path").path()
	maxBytes := query.optional("max_bytes").positive()
	return func() error { return c.reply(c.service.ReadFile(c.ctx(), id, path, int64(maxBytes))) }
}

func removeFile(c *call) action {
	id, query := c.sessionID(), c.query()
	path, recursive := query.required("path").path(), query.optional("recursive").boolean()
	return func() error { return c.replyOK(c.service.RemoveFile(c.ctx(), id, path, recursive)) }
}

func listFiles(c *call) action {
	id, path := c.folder()
	return func() error {
		listing, err := c.service.ListFiles(c.ctx(), id, path)
		if listing.Entries == nil {
			listing.Entries = []api.Entry{} // [] on the wire, not null
		}
		return c.reply(listing, err)
	}
}

func (o object) upload() daemon.Upload {
	return daemon.Upload{
		Path:    o.required("path").path(),
		Content: o.required("content").bytes(oneOf(o.optional("encoding"), api.UTF8, api.Base64)),
		Mode:    o.nullable("mode").mode(),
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
