package repotest

import (
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"
)

// mayImport gives, for each package, the packages below it, from the top of the project down. One that
// is not listed imports none of ours.
var mayImport = map[string]string{
	"cmd/llm-sandbox":        "internal/cli internal/pod api/server daemon internal/services internal/config runtime netns internal/escape internal/logs api",
	"internal/cli":           "cmd/llm-sandbox/checks api/mcp api/client internal/dataset internal/tenant internal/config runtime netns internal/escape api",
	"cmd/llm-sandbox/checks": "api/client internal/dataset internal/config runtime netns api",
	"internal/pod":           "api/client internal/session internal/config runtime api",
	"api/server":             "internal/e2b internal/fleet internal/ingress daemon internal/tenant internal/logs api",
	"internal/e2b":           "internal/ingress daemon internal/tenant guest/link api",
	"internal/fleet":         "internal/ingress internal/config api",
	"internal/ingress":       "internal/tenant internal/config api",
	"daemon":                 "internal/pool internal/session internal/snapshot internal/dataset internal/services internal/tenant internal/config internal/logs runtime netns guest/link api",
	"internal/dataset":       "internal/fsync api",
	"internal/services":      "internal/config guest/link",
	"internal/pool":          "internal/session internal/snapshot runtime",
	"internal/session":       "internal/snapshot internal/tenant internal/config runtime netns guest/link api",
	"internal/snapshot":      "internal/tenant internal/config runtime internal/fsync api",
	"internal/config":        "internal/tenant runtime netns api",
	"internal/tenant":        "internal/fsync api",
	"runtime":                "guest/link internal/fsync api",

	"cmd/llm-sandbox-guest":   "guest guest/link",
	"guest":                   "guest/internal/contexts guest/internal/python guest/internal/process guest/link api",
	"guest/internal/contexts": "guest/internal/python guest/internal/process guest/link api",
	"guest/internal/python":   "guest/internal/client guest/internal/process guest/link api",
	"guest/internal/client":   "guest/link",
	"guest/internal/process":  "guest/link api",
	"guest/link":              "api",

	"e2e/harness": "api/client api",
	"api/mcp":     "api/client internal/escape api",
	"api/client":  "api",
}

// libraryHomes keeps each large dependency in one package. The harness may use any, to look from outside.
var libraryHomes = map[string]string{
	"github.com/containerd/containerd":       "runtime",
	"github.com/opencontainers/runtime-spec": "runtime",
	"github.com/containernetworking/cni":     "netns",
	"github.com/julienschmidt/httprouter":    "api/server",
	"github.com/spf13/cobra":                 "internal/cli",
}

// core is the packages that know nothing of HTTP.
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
		"internal/escape":  module + "internal/session",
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

func importAllowed(dir, imported string) bool {
	if target, ours := strings.CutPrefix(imported, module); ours {
		return slices.Contains(strings.Fields(mayImport[dir]), target)
	}
	for library, home := range libraryHomes {
		if strings.HasPrefix(imported, library) {
			return dir == home || dir == "e2e/harness"
		}
	}
	if dir == "api" {
		host, _, _ := strings.Cut(imported, "/")
		return !strings.Contains(host, ".") // the standard library alone
	}
	return !slices.Contains(core, dir) || !strings.HasPrefix(imported, "net/http")
}
