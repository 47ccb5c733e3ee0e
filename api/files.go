package api

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// MaxPathBytes is the longest path that Linux takes.
const MaxPathBytes = 4095

// Encoding says how a JSON string holds bytes.
type Encoding string

// The encodings of file content.
const (
	UTF8   Encoding = "utf-8"
	Base64 Encoding = "base64"
)

// Decode gives the bytes that content holds. White space in base64 is ignored.
func (e Encoding) Decode(content string) ([]byte, error) {
	switch e {
	case UTF8, "":
		return []byte(content), nil
	case Base64:
		return base64.StdEncoding.DecodeString(withoutSpace.Replace(content))
	default:
		return nil, fmt.Errorf("unknown encoding %q", e)
	}
}

// withoutSpace drops the white space that package base64 does not skip itself.
var withoutSpace = strings.NewReplacer(" ", "", "\t", "", "\v", "", "\f", "")

// WriteFileRequest stores a file.
type WriteFileRequest struct {
	Path     string   `json:"path"`
	Content  string   `json:"content"`
	Encoding Encoding `json:"encoding,omitempty"`
	// Mode holds permission bits in octal, such as "755". Without it a file
	// keeps the mode that it has, and a new one gets 644.
	Mode string `json:"mode,omitempty"`
}

// File is the content of a file, or the start of it.
type File struct {
	Path      string   `json:"path"`
	Content   string   `json:"content"`
	Encoding  Encoding `json:"encoding"`
	Truncated bool     `json:"truncated"`
	// Size is that of the whole file, in bytes.
	Size int64 `json:"size"`
}

// Bytes gives the content, decoded.
func (f File) Bytes() ([]byte, error) { return f.Encoding.Decode(f.Content) }

// Listing is the content of a folder, sorted by name.
type Listing struct {
	Path      string  `json:"path"`
	Entries   []Entry `json:"entries"`
	Truncated bool    `json:"truncated"`
}

// Entry is one name in a Listing. A link is described by its target.
type Entry struct {
	Name  string `json:"name"`
	Path  string `json:"path"`
	IsDir bool   `json:"is_dir"`
	Size  int64  `json:"size"`
}
