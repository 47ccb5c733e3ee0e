// Package escape keeps other people's text from steering a terminal or forging a line.
package escape

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// These take back the escapes of [strconv.Quote] that are not wanted.
var (
	inText  = strings.NewReplacer(`\\`, `\`, `\"`, `"`)
	inLines = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\r\n`, "\n", `\n`, "\n", `\t`, "\t")
)

// Text spells out whatever a terminal would obey instead of show.
func Text(text string) string { return inText.Replace(quote(text)) }

// Lines is [Text] that keeps line ends and tabs.
func Lines(text string) string { return inLines.Replace(quote(text)) }

func quote(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// JSON escapes the control characters that an encoder lets through. The value stays the same.
func JSON(encoded []byte) []byte {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}
