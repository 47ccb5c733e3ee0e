package api

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"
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
	// User names the account to act as, in the full profile.
	User string `json:"user,omitempty"`
}

// MkdirRequest makes a folder, and any parent that is missing.
type MkdirRequest struct {
	Path string `json:"path"`
	// Mode is that of a new folder, 755 by default.
	Mode string `json:"mode,omitempty"`
	User string `json:"user,omitempty"`
}

// MoveRequest gives a file, a folder or a link a new path.
type MoveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	User        string `json:"user,omitempty"`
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
	// Mode holds permission bits in octal. Sessions of the first release give neither it nor what follows.
	Mode     string    `json:"mode,omitempty"`
	Modified time.Time `json:"modified,omitzero"`
	// Owner is the name of an account, or else a uid.
	Owner string `json:"owner,omitempty"`
	// LinkTarget is set for a symbolic link.
	LinkTarget string `json:"link_target,omitempty"`
}

// FileChange is a kind of change in a watched folder.
type FileChange string

// The kinds of change. A move is FileRenamed at the old path, and FileCreated at the new.
const (
	FileCreated FileChange = "create"
	FileWritten FileChange = "write"
	FileRemoved FileChange = "remove"
	FileRenamed FileChange = "rename"
	FileChmod   FileChange = "chmod"
)

// FileEvent is one change in a watched folder, or else the Error that ends the watch.
type FileEvent struct {
	Type  FileChange `json:"type,omitempty"`
	Path  string     `json:"path,omitempty"`
	IsDir bool       `json:"is_dir,omitempty"`

	Error *Error `json:"error,omitempty"`
}
