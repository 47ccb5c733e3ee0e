package server

import (
	"fmt"
	"regexp"
	"strings"
)

func (f field) matching(pattern *regexp.Regexp, rule string) string {
	s := f.string()
	if f.kind == kindString && !pattern.MatchString(s) {
		f.fault("string_pattern_mismatch", rule)
	}
	return s
}

var (
	variableName = regexp.MustCompile(`^[^=\x00]+$`)
	labelName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,127}$`)
)

func (f field) environment() map[string]string {
	return f.stringMap(variableName, "no '=' or NUL", 256, 100<<10)
}

func (f field) labels() map[string]string {
	return f.stringMap(labelName, "1 to 128 letters, digits, '_', '.', '/' or '-'", 32, 8<<10)
}

// stringMap reads an object of strings. Its faults do not name the key, which is the caller's text.
func (f field) stringMap(keys *regexp.Regexp, keyRule string, maxItems, maxBytes int) map[string]string {
	if f.kind == kindAbsent {
		return nil
	}
	o, _ := f.object()
	items, size := map[string]string{}, 0
	for key, v := range o.values {
		if !keys.MatchString(key) || v.kind != kindString || strings.ContainsRune(v.text, 0) {
			f.fault("value_error", "Names should have "+keyRule+", and values should be strings with no NUL")
			return nil
		}
		items[key], size = v.text, size+len(key)+len(v.text)
	}
	if len(items) > maxItems || size > maxBytes {
		f.fault("too_long", fmt.Sprintf("Object should have at most %d items, and %d bytes in all", maxItems, maxBytes))
	}
	return items
}
