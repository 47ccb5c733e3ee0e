package api

// ContextKind says what a context runs.
type ContextKind string

// The kinds of context. They share one set of names.
const (
	ContextPython ContextKind = "python"
	ContextShell  ContextKind = "shell"
	// ContextJavaScript is made only through E2B's protocol.
	ContextJavaScript ContextKind = "javascript"
)

// Context describes a Python or a shell that keeps its state from call to call.
type Context struct {
	Name string      `json:"name"`
	Kind ContextKind `json:"kind"`
	// User is set in the full profile.
	User string `json:"user,omitempty"`
	// Workdir is where it starts, if that is not the workspace.
	Workdir string `json:"workdir,omitempty"`
	// Running says that a cell or a command runs in it.
	Running bool `json:"running"`
}

// ContextList is the contexts of a session, sorted by name.
type ContextList struct {
	Contexts []Context `json:"contexts"`
}
