package mcp

import (
	"strings"
	"testing"
	"unicode"
)

const (
	cutMark = "[... 9 bytes left out ...]\n"
	notice  = "llm-sandbox: timed out after 1 s (timeout_seconds)\n"
)

var renderings = []struct{ name, output, want string }{
	{"plain text", "a\tb  \n\nc", "a\tb  \n\nc"},
	{"CRLF", "a\tb\r\n\r\nc\r\n", "a\tb\n\nc\n"},
	{"redraws", "\r10%\r50% warning\n\r90%\r100%", "50% warning\n100%"},
	{"a shorter redraw", "abcdef\rxy", "xycdef"},
	{"wide characters", "abcdefg\r日本語", "日本語g"},
	{"a spinner", "wait |\b/\b-\bok", "wait ok"},
	{"colours and modes", "\x1b[?25l\x1b[1;38:5:9mred\x1b(B\x1b[m\a\x00\u009b", "red"},
	{"a title and a link", "\x1b]0;title\a\x1b]8;;file:///a\x1b\\a\x1b]8;;\x1b\\", "a"},
	{"erasures in a line", "abc\r\x1b[Kx\nabc\x1b[2K\x1b[Gy\nabc\x1b[2D\x1b[1K", "x\ny\n  c"},
	{"two bars", "a 1\nb 1\n\x1b[2Aa 2\x1b[Eb 2\n", "a 2\nb 2\n"},
	{"a shrinking list", "keep\na\nb\n\x1b[2F\x1b[Jdone\n", "keep\ndone\n"},
	{"clear", "old\nframe\x1b[H\x1b[2J\x1b[3Jnew", "new"},
	{"reset", "old\n\x1bcnew", "new"},
	{"positions", "\x1b[2;3Hx\x1b[Cy\x1b[B\rz", "\n  x y\nz"},
	{"a saved cursor", "a\x1b7...\nb\x1b8 ok", "a ok\nb"},
	{"above the top", "a\x1b[99999999999999999999A\x1bMb", "ab"},
	{"scrolling", strings.Repeat("a\n", 3*screenRows) + "\x1b[Ab", strings.Repeat("a\n", 3*screenRows-1) + "b\n"},
	{"unfinished sequences", "a\x1b]0;title\nb\x1b[3\nc\x1b", "a\nb\nc"},
	{"a cut", "warning\n1\x1b]0;\n" + cutMark + "\x1b[3A\x1b[J9", "warning\n1\n" + cutMark + "9"},
	{"a notice", "first\nsecond\nthird\x1b[2A\n" + notice, "first\nsecond\nthird\n" + notice},
}

func TestRenderShowsWhatATerminalWould(t *testing.T) {
	for _, c := range renderings {
		if got := render(c.output); got != c.want {
			t.Errorf("%s: got %.200q, want %.200q", c.name, got, c.want)
		}
	}
}

func FuzzRenderIsPlainAndBounded(f *testing.F) {
	for _, c := range renderings {
		f.Add(c.output)
	}
	f.Add(strings.Repeat("\x1b[65535Cx\n", 1000))
	f.Add(strings.Repeat("\x1b[999B\n"+notice, 1000))
	f.Fuzz(func(t *testing.T, output string) {
		output = strings.ToValidUTF8(output, "")
		got := render(output)
		if len(got) > 2*len(output)+spareBlanks {
			t.Errorf("%d bytes became %d", len(output), len(got))
		}
		if strings.ContainsFunc(got, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("a control character is left in %.200q", got)
		}
	})
}
