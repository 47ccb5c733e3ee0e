package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// blank matches what shows as a space or as nothing. Text that is pasted from a page brings many kinds.
const blank = `[\t\v\f\p{Zs}\p{Cf}]`

// The grammar is python-dotenv's, which read the files that operators already have. godotenv
// differs where it hurts: it takes the $ in a token for a variable, and stumbles on a BOM.
// A line may also be commented out as in a systemd unit or in JSON.
var (
	envSkipped    = regexp.MustCompile(`^(?:` + blank + `|\n|(?:#|;|//).*)*`)
	envAssignment = regexp.MustCompile(`^(?:export` + blank + `+)?([\pL\pN\p{Cf}_.-]+)` + blank + `*=`)
	envQuoted     = regexp.MustCompile(`(?s)^` + blank + `*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')` + blank + `*(?:#[^\n]*)?(?:\n|$)`)
	envComment    = regexp.MustCompile(`[\t\p{Zs}]#.*`)
	envReference  = regexp.MustCompile(`\$\{(\w+)(:-[^}]*)?\}`)
	envInvisible  = regexp.MustCompile(`\p{Cf}`)
	envWord       = regexp.MustCompile(`[\w$]+`)
	// envBuriedToken finds the token's line within a value: after a lost line end, or a quote left open.
	envBuriedToken = regexp.MustCompile(`(?i)(?:^[^"'#\n]*|\n\s*(?:export )?)` + tokenSetting + `(?:_FILE)?\s*=`)

	newlines         = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")
	envSingleEscapes = strings.NewReplacer(`\\`, `\`, `\'`, `'`)
	envDoubleEscapes = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t")
)

const (
	maxFileBytes = 1 << 20
	maxBadLines  = 20
)

// readValues merges environ over envFiles, by upper-case name. Only a bad line for a name that
// matters is an error. It returns what it could read even then, so that one start reports every mistake.
func readValues(environ, envFiles []string, matters func(name string) bool) (*envValues, error) {
	env := &envValues{values: map[string]string{}, fixed: map[string]string{}, matters: matters}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if upper := plainName(name); name == upper || env.fixed[upper] == "" {
			env.values[upper], env.fixed[upper] = value, "the environment"
		}
	}
	for _, file := range envFiles {
		content, err := readText(file)
		// .env is also a common name for the folder of a Python virtual environment.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EISDIR) {
			return env, fmt.Errorf("read settings: %w", err)
		}
		if err := env.parse(file, content); err != nil {
			return env, err
		}
		for name := range env.values {
			env.fixed[name] = cmp.Or(env.fixed[name], file)
		}
	}
	return env, nil
}

func plainName(name string) string { return strings.ToUpper(envInvisible.ReplaceAllString(name, "")) }

// readText returns a file as UTF-8 with Unix line ends. It also reads UTF-16, which is what > writes in Windows PowerShell.
func readText(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not hang the start
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxFileBytes:
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxFileBytes)
	case slices.Contains(text, 0):
		return "", fmt.Errorf("%s holds NUL bytes, as UTF-16 without a byte order mark does: save it as UTF-8", path)
	}
	return newlines.Replace(string(text)), nil
}

// envValues gathers variables by upper-case name.
type envValues struct {
	values  map[string]string
	fixed   map[string]string // the environment or an earlier file, which a file does not override
	matters func(name string) bool
	// overridden has a warning for each setting that a file gives another value in vain.
	overridden []string
	// buriedToken names a line whose value holds what looks like the token's line.
	buriedToken error
}

// parse adds the assignments in content, which may be shared with other programs.
// No error quotes a value: it may be the token.
func (e *envValues) parse(path, content string) error {
	var errs []error
	for rest := content; ; {
		if rest = rest[len(envSkipped.FindString(rest)):]; rest == "" {
			return errors.Join(errs...)
		}
		before := content[:len(content)-len(rest)]
		at := func(name string, err error) error {
			return fmt.Errorf("%s:%d: %s: %w", path, 1+strings.Count(before, "\n"), name, err)
		}
		name, after, ok := cutName(rest)
		value, err := "", errors.New("want NAME=value, with nothing before it")
		if rest = after; ok {
			value, rest, err = e.cutValue(after)
			if e.buriedToken == nil && envBuriedToken.MatchString(after[:len(after)-len(rest)]) {
				e.buriedToken = at(name, errors.New("its value holds the token's line, so auth would be off: give that a line of its own"))
			}
		}
		switch {
		case e.fixed[name] != "":
			if isSetting(name) && strings.TrimSpace(value) != strings.TrimSpace(e.values[name]) && len(e.overridden) < maxBadLines {
				e.overridden = append(e.overridden, at(name, fmt.Errorf("it is overridden by %s, which sets another value", e.fixed[name])).Error())
			}
		case err == nil:
			e.values[name] = value
		case e.matters(name) && len(errs) < maxBadLines:
			errs = append(errs, at(name, err))
		}
	}
}

// cutName takes NAME= from the start of s. From a line in another syntax, such as that of cmd.exe,
// YAML or a systemd unit, it takes the whole line, and gives the setting that this was meant for, if any.
func cutName(s string) (name, rest string, ok bool) {
	line, rest, _ := strings.Cut(s, "\n")
	match := envAssignment.FindStringSubmatch(line)
	if match != nil && (match[1] != "Environment" || !strings.Contains(line, "SANDBOX_")) {
		return plainName(match[1]), s[len(match[0]):], true
	}
	if line = envComment.ReplaceAllString(line, ""); match == nil {
		line, _, _ = strings.Cut(line, "=")
	}
	for _, word := range envWord.FindAllString(plainName(line), -1) {
		if isOurs(word) && (isSetting(word) || nearToken(word) || likeToken.MatchString(word)) {
			return word, rest, false
		}
	}
	return "", rest, false
}

// cutValue takes the value from the start of s, and returns the lines after it.
func (e *envValues) cutValue(s string) (value, rest string, err error) {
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
func (e *envValues) expand(s string) (expanded string, err error) {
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
		if size += len(value); size > maxFileBytes {
			err = fmt.Errorf("it expands to more than %d bytes", maxFileBytes)
			return ""
		}
		return value
	})
	return expanded, err
}
