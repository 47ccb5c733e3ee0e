package e2b

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const filesPath = "/files"

var fileRoutes = []Route{
	{Method: http.MethodGet, Pattern: filesPath, Plane: Files, Transfer: true, Handle: forSignedURLs(download)},
	{Method: http.MethodPost, Pattern: filesPath, Plane: Files, Transfer: true, Handle: forSignedURLs(upload)},
}

// forSignedURLs lets any page use a signed URL, and keeps the sandbox's id from it: that would open its ports.
func forSignedURLs(handle func(*Call) error) func(*Call) error {
	return func(c *Call) error {
		if c.Request.Header.Get(SandboxHeader) != "" {
			return handle(c)
		}
		c.Header.Set("Access-Control-Allow-Origin", "*")
		err := handle(c)
		if refusal, ok := errors.AsType[*api.Error](err); ok && strings.Contains(refusal.Detail, c.Session) {
			return api.Errorf(refusal.Code, "%s", strings.ReplaceAll(refusal.Detail, c.Session, "of this URL"))
		}
		return err
	}
}

// download keeps a browser from running the sandbox's file on the API's origin.
func download(c *Call) error {
	ctx, name, err := c.locate("path", c.Request.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	c.Header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	c.Header.Set("Content-Security-Policy", "sandbox")
	return c.Server.SendFile(ctx, name)
}

func upload(c *Call) error {
	written, err := c.storeAll()
	if err != nil {
		c.Upload.Discard()
		return err
	}
	return c.reply(http.StatusOK, written)
}

func (c *Call) storeAll() ([]json.RawMessage, error) {
	attributes, errMetadata := attributesOf(c.Request.Header)
	body, err := c.decompressed()
	if err = cmp.Or(errMetadata, err); err != nil {
		return nil, err
	}
	name := c.Request.URL.Query().Get("path")
	switch kind, parameters, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type")); {
	case kind == "multipart/form-data":
		return c.storeParts(&rationed{body: body}, parameters["boundary"], name, attributes)
	case kind != "application/octet-stream":
		return nil, invalid("Content-Type should be multipart/form-data or application/octet-stream")
	}
	written, err := c.store(name, body, attributes)
	return []json.RawMessage{written}, err
}

func (c *Call) decompressed() (io.Reader, error) {
	switch c.Request.Header.Get("Content-Encoding") {
	case "", "identity":
		return c.Upload, nil
	case "gzip":
		body, err := gzip.NewReader(c.Upload)
		return body, bodyError(err)
	}
	return nil, unsupported("a Content-Encoding other than gzip")
}

// rationed fails when more than left is read.
type rationed struct {
	body io.Reader
	left int64
}

// maxBetweenFiles bounds the headers of a part and the parts that are no files. Package multipart
// would hold 10 MB of the first, and a small gzipped body can have any amount of either.
const maxBetweenFiles = 64 << 10

func (r *rationed) Read(p []byte) (int, error) {
	if r.left <= 0 {
		return 0, invalid("a form should have at most %d bytes between its files", maxBetweenFiles)
	}
	n, err := r.body.Read(p)
	r.left -= int64(n)
	return n, err
}

// storeParts writes each part that is called file. Without a name for the only one, each has its own.
func (c *Call) storeParts(body *rationed, boundary, name string, attributes map[string]string) (all []json.RawMessage, _ error) {
	const maxReplyBytes = 2 << 20
	parts, size := multipart.NewReader(body, boundary), 0
	for body.left = maxBetweenFiles; ; {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && len(all) > 0: //nolint:errorlint // A body that is cut short wraps it.
			return all, nil
		case err == io.EOF: //nolint:errorlint // Likewise.
			return nil, invalid("the body has no part that is called file")
		case err != nil:
			return nil, bodyError(err)
		case part.FormName() != "file":
			continue
		case name != "" && len(all) > 0:
			return nil, invalid("a request with a path takes one file")
		case size > maxReplyBytes:
			return nil, invalid("the first %d files were written, and fill the reply: send fewer at once", len(all))
		}
		body.left = math.MaxInt64
		written, err := c.store(cmp.Or(name, fileName(part)), part, attributes)
		if err != nil {
			return nil, err
		}
		all, size, body.left = append(all, written), size+len(written), maxBetweenFiles
	}
}

// escapesOfForms are what browsers, Node and httpx make of these characters in a file's name.
var escapesOfForms = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// fileName is the whole path, which part.FileName is not.
func fileName(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return escapesOfForms.Replace(parameters["filename"])
}

func (c *Call) store(name string, content io.Reader, attributes map[string]string) (json.RawMessage, error) {
	if name == "" {
		return nil, invalid("a file needs a path")
	}
	ctx, name, err := c.locate("path", name)
	if err == nil {
		err = c.Core.UploadWithAttributes(ctx, c.Session, name, callersBody{content}, attributes)
	}
	if err != nil {
		return nil, err
	}
	e, err := c.describe(ctx, name)
	if err != nil { // It was written, and code may have taken it since.
		e = entry{Name: path.Base(name), Path: name}
	}
	written := object{"name": e.Name, "path": e.Path, "type": "file"}
	if len(e.Metadata) > 0 {
		written["metadata"] = e.Metadata
	}
	return json.Marshal(written)
}

// callersBody blames the caller for what its decoders refuse.
type callersBody struct{ io.Reader }

func (b callersBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		return n, err
	}
	return n, bodyError(err)
}

func bodyError(err error) error {
	if err == nil || api.CodeOf(err) != "" {
		return err
	}
	return invalid("the body is not valid: %.200v", err)
}

func attributesOf(header http.Header) (map[string]string, error) {
	// Linux's bound on the name of an attribute.
	const maxNameBytes = 255
	attributes, size := map[string]string{}, 0
	for name, values := range header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); ok {
			key = metadataPrefix + key
			attributes[key], size = values[0], size+len(key)+len(values[0])+1
			if len(key) > maxNameBytes || size > link.MaxAttributeBytes {
				return nil, invalid("metadata should have at most %d bytes in all, and %d in a key", link.MaxAttributeBytes, maxNameBytes-len(metadataPrefix))
			}
		}
	}
	return attributes, nil
}
