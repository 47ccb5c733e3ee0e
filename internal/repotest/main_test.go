// Package repotest holds the tests of the repository as a whole. None needs root.
package repotest

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

const (
	module   = "github.com/llm-sandbox/llm-sandbox/"
	checkout = "../.."
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sources gives the text of each file of the checkout whose name ends in suffix, by its path.
func sources(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files, found := os.DirFS(checkout), map[string]string{}
	check(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(name, suffix):
			return nil
		}
		text, err := fs.ReadFile(files, name)
		found[name] = string(text)
		return err
	}))
	if len(found) == 0 {
		t.Fatalf("no file ends in %s", suffix)
	}
	return found
}
