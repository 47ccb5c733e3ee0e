package repotest

import (
	"regexp"
	"strings"
	"testing"
)

// exampleTests gives, for each page, its number of examples and the files of e2e that run them.
var exampleTests = map[string]struct {
	count int
	files string
}{
	"README.md":          {5, "docs_test.go builds.sh"},
	"docs/api.md":        {3, "docs_test.go"},
	"docs/cells.md":      {1, "docs_test.go"},
	"docs/cli.md":        {3, "docs_test.go"},
	"docs/clients.md":    {11, "docs_test.go"},
	"docs/datasets.md":   {2, "docs_test.go"},
	"docs/e2b.md":        {3, "e2b_test.go"},
	"docs/fleet.md":      {1, "docs_test.go"},
	"docs/grading.md":    {1, "grading_test.go"},
	"docs/image.md":      {2, "builds.sh"},
	"docs/install.md":    {5, "docs_test.go install_test.go vm/bare.sh vm/neighbours.sh"},
	"docs/kubernetes.md": {3, "docs_test.go builds.sh k8s/chart_test.go"},
	"docs/mcp.md":        {1, "docs_test.go"},
	"docs/network.md":    {5, "docs_test.go"},
	"docs/operations.md": {2, "vm/bare.sh"},
	"docs/previews.md":   {2, "docs_test.go"},
	"docs/profiles.md":   {1, "docs_test.go"},
	"docs/services.md":   {3, "docs_test.go"},
	"docs/settings.md":   {2, "docs_test.go advice_test.go"},
	"docs/snapshots.md":  {3, "docs_test.go"},
	"docs/teams.md":      {2, "docs_test.go"},
	"docs/workbench.md":  {10, "docs_test.go"},
}

// e2e/builds.sh runs the first line of the README's copy, and e2e/vm/bare.sh the others of the manual's.
func TestTheInstallCommandsAreTheSameOnBothPages(t *testing.T) {
	pages := sources(t, ".md")
	commands := func(page string) string {
		block := regexp.MustCompile("(?m)^sudo make packages[^`]*").FindString(pages[page])
		return regexp.MustCompile(` *#.*`).ReplaceAllString(block, "")
	}
	if short, long := commands("README.md"), commands("docs/install.md"); short != long || short == "" {
		t.Errorf("the README has:\n%sand install.md has:\n%s", short, long)
	}
}

// Most tests pick an example by its place, and would not notice a new one.
func TestNoExampleIsAddedWithoutATest(t *testing.T) {
	opening := regexp.MustCompile("(?m)^ *```\\w+$")
	goTests, scripts := sources(t, "_test.go"), sources(t, ".sh")
	for page, text := range sources(t, ".md") {
		listed := exampleTests[page]
		if found := len(opening.FindAllString(text, -1)) - strings.Count(text, "```mermaid"); found != listed.count {
			t.Errorf("%s has %d examples, and tests run %d: run each in a test, and correct exampleTests", page, found, listed.count)
		}
		for file := range strings.FieldsSeq(listed.files) {
			if !strings.Contains(goTests["e2e/"+file]+scripts["e2e/"+file], strings.TrimPrefix(page, "docs/")) {
				t.Errorf("e2e/%s does not read %s", file, page)
			}
		}
	}
}
