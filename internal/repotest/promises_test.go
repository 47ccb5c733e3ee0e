package repotest

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryPromiseNamesATestThatExists(t *testing.T) {
	var tests strings.Builder
	for _, text := range sources(t, "_test.go") {
		tests.WriteString(text)
	}
	page, err := os.ReadFile(checkout + "/docs/security.md")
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
