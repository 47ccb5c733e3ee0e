package api

// Encoding says how a JSON string holds bytes.
type Encoding string

// The encodings of file content.
const (
	UTF8   Encoding = "utf-8"
	Base64 Encoding = "base64"
)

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
