package daemon

import "unicode/utf8"

// wholeCharacters drops the start of a character that a cut left at the end of b.
func wholeCharacters(b []byte) []byte {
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

// outputText turns output into text. Each byte that is not UTF-8 becomes U+FFFD.
func outputText(b []byte, cut bool) string {
	if cut {
		b = wholeCharacters(b)
	}
	if utf8.Valid(b) {
		return string(b)
	}
	text := make([]byte, 0, len(b))
	for _, r := range string(b) {
		text = utf8.AppendRune(text, r)
	}
	return string(text)
}
