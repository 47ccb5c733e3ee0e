package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// What the services file and the requests to a service must both keep to.

var headerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// connectionHeaders say where a request goes, or how it is framed.
var connectionHeaders = []string{
	"host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate",
	"te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "content-length", "expect",
}

// FoldHeader gives one spelling to the names that a server may take for the same.
func FoldHeader(name string) string { return strings.ToLower(separators.Replace(name)) }

var separators = strings.NewReplacer("_", "-", ".", "-")

// CheckHeader refuses a header that cannot be added to a request. Its error quotes neither part.
func CheckHeader(name, value string) error {
	switch {
	case !headerName.MatchString(name):
		return errors.New("a header's name should have 1 to 128 letters, digits, '_' or '-'")
	case slices.Contains(connectionHeaders, FoldHeader(name)):
		return errors.New("a header should not be Host, Content-Length, or another that belongs to the connection")
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("a header's value should be one line of printable ASCII")
	}
	return nil
}

// stillEscaped finds what a server that decodes twice would take for a dot or a separator.
var stillEscaped = regexp.MustCompile(`(?i)%(2e|2f|5c|3b|25|%|u[0-9a-f]{4})`)

// PlainPath reports whether every server takes a decoded path to lie below each of its prefixes.
func PlainPath(path string) bool {
	if strings.ContainsAny(path, `\;`) || strings.Contains(path, "//") || stillEscaped.MatchString(path) ||
		!utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
		return false
	}
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '?' || r == '#' })
	return !slices.ContainsFunc(segments, func(segment string) bool { return strings.Trim(segment, ". ") == "" })
}
