package python

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// importOf finds the first import of one of packages.
func importOf(packages []string) *regexp.Regexp {
	roots := make([]string, len(packages))
	for i, name := range packages {
		root, _, _ := strings.Cut(name, ".")
		roots[i] = regexp.QuoteMeta(root)
	}
	return regexp.MustCompile(`(?m)(?:^|;[ \t]*)(?:from[ \t]+|import[ \t]+(?:[\w. \t]+,[ \t]*)*)(?:` + strings.Join(roots, "|") + `)\b`)
}

// onlyImports matches the head of a script that does nothing but import.
var onlyImports = regexp.MustCompile(`\A\x{FEFF}?(?:[\s;]|#[^\n]*\n|"""(?:[^"\\]|"[^"\\]|\\.)*"""|(?:import|from)[ \t][\w.,* \t]+(?:\([\w,\s]*\))?(?:\z|[;\r\n]|#[^\n]*\n))*\z`)

// needsPlain are signs of a script that looks at the interpreter, or changes what it imports.
var needsPlain = []string{"modules", "sys.path", "pip ", `pip"`, "pip'", "ctypes", "import gc", "gc.", "tracemalloc", "resource", "/proc/", "process_time"}

// MaxExamined bounds the text that is examined. A longer script's own parsing takes long anyway.
const MaxExamined = 1 << 20

// Head gives a script up to its first import of what the fork server has. It gives
// nothing unless the script begins so, and both ways lead to the same state.
func (r *Runner) Head(source string) string {
	at := r.wanted.FindStringIndex(source)
	has := func(sign string) bool { return strings.Contains(source, sign) }
	if at == nil || slices.ContainsFunc(needsPlain, has) || !onlyImports.MatchString(source[:at[0]]) {
		return ""
	}
	return source[:at[1]]
}

// shadowed reports whether a file in dir would be imported in place of one of
// the fork server's modules, or before them.
func (f *forkServer) shadowed(dir, head string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return true
	}
	defer folder.Close()
	const maxNames = 10_000
	names, _ := folder.Readdirnames(maxNames)
	headWords := strings.FieldsFunc(head, func(r rune) bool { return strings.ContainsRune(" \t\r\n,.;()", r) })
	return len(names) == maxNames || slices.ContainsFunc(names, func(name string) bool {
		module, _, _ := strings.Cut(name, ".")
		return slices.Contains([]string{"", ".py", ".pyc", ".so"}, path.Ext(name)) && (f.modules[module] || slices.Contains(headWords, module))
	})
}
