package e2e

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestEveryPromiseNamesATestThatExists(t *testing.T) {
	checkout := os.DirFS(harness.Checkout())
	var tests strings.Builder
	check(t, fs.WalkDir(checkout, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(checkout, name)
		tests.Write(source)
		return err
	}))
	page, err := fs.ReadFile(checkout, "docs/security.md")
	check(t, err)

	promises := regexp.MustCompile(`(?m)^\d+\. .*(\n +\S.*)*`).FindAllString(string(page), -1)
	if len(promises) == 0 {
		t.Error("docs/security.md has no numbered promises")
	}
	testName := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w*`)
	for _, promise := range promises {
		if !testName.MatchString(promise) {
			t.Errorf("no test holds %q", promise)
		}
	}
	for _, name := range testName.FindAllString(string(page), -1) {
		if !strings.Contains(tests.String(), "\nfunc "+name+"(") {
			t.Errorf("docs/security.md names %s, which does not exist", name)
		}
	}
}
