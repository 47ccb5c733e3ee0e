package daemon

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOutputTextCutsBetweenCharacters(t *testing.T) {
	const text = "aé€😀😀€éa"
	for n := range len(text) {
		got := outputText([]byte(text[:n]), true)
		_, next := utf8.DecodeRuneInString(text[len(got):])
		if !strings.HasPrefix(text, got) || !utf8.ValidString(got) || len(got)+next <= n {
			t.Errorf("cut at %d gives %q", n, got)
		}
	}
}

func TestOutputTextReplacesWhatIsNotUTF8(t *testing.T) {
	for in, want := range map[string]string{
		"a\xff\xfeb": "a\uFFFD\uFFFDb",
		"a\xe2":      "a\uFFFD",
		"a\x00\r\n":  "a\x00\r\n",
	} {
		if got := outputText([]byte(in), false); got != want {
			t.Errorf("outputText(%q) = %q, want %q", in, got, want)
		}
	}
}
