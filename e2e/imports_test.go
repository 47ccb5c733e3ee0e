package e2e

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const module = "github.com/llm-sandbox/llm-sandbox/"

// mayImport gives, for each part of the project, the parts below it. A package that is not listed
// belongs to the nearest folder above it that is.
var mayImport = map[string][]string{
	"cmd":        {"api", "api/client", "api/mcp", "api/server", "daemon", "runtime", "netns", "guest", "guest/link", "packaging", "systemd"},
	"e2e":        {"api", "api/client"},
	"api/server": {"api", "daemon"},
	"api/mcp":    {"api", "api/client"},
	"api/client": {"api"},
	"daemon":     {"api", "runtime", "netns", "guest/link"},
	"runtime":    {"api", "guest/link"},
	"netns":      {"api"},
	"guest":      {"api", "guest/link"},
	"guest/link": {"api"},
	"api":        {},
	"packaging":  {},
	"systemd":    {},
}

// libraryHomes keeps each large dependency in one part. The harness may use any, to look from outside.
var libraryHomes = map[string]string{
	"github.com/containerd/containerd":       "runtime",
	"github.com/opencontainers/runtime-spec": "runtime",
	"github.com/containerd/nerdctl":          "netns",
	"github.com/containernetworking/cni":     "netns",
	"github.com/julienschmidt/httprouter":    "api/server",
	"github.com/spf13/cobra":                 "cmd",
}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	files := 0
	check(t, fs.WalkDir(os.DirFS(harness.Checkout()), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(harness.Checkout(), name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			if imported := strings.Trim(spec.Path.Value, `"`); !importAllowed(partOf(path.Dir(name)), imported) {
				t.Errorf("%s must not import %s", name, imported)
			}
		}
		return nil
	}))
	if files == 0 {
		t.Error("found no Go files")
	}
}

func partOf(dir string) string {
	for mayImport[dir] == nil && dir != "." {
		dir = path.Dir(dir)
	}
	return dir
}

func importAllowed(part, imported string) bool {
	if dir, ours := strings.CutPrefix(imported, module); ours {
		return partOf(dir) == part || slices.Contains(mayImport[part], partOf(dir))
	}
	for library, home := range libraryHomes {
		if strings.HasPrefix(imported, library) {
			return part == home || part == "e2e"
		}
	}
	host, _, _ := strings.Cut(imported, "/")
	switch part {
	case "api":
		return !strings.Contains(host, ".") // the standard library alone
	case "daemon":
		return !strings.HasPrefix(imported, "net/http")
	}
	return true
}
