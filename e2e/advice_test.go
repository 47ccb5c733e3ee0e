package e2e

import (
	"encoding/json"
	"strings"
	"testing"
)

// Callers of the Python service read and search files with scripts that print JSON, and ignore `truncated`.
func TestAdvisedSettingsGiveLongOutputsWhole(t *testing.T) {
	t.Parallel()
	s := start(t, append(strings.Fields(examples(t, "docs/settings.md", "sh")[0]), oneCPU(t))...).Session()

	// In JSON each of these letters takes six bytes.
	text := strings.Repeat(strings.Repeat("строка", 40)+"\n", 2000)
	s.Write("text", text)
	read := s.Exec(`python3 -c 'import json; print(json.dumps(open("text").read()))'`).OK()
	equal(t, "the read is cut", read.Truncated, false)
	var got string
	check(t, json.Unmarshal([]byte(read.Stdout), &got))
	equal(t, "the lines", got, text)

	const matches = 85_000
	log := strings.Repeat("a match"+strings.Repeat(".", 100)+"\n", matches)
	s.Write("log", log)
	found := s.Exec(`grep -Hn match "$PWD/log"`).OK()
	equal(t, "the search is cut", found.Truncated, false)
	equal(t, "matches", strings.Count(found.Stdout, "\n"), matches)
	equal(t, "the file", s.Read("log"), log)
}
