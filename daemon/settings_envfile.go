package daemon

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"syscall"
	"unicode/utf16"
)

// The grammar is python-dotenv's, which read the files that operators already have. godotenv
// differs where it hurts: it takes the $ in a token for a variable, and stumbles on a BOM.
var (
	envAssignment = regexp.MustCompile(`^(?:export[ \t]+)?([\w.-]+)[ \t]*(=?)`)
	envQuoted     = regexp.MustCompile(`(?s)^[ \t]*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')[ \t]*(?:#[^\n]*)?(?:\n|$)`)
	envComment    = regexp.MustCompile(`[ \t]#.*`)
	envReference  = regexp.MustCompile(`\$\{(\w+)(:-[^}]*)?\}`)

	envNewlines      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	envSingleEscapes = strings.NewReplacer(`\\`, `\`, `\'`, `'`)
	envDoubleEscapes = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t")
)

const maxEnvFileBytes = 1 << 20

// readValues merges environ over envFile, by upper-case name. It returns what it could read even
// with an error, so that one start reports every mistake.
func readValues(environ []string, envFiles ...string) (map[string]string, error) {
	env := envValues{values: map[string]string{}, fixed: map[string]bool{}}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if upper := strings.ToUpper(name); name == upper || !env.fixed[upper] {
			env.values[upper], env.fixed[upper] = value, true
		}
	}
	for _, file := range envFiles {
		content, err := readEnvFile(file)
		if err != nil {
			return env.values, fmt.Errorf("read settings: %w", err)
		}
		if err := env.parse(file, content); err != nil {
			return env.values, err
		}
		for name := range env.values {
			env.fixed[name] = true
		}
	}
	return env.values, nil
}

// readEnvFile returns the file as UTF-8 with Unix line ends, or nothing if there is no such file.
func readEnvFile(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not hang the start
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	raw, err := io.ReadAll(io.LimitReader(file, maxEnvFileBytes+1))
	switch {
	case errors.Is(err, syscall.EISDIR): // .env is also a common name for a Python virtual environment
		return "", nil
	case err != nil:
		return "", err
	case len(raw) > maxEnvFileBytes:
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxEnvFileBytes)
	}
	content := decodeByBOM(raw)
	if strings.ContainsRune(content, 0) {
		return "", fmt.Errorf("%s holds NUL bytes, as UTF-16 without a byte order mark does: save it as UTF-8", path)
	}
	return envNewlines.Replace(content), nil
}

// decodeByBOM also reads UTF-16, which is what > writes in Windows PowerShell.
func decodeByBOM(raw []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return strings.TrimPrefix(string(raw), "\ufeff")
	}
	var units []uint16
	for rest := raw[2:]; len(rest) >= 2; rest = rest[2:] {
		units = append(units, order.Uint16(rest))
	}
	return string(utf16.Decode(units))
}

// envValues gathers variables by upper-case name.
type envValues struct {
	values map[string]string
	fixed  map[string]bool // set by the environment, which the file does not override
}

// parse adds the assignments in content. The file may be shared with other programs, so only a
// bad line that sets one of our names is an error. No error quotes a value: it may be the token.
func (e envValues) parse(path, content string) error {
	var errs []error
	for rest := content; ; {
		if rest = strings.TrimLeft(rest, " \t\n"); rest == "" {
			return errors.Join(errs...)
		}
		offset := len(content) - len(rest)
		match := envAssignment.FindStringSubmatch(rest)
		if match == nil {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name := strings.ToUpper(match[1])
		value, after, err := e.cutValue(rest[len(match[0]):])
		if rest = after; match[2] == "" {
			err = errors.New("want NAME=value")
		}
		switch {
		case e.fixed[name]:
		case err == nil:
			e.values[name] = value
		case isOurs(name):
			errs = append(errs, fmt.Errorf("%s:%d: %s: %w", path, 1+strings.Count(content[:offset], "\n"), name, err))
		}
	}
}

// cutValue takes the value from the start of s, and returns the lines after it.
func (e envValues) cutValue(s string) (value, rest string, err error) {
	if match := envQuoted.FindStringSubmatch(s); match != nil {
		quoted, rest := match[1], s[len(match[0]):]
		inner := quoted[1 : len(quoted)-1]
		if quoted[0] == '\'' {
			return envSingleEscapes.Replace(inner), rest, nil
		}
		value, err = e.expand(envDoubleEscapes.Replace(inner))
		return value, rest, err
	}
	line, rest, _ := strings.Cut(s, "\n")
	value = strings.TrimSpace(envComment.ReplaceAllString(line, ""))
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		return "", rest, errors.New("want a closing quote, and only a comment after it")
	}
	value, err = e.expand(value)
	return value, rest, err
}

// expand replaces ${NAME} and ${NAME:-default}. An unset name is an error and not an empty
// string, because an empty token turns auth off.
func (e envValues) expand(s string) (expanded string, err error) {
	size := len(s)
	expanded = envReference.ReplaceAllStringFunc(s, func(reference string) string {
		match := envReference.FindStringSubmatch(reference)
		value, set := e.values[strings.ToUpper(match[1])]
		if fallback, ok := strings.CutPrefix(match[2], ":-"); ok && value == "" {
			return fallback
		}
		if !set {
			err = errors.New("a ${...} in it names a variable that is not set; single quotes keep it as written")
		}
		if size += len(value); size > maxEnvFileBytes {
			err = fmt.Errorf("it expands to more than %d bytes", maxEnvFileBytes)
			return ""
		}
		return value
	})
	return expanded, err
}
