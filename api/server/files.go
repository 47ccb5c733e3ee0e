package server

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

func writeFile(c *call) error {
	id := c.sessionID()
	body, err := c.body()
	if err != nil {
		return err
	}
	file := body.upload()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.replyOK(c.service.WriteFile(c.ctx(), id, file.Path, bytes.NewReader(file.Content), file.Mode))
}

func readFile(c *call) error {
	id := c.sessionID()
	query, err := c.query()
	if err != nil {
		return err
	}
	path := query.required("path").path()
	maxBytes := query.optional("max_bytes").positive()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.reply(c.service.ReadFile(c.ctx(), id, path, int64(maxBytes)))
}

func removeFile(c *call) error {
	id := c.sessionID()
	query, err := c.query()
	if err != nil {
		return err
	}
	path, recursive := query.required("path").path(), query.optional("recursive").boolean()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.replyOK(c.service.RemoveFile(c.ctx(), id, path, recursive))
}

func listFiles(c *call) error {
	id, path, err := c.folder()
	if err != nil {
		return err
	}
	listing, err := c.service.ListFiles(c.ctx(), id, path)
	if listing.Entries == nil {
		listing.Entries = []api.Entry{} // [] on the wire, not null
	}
	return c.reply(listing, err)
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
