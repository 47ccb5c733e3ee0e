package repotest

import (
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"
)

// leaves stands for each package under internal that mayImport does not list.
const leaves = "internal"

// mayImport gives, for each part of the project, the parts below it. A package that is not listed
// belongs to the nearest folder above it that is.
var mayImport = map[string][]string{
	"cmd":               {"internal/cli", "cmd/llm-sandbox/checks", "api/server", "api/mcp", "api/client", "daemon", "internal/config", "runtime", "netns", "guest", "guest/link", leaves, "api"},
	"internal/cli":      {"cmd/llm-sandbox/checks", "api/server", "api/mcp", "api/client", "daemon", "internal/config", "runtime", "netns", leaves, "api"},
	"e2e":               {"api/client", "api"},
	"api/server":        {"internal/ingress", "daemon", "internal/tenant", "internal/config", leaves, "api"},
	"api/mcp":           {"api/client", leaves, "api"},
	"api/client":        {leaves, "api"},
	"internal/ingress":  {"internal/tenant", "internal/config", leaves, "api"},
	"daemon":            {"internal/pool", "internal/session", "internal/snapshot", "internal/tenant", "internal/config", "runtime", "netns", "guest/link", leaves, "api"},
	"internal/pool":     {"internal/session", "internal/snapshot", "internal/config", "runtime", "netns", "guest/link", leaves, "api"},
	"internal/session":  {"internal/snapshot", "internal/tenant", "internal/config", "runtime", "netns", "guest/link", leaves, "api"},
	"internal/snapshot": {"internal/config", "runtime", "netns", "guest/link", leaves, "api"},
	"internal/tenant":   {"internal/config", leaves, "api"},
	"internal/config":   {"runtime", "netns", "guest/link", leaves, "api"},
	"runtime":           {"guest/link", leaves, "api"},
	"netns":             {leaves, "api"},
	"guest":             {"guest/link", leaves, "api"},
	"guest/link":        {leaves, "api"},
	leaves:              {"api"},
	"api":               {},

	"cmd/llm-sandbox/checks": {"api/client", "daemon", "internal/config", "runtime", "netns", leaves, "api"},
}

// libraryHomes keeps each large dependency in few parts. The harness may use any, to look from outside.
var libraryHomes = map[string][]string{
	"github.com/containerd/containerd":       {"runtime"},
	"github.com/opencontainers/runtime-spec": {"runtime"},
	"github.com/containerd/nerdctl":          {"netns"},
	"github.com/containernetworking/cni":     {"netns"},
	"github.com/julienschmidt/httprouter":    {"api/server"},
	"github.com/spf13/cobra":                 {"cmd", "internal/cli"},
}

// core is the parts that know nothing of HTTP.
var core = []string{"daemon", "internal/pool", "internal/session", "internal/snapshot", "internal/tenant"}

func TestImportsRunOneWay(t *testing.T) {
	for name, text := range sources(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		check(t, err)
		for _, spec := range file.Imports {
			if imported := strings.Trim(spec.Path.Value, `"`); !importAllowed(path.Dir(name), imported) {
				t.Errorf("%s must not import %s", name, imported)
			}
		}
	}
}

func TestImportsAgainstTheDirectionAreRefused(t *testing.T) {
	for dir, imported := range map[string]string{
		"internal/session": module + "daemon",
		"internal/leaf":    module + "internal/session",
		"guest/link":       module + "guest",
		"runtime":          module + "netns",
		"daemon":           "net/http",
		"netns":            "github.com/containerd/containerd/v2/client",
		"api":              "golang.org/x/sys/unix",
		"unlisted":         module + "api",
	} {
		if importAllowed(dir, imported) {
			t.Errorf("%s may import %s", dir, imported)
		}
	}
}

func partOf(dir string) string {
	for mayImport[dir] == nil && dir != "." {
		dir = path.Dir(dir)
	}
	return dir
}

func importAllowed(dir, imported string) bool {
	part := partOf(dir)
	if target, ours := strings.CutPrefix(imported, module); ours {
		return partOf(target) == part || slices.Contains(mayImport[part], partOf(target))
	}
	for library, homes := range libraryHomes {
		if strings.HasPrefix(imported, library) {
			return slices.Contains(homes, part) || part == "e2e"
		}
	}
	if part == "api" {
		host, _, _ := strings.Cut(imported, "/")
		return !strings.Contains(host, ".") // the standard library alone
	}
	return !slices.Contains(core, part) || !strings.HasPrefix(imported, "net/http")
}
