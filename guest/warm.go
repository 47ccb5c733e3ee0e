package guest

import (
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// warmPython keeps a zygote and its next spare. A script runs there only if it
// could not tell; in any doubt it gets a plain Python, without waiting.
type warmPython struct {
	// group lies outside the calls' group, so that it takes none of their processes.
	group *group
	// wanted finds the first import of a package that is preloaded.
	wanted *regexp.Regexp

	mu       sync.Mutex
	starting bool
	// hopeless says that the image has no such Python.
	hopeless bool
	failures int
	zygote   *zygote
	spare    *spare
}

func newWarmPython(preload []string) (*warmPython, error) {
	w := &warmPython{group: &group{path: cgroupRoot + "/warm"}, hopeless: len(preload) == 0, wanted: importOf(preload)}
	return w, os.Mkdir(w.group.dir(), 0o755)
}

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

// tellTales are signs of a script that looks at the interpreter, or changes what it imports.
var tellTales = []string{"modules", "sys.path", "pip ", `pip"`, "pip'", "ctypes", "import gc", "gc.", "tracemalloc", "resource", "/proc/", "process_time"}

// maxWarmScript bounds the text that is examined. A longer script's own parsing takes long anyway.
const maxWarmScript = 1 << 20

// suits reports whether a script begins by importing what the zygote has, so
// that both ways lead to the same state. head is all that comes before that.
func (w *warmPython) suits(source string) (head string, ok bool) {
	at := w.wanted.FindStringIndex(source)
	if at == nil || slices.ContainsFunc(tellTales, func(sign string) bool { return strings.Contains(source, sign) }) {
		return "", false
	}
	return source[:at[1]], onlyImports.MatchString(source[:at[0]])
}

// shadowed reports whether a file in dir would be imported in place of one of
// the zygote's modules, or before them.
func (z *zygote) shadowed(dir, head string) bool {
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
		return slices.Contains([]string{"", ".py", ".pyc", ".so"}, path.Ext(name)) && (z.modules[module] || slices.Contains(headWords, module))
	})
}

// start runs a script with that head in a spare, if one suits it. The lock keeps
// a drop from killing the spare before it has left the warm group.
func (w *warmPython) start(reaper *reaper, group *group, head, script string, l launch) (child process, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.zygote != nil && !w.zygote.current(l.env) {
		w.dropLocked()
	}
	if w.zygote == nil || w.zygote.shadowed(l.dir, head) {
		return process{}, false
	}
	if w.forkLocked(); w.spare == nil {
		return process{}, false
	}
	child, err := w.spare.run(reaper, group, script, l)
	if err != nil {
		w.dropLocked()
	}
	w.spare = nil
	return child, err == nil
}

func (w *warmPython) forkLocked() {
	if w.spare == nil {
		var err error
		if w.spare, err = w.zygote.fork(); err != nil {
			w.dropLocked()
		}
	}
}

// drop gives the warm Python's memory back. Scripts that run from it go on.
// It reports whether there was any.
func (w *warmPython) drop() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	had := w.zygote != nil || w.starting
	w.dropLocked()
	if w.starting {
		w.failures-- // The start will fail, which is not the image's doing.
	}
	return had
}

func (w *warmPython) dropSpare() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropSpareLocked()
}

func (w *warmPython) dropSpareLocked() {
	if w.spare != nil {
		_ = w.spare.conn.Close()
		w.spare = nil
	}
}

func (w *warmPython) dropLocked() {
	if w.zygote != nil {
		w.zygote.close()
	}
	w.zygote = nil
	w.dropSpareLocked()
	_ = writeControl(w.group.dir(), "cgroup.kill", "1") // Without their sockets they end anyway.
}

// warmUp gets a spare ready for the next script, and reports whether one is coming.
func (g *guest) warmUp(env []string) bool {
	// These may name folders relative to a script's own.
	if slices.ContainsFunc(env, func(pair string) bool {
		return (strings.HasPrefix(pair, "PYTHON") || strings.HasPrefix(pair, "LD_")) && !slices.Contains(os.Environ(), pair)
	}) {
		return false
	}
	w := g.warm
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.zygote == nil && !w.starting && !w.hopeless {
		w.starting = true
		w.mu.Unlock()
		z, err := g.startZygote(w.group, env)
		w.mu.Lock()
		w.starting, w.zygote = false, z
		if err == nil {
			w.failures = 0
		} else if w.dropLocked(); !errors.Is(err, errChanged) {
			w.failures++
			w.hopeless = w.failures >= maxWarmFailures
		}
	}
	if w.zygote != nil {
		w.forkLocked()
	}
	return w.spare != nil
}

// maxWarmFailures allows for a start that a command has disturbed.
const maxWarmFailures = 3

// startPython runs a script: in a spare if it may and one suits, or else in a plain Python.
func (g *guest) startPython(group *group, l launch, script string, mayBeWarm bool, head string) (child process, warm bool, err error) {
	if l.argv, err = g.python(script); err == nil {
		err = g.checkWorkdir(l.dir)
	}
	if err != nil {
		return process{}, false, err
	}
	if mayBeWarm {
		if child, ok := g.warm.start(g.reaper, group, head, script, l); ok {
			return child, true, nil
		}
	}
	child, err = g.spawn(group, l)
	return child, false, err
}
