package link

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// File names a path in the sandbox, and how to read or write it.
type File struct {
	Path Path `json:"path"`
	// Destination is where to move it.
	Destination Path `json:"destination,omitempty"`
	// User is empty for the session's default. Home is the session's HOME, if it sets one.
	User string `json:"user,omitempty"`
	Home string `json:"home,omitempty"`
	// Mode gives a written file its permissions.
	Mode *uint32 `json:"mode,omitempty"`
	// Offset is where to begin reading. A negative one counts from the end.
	Offset int64 `json:"offset,omitempty"`
	// Recursive allows a folder to be removed, and has a watch cover the folders below.
	Recursive bool `json:"recursive,omitempty"`
	// Limit is the most bytes to read.
	Limit int64 `json:"limit,omitempty"`

	// Privileged gives the call root's rights. What it makes still belongs to User. All that follows needs it.
	Privileged bool `json:"privileged,omitempty"`
	// Attributes are the extended attributes of a written file. The pointer keeps File comparable.
	Attributes *map[string]string `json:"attributes,omitempty"`
	// Depth is how many levels below a folder to describe, in place of the folder itself.
	Depth int `json:"depth,omitempty"`
	// Details has a watch describe what has changed.
	Details bool `json:"details,omitempty"`
	// Watch is the id of one that the guest keeps.
	Watch string `json:"watch,omitempty"`
}

// Path is the name of a file. It travels escaped, since it need not be UTF-8.
type Path string

// MarshalText implements [encoding.TextMarshaler].
func (p Path) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(p))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Path) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*p = Path(name)
	return err
}

// FileInfo describes a file that is being read.
type FileInfo struct {
	// Size is 0 for files that are made as they are read, as in /proc.
	Size int64 `json:"size"`
}

// Listing is the content of a folder. Its entries have no Path.
type Listing struct {
	Entries   Entries `json:"entries"`
	Truncated bool    `json:"truncated,omitempty"`
}

// Entries are at most api.MaxListEntries names of a folder.
type Entries []api.Entry

// UnmarshalJSON counts as it goes: a short message can hold a million entries.
func (e *Entries) UnmarshalJSON(data []byte) error {
	list := json.NewDecoder(bytes.NewReader(data))
	if open, err := list.Token(); err != nil || (open != nil && open != json.Delim('[')) {
		return errors.New("not a list")
	}
	for *e = nil; list.More(); {
		var entry api.Entry
		if err := list.Decode(&entry); err != nil {
			return err
		}
		// Callers join these names to paths of their own.
		if entry.Name == "" || entry.Name == "." || entry.Name == ".." || strings.ContainsAny(entry.Name, "/\x00") || !possibleEntry(entry) {
			return errors.New("an entry that no folder has")
		}
		if *e = append(*e, entry); len(*e) > api.MaxListEntries {
			return errors.New("too many entries")
		}
	}
	return nil
}
