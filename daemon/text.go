package daemon

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// outputText turns output into text. Each byte that is not UTF-8 becomes U+FFFD.
func outputText(b []byte, cut bool) string {
	if cut {
		b = link.WholeCharacters(b)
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

// output turns one stream of a command into text as it comes.
type output struct {
	stream string
	emit   Emit
	text   strings.Builder
	// headRoom counts the bytes that are yet to come before any cut.
	headRoom int64
	// partial is the start of a character, and tail what has come after the head.
	partial, tail []byte
}

func newOutput(stream string, cmd link.Command, emit Emit) *output {
	return &output{stream: stream, emit: emit, headRoom: cmd.MaxOutput - cmd.KeepTail}
}

func (o *output) Write(p []byte) (int, error) {
	n := min(int64(len(p)), o.headRoom)
	o.headRoom -= n
	o.partial, o.tail = append(o.partial, p[:n]...), append(o.tail, p[n:]...)
	whole := link.WholeCharacters(o.partial)
	o.add(outputText(whole, false))
	o.partial = append(o.partial[:0], o.partial[len(whole):]...)
	return len(p), nil
}

func (o *output) add(text string) {
	if o.text.WriteString(text); text != "" && o.emit != nil {
		o.emit(api.Event{Stream: o.stream, Data: text})
	}
}

// finish adds the end. Where the middle was dropped a line says so, within the cap.
func (o *output) finish(dropped int64) {
	if dropped == 0 {
		o.add(outputText(append(o.partial, o.tail...), false))
		return
	}
	const markerRoom = 48
	skip := 0
	if len(o.tail) >= 2*markerRoom {
		skip = markerRoom
	}
	marked := skip > 0
	for end := min(skip+utf8.UTFMax-1, len(o.tail)); skip < end && !utf8.RuneStart(o.tail[skip]); {
		skip++
	}
	if marked {
		o.add(fmt.Sprintf("\n[... %d bytes left out ...]\n", dropped+int64(len(o.partial)+skip)))
	}
	o.add(outputText(o.tail[skip:], false))
}

// addLine adds a line of the daemon's own, if there is one.
func (o *output) addLine(line string) { o.add(lineAfter(o.text.String(), line)) }

// lineAfter gives what to append to text so that line begins a line.
func lineAfter(text, line string) string {
	if line != "" && text != "" && !strings.HasSuffix(text, "\n") {
		return "\n" + line
	}
	return line
}
