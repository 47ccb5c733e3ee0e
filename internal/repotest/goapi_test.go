package repotest

import (
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

// releasedSource gives the folder of the last release.
func releasedSource(t *testing.T) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), checkout+"/e2e/released.sh", "source")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	folder, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	return strings.TrimSpace(string(folder))
}

func TestReleasedGoAPIIsKept(t *testing.T) {
	sources(t, ".go") // go test repeats a cached pass unless a file that this process has read changes.
	for _, change := range goBreaks(t, releasedSource(t), checkout) {
		t.Error(change)
	}
}

func TestGoAPIComparisonTellsBreaksFromAdditions(t *testing.T) {
	const (
		released = "type T struct{ A int }; func (T) M() {}; type I interface{ M() }; func F(T) {}"
		moved    = `import "example.test/m/internal/q"; type T = q.T; type I interface{ M() }; func F(T) {}`
	)
	write := func(public, internal string) string {
		dir := t.TempDir()
		for name, text := range map[string]string{
			"go.mod":          "module example.test/m\ngo 1.26",
			"p/p.go":          "package p; " + public,
			"internal/q/q.go": "package q; " + internal,
			"user/user.go":    `package user; import "example.test/m/p"; func G(p.T) {}`,
		} {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return dir
	}
	edited := func(from, to string) string { return strings.Replace(released, from, to, 1) }
	old := write(released, "func Hidden() {}")
	for name, c := range map[string]struct{ public, internal, want string }{
		"an addition":            {public: edited("A int", "A, B int") + "; func New() {}"},
		"a move behind an alias": {moved, "type T struct{ A int }; func (T) M() {}", ""},
		"a move that loses":      {moved, "type T struct{ A int }", "T.M: removed"},
		"a removal":              {public: edited("; func F(T) {}", ""), want: "F: removed"},
		"another signature":      {public: edited("F(T)", "F(*T)"), want: "F: changed"},
		"a wider interface":      {public: edited("{ M() }", "{ M(); N() }"), want: "I.N: added"},
		"lost comparability":     {public: edited("A int", "A int; b []int"), want: "old is comparable, new is not"},
	} {
		expectBreak(t, name, goBreaks(t, old, write(c.public, c.internal)), c.want)
	}
}

// expectBreak expects one of the breaks to hold want, or none at all if that is empty.
func expectBreak(t *testing.T, change string, breaks []string, want string) {
	t.Helper()
	if got := strings.Join(breaks, "\n"); !strings.Contains(got, want) || (want == "" && got != "") {
		t.Errorf("%s: got %q, want %q", change, got, want)
	}
}

// goBreaks lists the incompatible changes between the modules in two folders.
func goBreaks(t *testing.T, oldDir, newDir string) (breaks []string) {
	t.Helper()
	for _, change := range apidiff.ModuleChanges(publicAPI(t, oldDir), publicAPI(t, newDir)).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	return breaks
}

func publicAPI(t *testing.T, dir string) *apidiff.Module {
	t.Helper()
	// Built as make build does it, these packages are in Go's cache already.
	config := &packages.Config{
		Context: t.Context(), Dir: dir, Mode: packages.NeedName | packages.NeedModule,
		Env: append(os.Environ(), "CGO_ENABLED=0"), BuildFlags: []string{"-trimpath", "-buildvcs=false"},
	}
	all, err := packages.Load(config, "./...")
	check(t, err)
	var public []string
	for _, p := range all {
		if p.Name != "main" && !hasFolder(p.PkgPath, "e2e") && !hasFolder(p.PkgPath, "internal") {
			public = append(public, p.PkgPath)
		}
	}
	if len(public) == 0 {
		t.Fatalf("%s has no public package", dir)
	}
	config.Mode |= packages.NeedTypes
	loaded, err := packages.Load(config, public...)
	check(t, err)
	api := &apidiff.Module{Path: all[0].Module.Path}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatalf("load %s: %v", p.PkgPath, p.Errors)
		}
		adoptAliased(p.Types)
		api.Packages = append(api.Packages, p.Types)
	}
	return api
}

func hasFolder(path, name string) bool { return slices.Contains(strings.Split(path, "/"), name) }

// adoptAliased makes each internal type that p exports by an alias look declared in p. Callers cannot
// tell the difference, but apidiff would call the move a break, and not compare fields and methods.
func adoptAliased(p *types.Package) {
	for _, name := range p.Scope().Names() {
		alias, ok := p.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.Exported() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.Obj().Pkg() != nil && hasFolder(named.Obj().Pkg().Path(), "internal") {
			*named.Obj() = *types.NewTypeName(token.NoPos, p, name, named)
		}
	}
}
