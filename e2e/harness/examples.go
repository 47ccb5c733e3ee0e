package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

var fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w+)\n(.*?)^ *```$")

// Examples gives the blocks in one language of a page of the manual, in their order.
func Examples(t testing.TB, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Checkout(), page))
	check(t, err)
	for _, match := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}
