package repotest

import (
	"regexp"
	"testing"
)

// `go install` with a version refuses a module that has either.
func TestGoModNeitherExcludesNorReplaces(t *testing.T) {
	text := sources(t, "go.mod")["go.mod"]
	if found := regexp.MustCompile(`(?m)^\s*(exclude|replace)\b.*`).FindString(text); found != "" || text == "" {
		t.Errorf("go.mod is empty, or has %q", found)
	}
}
