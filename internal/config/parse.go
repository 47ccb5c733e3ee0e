package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/llm-sandbox/llm-sandbox/netns"
)

// maxSocketPath is what sockaddr_un holds, less the closing NUL.
const maxSocketPath = 107

// A parser reads a value that is not empty. Its error says what it wants instead.
type parser[T any] = func(value string) (T, error)

// into binds a parser to a field.
func into[T any](field *T, parse parser[T]) func(string) error {
	return func(value string) (err error) {
		*field, err = parse(value)
		return err
	}
}

// want is a parser's error, unless ok.
func want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf("want "+format, args...)
}

// checkPasted finds what a document or another syntax has left in a value.
func checkPasted(value string) error {
	for i, r := range value {
		switch {
		case unicode.Is(unicode.Cf, r):
			return fmt.Errorf("it holds the invisible character %U", r)
		case i == 0 && (r == '`' || unicode.Is(unicode.Quotation_Mark, r)):
			return fmt.Errorf("it begins with the quotation mark %c, which counts as part of it", r)
		}
	}
	if strings.HasPrefix(strings.ToUpper(value), "LLM_SANDBOX_") && strings.Contains(value, "=") {
		return errors.New("it begins with the name of a setting, which counts as part of it")
	}
	return nil
}

func text(value string) (string, error) { return value, nil }

func token(value string) (string, error) {
	return value, want(!strings.ContainsFunc(value, unicode.IsControl), "no line breaks or control characters, which an HTTP header cannot carry")
}

// whole accepts what the Python service did: 1000, 1_000 and 1000.0.
func whole[T int | int64](field *T, least, most int64) func(string) error {
	return into(field, func(value string) (T, error) {
		digits, fraction, _ := strings.Cut(strings.ReplaceAll(value, "_", ""), ".")
		n, err := strconv.ParseInt(digits, 10, 64)
		return T(n), want(err == nil && strings.Trim(fraction, "0") == "" && n >= least && n <= most, "a whole number from %d to %d", least, most)
	})
}

func cpus(value string) (float64, error) {
	const least, most = 0.1, 4096.0
	n, err := strconv.ParseFloat(value, 64)
	return n, want(err == nil && n >= least && n <= most, "a number from %g to %g", least, most) // NaN is in no range.
}

func boolean(value string) (bool, error) {
	on := slices.Contains([]string{"1", "true", "t", "yes", "y", "on"}, strings.ToLower(value))
	off := slices.Contains([]string{"0", "false", "f", "no", "n", "off"}, strings.ToLower(value))
	return on, want(on || off, "1 or 0 (or true, false, yes, no, on, off)")
}

// only accepts the one value of a retired setting that still describes this daemon.
func only(choice string) func(string) error {
	return func(value string) error {
		return want(strings.EqualFold(value, choice), "%s or nothing, since every sandbox runs in gVisor on containerd", choice)
	}
}

func provider(value string) error {
	if strings.EqualFold(value, "k8s") {
		return errors.New("sessions are not pods of their own: on Kubernetes, install the Helm chart in packaging/helm (see docs/kubernetes.md)")
	}
	return only("gvisor")(value)
}

func logFormat(value string) (string, error) {
	format, formats := strings.ToLower(value), []string{"auto", "json", "text", "journal"}
	return format, want(slices.Contains(formats, format), "one of %s", strings.Join(formats, ", "))
}

func logLevel(value string) (level slog.Level, _ error) {
	if strings.EqualFold(value, "warning") { // Python's name for it
		value = "warn"
	}
	err := level.UnmarshalText([]byte(value))
	return level, want(err == nil, "one of debug, info, warn, error")
}

func socketPath(value string) (string, error) {
	path, err := filepath.Abs(strings.TrimPrefix(value, "unix://"))
	return path, errors.Join(err, want(len(path) <= maxSocketPath, "a socket path of at most %d bytes", maxSocketPath))
}

// nodeID has at most four digits, which leaves an id 48 random bits.
func nodeID(value string) (string, error) {
	return value, want(len(value) <= 4 && strings.Trim(value, "0123456789abcdef") == "", "1 to 4 lower-case hex digits")
}

// splitList gives the entries that commas or spaces part.
func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func listOf[T any](parse parser[T]) parser[[]T] {
	return func(value string) ([]T, error) {
		return each(splitList(value), parse)
	}
}

func each[T any](entries []string, parse parser[T]) (list []T, _ error) {
	for _, entry := range entries {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		parsed, err := parse(entry)
		if err != nil {
			return nil, fmt.Errorf("%w, not %.80q", err, entry)
		}
		list = append(list, parsed)
	}
	return list, nil
}

var moduleName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)

func modules(value string) ([]string, error) {
	if strings.EqualFold(value, "none") {
		return nil, nil
	}
	return listOf(func(name string) (string, error) {
		return name, want(moduleName.MatchString(name), "names as Python imports them, or none")
	})(value)
}

// listeners are parted by commas alone, since a path may hold a space.
func listeners(value string) ([]string, error) {
	list, err := each(strings.Split(value, ","), listener)
	return list, cmp.Or(err, want(len(list) > 0, "at least one host:port or unix:PATH"))
}

func listener(address string) (string, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		// Go takes a leading @ for an abstract socket, which no file mode guards.
		return address, want(path != "" && path[0] != '@' && len(path) <= maxSocketPath, "unix:PATH with a file path of 1 to %d bytes", maxSocketPath)
	}
	_, port, _ := net.SplitHostPort(address) // A bad address has no port.
	_, err := strconv.ParseUint(port, 10, 16)
	return address, want(err == nil, "host:port or unix:PATH")
}

// subnetRanges are where the sessions' subnet can lie without hiding part of the internet from the host.
var subnetRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("198.18.0.0/15"),
}

func privateSubnet(value string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(value)
	// No range is narrower than /16, so a subnet that overlaps one lies within it.
	ok := err == nil && prefix.Bits() >= 16 && prefix.Bits() <= 28 && slices.ContainsFunc(subnetRanges, prefix.Overlaps)
	return prefix.Masked(), want(ok, "a CIDR of /16 to /28 within one of %v", subnetRanges)
}

// deniedRanges drops IPv6 entries, since all of IPv6 is denied already.
func deniedRanges(value string) ([]netip.Prefix, error) {
	list, err := listOf(addressRange)(value)
	return slices.DeleteFunc(list, func(prefix netip.Prefix) bool { return !prefix.Addr().Is4() }), err
}

var domainName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func domain(entry string) (string, error) {
	name := strings.Trim(strings.ToLower(entry), ".")
	return name, want(domainName.MatchString(name), "names such as cluster.local, each of which covers all below it")
}

func privateRange(entry string) (netip.Prefix, error) {
	prefix, err := addressRange(entry)
	return prefix, cmp.Or(err, netns.CheckPrivate(prefix))
}

func addressRange(entry string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(entry)
	if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() { // ::ffff:a.b.c.d means the IPv4 address
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix, want(err == nil, "CIDRs or addresses")
}

func resolvers(value string) ([]netip.AddrPort, error) {
	list, err := listOf(resolver)(value)
	return list, cmp.Or(err, want(len(list) > 0, "at least one ip or ip:port"))
}

func resolver(entry string) (netip.AddrPort, error) {
	if addr, err := netip.ParseAddr(entry); err == nil {
		return netip.AddrPortFrom(addr, 53), nil
	}
	server, err := netip.ParseAddrPort(entry)
	return server, want(err == nil && server.Port() != 0, "ip or ip:port")
}
