package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var (
	classStart = regexp.MustCompile(`^(?:declare (?:abstract )?class (\w+)|var (\w+) = class)`)
	methodLine = regexp.MustCompile(`^(?: {2}| {4}|\t)(static )?(?:async )?(\w+)[<(]`)
)

// partOf gives, for a class that only serves another, the one that the docs name.
var partOf = map[string]string{
	"TemplateBase": "Template", "ReadyCmd": "Template", "LogEntry": "Template", "VolumeConnectionConfig": "Volume", "SecretPaginator": "Secret",
}

// eachMethod hands use the methods of the classes in a bundle or its declarations, as Class.name or
// "static Class.name", with the range of the line on which each begins. V8 counts that in UTF-16.
func eachMethod(source string, use func(class, method string, from, to int)) {
	var class string
	var from int
	for line := range strings.Lines(source) {
		to := from + len(utf16.Encode([]rune(line)))
		if m := classStart.FindStringSubmatch(line); m != nil {
			class = m[1] + m[2]
		} else if strings.HasPrefix(line, "}") {
			class = ""
		} else if m := methodLine.FindStringSubmatch(line); m != nil && class != "" && m[2] != "constructor" {
			use(class, m[1]+class+"."+m[2], from, to)
		}
		from = to
	}
}

// calledFunctions gives the offsets in a script of the functions that Node's coverage has seen called.
func calledFunctions(t *testing.T, coverage, script string) (offsets []int) {
	for _, name := range given(filepath.Glob(filepath.Join(coverage, "*.json")))(t) {
		var report struct {
			Result []struct {
				URL       string
				Functions []struct {
					Ranges []struct{ StartOffset, Count int }
				}
			}
		}
		check(t, json.Unmarshal(given(os.ReadFile(name))(t), &report))
		for _, s := range report.Result {
			for _, f := range s.Functions {
				if s.URL == "file://"+script && f.Ranges[0].Count > 0 {
					offsets = append(offsets, f.Ranges[0].StartOffset)
				}
			}
		}
	}
	return offsets
}

// checkEveryMethod fails for a public method of the SDKs that no test has called, unless
// docs/e2b.md has it, or its class, among what does not work.
func checkEveryMethod(t *testing.T, release, coverage string) {
	_, refused, _ := strings.Cut(string(given(os.ReadFile(filepath.Join(harness.Checkout(), "docs", "e2b.md")))(t)), "## What does not work")
	refused, _, _ = strings.Cut(refused, "\n## ")
	for _, name := range []string{"e2b", "@e2b/code-interpreter"} {
		dist := filepath.Join(harness.E2BSDK(t, release), "node_modules", name, "dist")
		bundle := given(filepath.EvalSymlinks(filepath.Join(dist, "index.js")))(t)
		offsets, called := calledFunctions(t, coverage, bundle), map[string]bool{}
		eachMethod(string(given(os.ReadFile(bundle))(t)), func(_, method string, from, to int) {
			called[method] = called[method] || slices.ContainsFunc(offsets, func(at int) bool { return from <= at && at < to })
		})
		var declared, missing []string
		eachMethod(string(given(os.ReadFile(filepath.Join(dist, "index.d.ts")))(t)), func(class, method string, _, _ int) {
			declared = append(declared, method)
			listed := strings.Contains(refused, "`"+cmp.Or(partOf[class], class)+"`") || strings.Contains(refused, "`"+strings.TrimPrefix(method, "static ")+"`")
			if !called[method] && !listed && class != "OutputMessage" { // The bundles have no such class.
				missing = append(missing, method)
			}
		})
		if len(declared) == 0 || len(missing) > 0 {
			t.Errorf("the %s %s declares %d methods; neither tested nor listed: %q", release, name, len(declared), slices.Compact(missing))
		}
	}
}
