package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxSocketPath is what sockaddr_un holds, less the closing NUL.
const maxSocketPath = 107

// A parser stores a value that is not empty in its field. Its error says what it wants instead.
type parser func(value string) error

func text(field *string) parser {
	return func(value string) error {
		*field = value
		return nil
	}
}

func token(field *string) parser {
	return func(value string) error {
		if strings.ContainsFunc(value, unicode.IsControl) {
			return errors.New("want no line breaks or control characters, which an HTTP header cannot carry")
		}
		*field = value
		return nil
	}
}

// whole accepts what the Python service did: 1000, 1_000 and 1000.0.
func whole[T int | int64](field *T, least, most T) parser {
	return func(value string) error {
		digits, fraction, _ := strings.Cut(strings.ReplaceAll(value, "_", ""), ".")
		n, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || strings.Trim(fraction, "0") != "" || n < int64(least) || n > int64(most) {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		*field = T(n)
		return nil
	}
}

func decimal(field *float64, least, most float64) parser {
	return func(value string) error {
		n, err := strconv.ParseFloat(value, 64)
		if inRange := n >= least && n <= most; err != nil || !inRange { // NaN is in no range
			return fmt.Errorf("want a number from %g to %g", least, most)
		}
		*field = n
		return nil
	}
}

func boolean(field *bool) parser {
	return func(value string) error {
		switch strings.ToLower(value) {
		case "1", "true", "t", "yes", "y", "on":
			*field = true
		case "0", "false", "f", "no", "n", "off":
			*field = false
		default:
			return errors.New("want 1 or 0 (or true, false, yes, no, on, off)")
		}
		return nil
	}
}

func oneOf(field *string, choices ...string) parser {
	return func(value string) error {
		if *field = strings.ToLower(value); !slices.Contains(choices, *field) {
			return fmt.Errorf("want one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}

// only accepts the one value of a retired setting that still describes this daemon.
func only(want string) parser {
	return func(value string) error {
		if !strings.EqualFold(value, want) {
			return fmt.Errorf("every sandbox runs in gVisor on containerd: remove the setting, or set it to %s", want)
		}
		return nil
	}
}

func logLevel(field *slog.Level) parser {
	return func(value string) error {
		if strings.EqualFold(value, "warning") { // Python's name for it
			value = "warn"
		}
		if field.UnmarshalText([]byte(value)) != nil {
			return errors.New("want one of debug, info, warn, error")
		}
		return nil
	}
}

func absolutePath(field *string) parser {
	return func(value string) (err error) {
		*field, err = filepath.Abs(value)
		return err
	}
}

func socketPath(field *string) parser {
	return func(value string) error {
		if err := absolutePath(field)(strings.TrimPrefix(value, "unix://")); err != nil {
			return err
		}
		if len(*field) > maxSocketPath {
			return fmt.Errorf("want a socket path of at most %d bytes", maxSocketPath)
		}
		return nil
	}
}

func list(field *[]string) parser {
	return func(value string) error {
		*field = splitList(value)
		return nil
	}
}

func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func listeners(field *[]string) parser {
	return func(value string) error {
		for address := range strings.SplitSeq(value, ",") {
			if address = strings.TrimSpace(address); address == "" {
				continue
			}
			if err := checkListener(address); err != nil {
				return err
			}
			*field = append(*field, address)
		}
		if len(*field) == 0 {
			return errors.New("want at least one host:port or unix:PATH")
		}
		return nil
	}
}

func checkListener(address string) error {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		// Go takes a leading @ for an abstract socket, which no file mode guards.
		if path == "" || path[0] == '@' || len(path) > maxSocketPath {
			return fmt.Errorf("want unix:PATH with a file path of 1 to %d bytes", maxSocketPath)
		}
		return nil
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("want host:port or unix:PATH, not %.80q", address)
	}
	return nil
}

// nodeID has at most four digits, which leaves an id 48 random bits.
func nodeID(field *string) parser {
	return func(value string) error {
		if len(value) > 4 || strings.Trim(value, "0123456789abcdef") != "" {
			return errors.New("want 1 to 4 lower-case hex digits")
		}
		*field = value
		return nil
	}
}

var moduleName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)

func modules(field *[]string) parser {
	return func(value string) error {
		if strings.EqualFold(value, "none") {
			return nil
		}
		*field = splitList(value)
		if slices.ContainsFunc(*field, func(name string) bool { return !moduleName.MatchString(name) }) {
			return errors.New("want names as Python imports them, or none")
		}
		return nil
	}
}
