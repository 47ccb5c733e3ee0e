package link

import "unicode/utf8"

// WholeCharacters drops the start of a character that a cut left at the end of b.
func WholeCharacters(b []byte) []byte {
	for start := len(b) - 1; start >= max(0, len(b)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(b[start]) {
			if !utf8.FullRune(b[start:]) {
				return b[:start]
			}
			break
		}
	}
	return b
}
