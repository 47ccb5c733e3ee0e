package mcp

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

const (
	// screenRows is how far back the cursor can go. Lines do not wrap.
	screenRows = 1000
	// spareBlanks is how many more blanks than it has bytes an output may make with its sequences.
	spareBlanks = 1 << 16
	// secondHalf fills the second cell of a wide character.
	secondHalf = 0
)

var (
	// daemonLine is the mark of a cut, or a notice such as that of a timeout.
	daemonLine = regexp.MustCompile(`(?m)^(?:\[\.\.\. \d+ bytes left out \.\.\.\]|llm-sandbox: [ -~]*)\n`)
	// sequence is a control sequence, a string such as a title, or a short escape. Each may lack its end.
	sequence = regexp.MustCompile(`^\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\a\x1b\n]*|[ -/]*[0-~]?)`)
)

// render gives the text that a terminal would show. What follows a line of the daemon's gets a new screen, so
// that nothing erases that line, and no redraw meant for lines that were cut lands on those before them.
func render(output string) string {
	if !strings.ContainsFunc(output, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
		return output
	}
	var shown strings.Builder
	s := screen{shown: &shown, blanks: len(output) + spareBlanks}
	for {
		at := daemonLine.FindStringIndex(output)
		if at == nil {
			s.show(output)
			return shown.String()
		}
		s.show(output[:at[0]])
		if shown.Len() > 0 && !strings.HasSuffix(shown.String(), "\n") {
			shown.WriteByte('\n')
		}
		shown.WriteString(output[at[0]:at[1]])
		output = output[at[1]:]
	}
}

type cursor struct{ row, column int }

// screen is as much of a terminal as progress bars and spinners use.
type screen struct {
	cursor
	saved cursor
	rows  [][]rune
	// shown takes the rows that can no longer change.
	shown *strings.Builder
	// blanks counts down, so that time and memory stay in proportion to the output.
	blanks int
}

// show plays output on an empty screen, and adds the outcome to shown.
func (s *screen) show(output string) {
	s.rows, s.cursor, s.saved = [][]rune{nil}, cursor{}, cursor{}
	for output != "" {
		r, size := utf8.DecodeRuneInString(output)
		switch {
		case r == '\x1b':
			size = len(sequence.FindString(output))
			s.escape(output[1:size])
		case r == '\n' || r == '\v' || r == '\f':
			s.newLine()
		case r == '\r':
			s.column = 0
		case r == '\b':
			s.column = max(s.column-1, 0)
		case r == '\t' || !unicode.IsControl(r):
			s.put(r)
			if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
				s.put(secondHalf)
			}
		}
		output = output[size:]
	}
	for i, row := range s.rows {
		if i > 0 {
			s.shown.WriteByte('\n')
		}
		s.flush(row)
	}
}

func (s *screen) flush(row []rune) {
	for _, r := range row {
		if r != secondHalf {
			s.shown.WriteRune(r)
		}
	}
}

func (s *screen) newLine() {
	if s.row == screenRows-1 {
		s.flush(s.rows[0])
		s.shown.WriteByte('\n')
		s.rows, s.row, s.saved.row = s.rows[1:], s.row-1, s.saved.row-1
	}
	if s.row, s.column = s.row+1, 0; s.row == len(s.rows) {
		s.rows = append(s.rows, nil)
	}
}

func (s *screen) put(r rune) {
	row := s.rows[s.row]
	for len(row) < s.column && s.takeBlank() {
		row = append(row, ' ')
	}
	if s.column < len(row) {
		row[s.column] = r
		s.column++
	} else {
		row = append(row, r)
		s.column = len(row)
	}
	s.rows[s.row] = row
}

func (s *screen) takeBlank() bool {
	s.blanks--
	return s.blanks >= 0
}

func (s *screen) move(row, column int) {
	for len(s.rows) <= min(row, screenRows-1) && s.takeBlank() {
		s.rows = append(s.rows, nil)
	}
	s.cursor = cursor{min(max(row, 0), len(s.rows)-1), max(column, 0)}
}

// escape obeys what follows an ESC, if it moves the cursor or erases.
func (s *screen) escape(code string) {
	switch {
	case code == "7" || code == "[s":
		s.saved = s.cursor
	case code == "8" || code == "[u":
		s.move(s.saved.row, s.saved.column)
	case code == "M":
		s.move(s.row-1, s.column)
	case code == "c":
		s.rows, s.cursor = [][]rune{nil}, cursor{}
	case len(code) >= 2 && code[0] == '[':
		first, second, _ := strings.Cut(code[1:len(code)-1], ";")
		s.control(code[len(code)-1], parameter(first), parameter(second))
	}
}

// parameter is 0 for what is no number, and at most 65535.
func parameter(text string) int {
	n, _ := strconv.ParseUint(text, 10, 16)
	return int(n)
}

func (s *screen) control(command byte, first, second int) {
	switch n := max(first, 1); command {
	case 'A':
		s.move(s.row-n, s.column)
	case 'B':
		s.move(s.row+n, s.column)
	case 'C':
		s.move(s.row, s.column+n)
	case 'D':
		s.move(s.row, s.column-n)
	case 'E':
		s.move(s.row+n, 0)
	case 'F':
		s.move(s.row-n, 0)
	case 'G':
		s.move(s.row, n-1)
	case 'H', 'f':
		s.move(n-1, second-1)
	case 'J':
		s.eraseRows(first)
		s.eraseInRow(first)
	case 'K':
		s.eraseInRow(first)
	}
}

// What an erasure covers, from the cursor.
const (
	toEnd = iota
	toStart
	whole
)

func (s *screen) eraseRows(part int) {
	if part == toEnd || part == whole {
		s.rows = s.rows[:s.row+1]
	}
	if part == toStart || part == whole {
		for i := 0; i < s.row && s.takeBlank(); i++ {
			s.rows[i] = nil
		}
	}
}

func (s *screen) eraseInRow(part int) {
	switch row := s.rows[s.row]; part {
	case toEnd:
		s.rows[s.row] = row[:min(s.column, len(row))]
	case toStart:
		for i := 0; i <= s.column && i < len(row) && s.takeBlank(); i++ {
			row[i] = ' '
		}
	case whole:
		s.rows[s.row] = row[:0]
	}
}
