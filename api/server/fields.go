package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// maxNumber stands in for any larger number. It is above every useful ceiling,
// and does not overflow as seconds in a Duration or megabytes in an int64.
const maxNumber = math.MaxInt32

type kind int

const (
	kindAbsent kind = iota
	kindNull
	kindString
	kindScalar // a number, true or false
	kindNested // an object or a list
)

// value is a JSON value or a query parameter, not yet given a type.
type value struct {
	kind kind
	text string // a string's content, or else the JSON as it came
}

// UnmarshalJSON turns half a surrogate pair into U+FFFD, and leaves what is
// nested unparsed, so that an ignored field costs no more than its bytes.
func (v *value) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		v.kind = kindString
		return json.Unmarshal(data, &v.text)
	case 'n':
		*v = value{kind: kindNull}
	case '{', '[':
		*v = value{kindNested, string(data)}
	default:
		*v = value{kindScalar, string(data)}
	}
	return nil
}

// object is the named values of a body or a query. Names are case-sensitive.
type object struct {
	call   *call
	loc    []string
	values map[string]value
	// asked has the names that the handler has read, if the object is tracked.
	asked map[string]bool
}

// optional gives a field that may be left out.
func (o object) optional(name string) field {
	if o.asked != nil {
		o.asked[name] = true
	}
	return field{o.values[name], o, name}
}

// nullable gives a field that may be left out, or be null to the same effect.
func (o object) nullable(name string) field {
	f := o.optional(name)
	if f.kind == kindNull {
		f.kind = kindAbsent
	}
	return f
}

// required gives a field whose absence is a fault.
func (o object) required(name string) field {
	f := o.optional(name)
	if f.kind == kindAbsent {
		f.fault("missing", "Field required")
	}
	return f
}

// field converts one value, as leniently as pydantic does. Each conversion
// gives the zero value if the field is absent, and notes a fault in the call
// if it is wrong, so that a handler reads all its fields and then checks once.
type field struct {
	value
	parent object
	name   string
}

func (f field) loc() []string { return append(slices.Clone(f.parent.loc), f.name) }

func (f field) fault(kind, msg string) { f.parent.call.fault(kind, msg, f.loc()...) }

// list gives the items of a list, each named by its index.
func (f field) list(maxItems int) []field {
	if f.kind == kindAbsent {
		return nil
	}
	var values []value
	if f.kind != kindNested || json.Unmarshal([]byte(f.text), &values) != nil {
		f.fault("list_type", "Input should be a valid list")
		return nil
	}
	if len(values) > maxItems {
		f.fault("too_long", fmt.Sprintf("List should have at most %d items", maxItems))
		return nil
	}
	parent := object{call: f.parent.call, loc: f.loc()}
	items := make([]field, len(values))
	for i, v := range values {
		items[i] = field{v, parent, strconv.Itoa(i)}
	}
	return items
}

func (f field) object() (object, bool) {
	o := object{call: f.parent.call, loc: f.loc()}
	if f.kind != kindNested || json.Unmarshal([]byte(f.text), &o.values) != nil {
		f.fault("model_attributes_type", "Input should be a JSON object")
		return object{}, false
	}
	return o, true
}

func (f field) string() string {
	if f.kind != kindString && f.kind != kindAbsent {
		f.fault("string_type", "Input should be a valid string")
		return ""
	}
	return f.text
}

// cString is a string that is bound for a system call, where a NUL would end it.
func (f field) cString(maxBytes int) string {
	s := f.string()
	switch {
	case len(s) > maxBytes:
		f.fault("string_too_long", fmt.Sprintf("String should have at most %d bytes", maxBytes))
	case strings.ContainsRune(s, 0):
		f.fault("value_error", "String should not hold a NUL character")
	}
	return s
}

func (f field) path() string {
	if f.kind == kindString && f.text == "" {
		f.fault("string_too_short", "String should have at least 1 character")
	}
	return f.cString(api.MaxPathBytes)
}

func oneOf[T ~string](f field, choices ...T) T {
	if f.kind == kindAbsent || f.kind == kindString && slices.Contains(choices, T(f.text)) {
		return T(f.text)
	}
	quoted := make([]string, len(choices))
	for i, choice := range choices {
		quoted[i] = "'" + string(choice) + "'"
	}
	f.fault("literal_error", "Input should be "+strings.Join(quoted, " or "))
	return ""
}

func (v value) isTrue() bool {
	return slices.Contains([]string{"true", "t", "yes", "y", "on", "1", "1.0"}, strings.ToLower(v.text))
}

func (v value) isFalse() bool {
	return slices.Contains([]string{"false", "f", "no", "n", "off", "0", "0.0"}, strings.ToLower(v.text))
}

func (f field) boolean() bool {
	if f.kind != kindAbsent && !f.isTrue() && !f.isFalse() {
		f.fault("bool_parsing", "Input should be a valid boolean")
	}
	return f.isTrue()
}

// positive is a whole number, and a fault if it is below 1.
func (f field) positive() int {
	n, ok := f.whole()
	if ok && n < 1 {
		f.fault("greater_than_equal", "Input should be greater than or equal to 1")
	}
	return n
}

// aboveZero is a number that may have a fraction, and a fault unless it is above 0.
func (f field) aboveZero() float64 {
	n, ok := f.number("float_parsing", "Input should be a valid number")
	if ok && n <= 0 {
		f.fault("greater_than", "Input should be greater than 0")
	}
	return n
}

// wholeRaisedTo is a whole number, raised to floor. To the daemon, a 0 that
// was left as it came would mean the default.
func (f field) wholeRaisedTo(floor int) int {
	if n, ok := f.whole(); ok {
		return raised(f, n, floor)
	}
	return 0
}

// numberRaisedTo is wholeRaisedTo for a number that may have a fraction.
func (f field) numberRaisedTo(floor float64) float64 {
	if n, ok := f.number("float_parsing", "Input should be a valid number"); ok {
		return raised(f, n, floor)
	}
	return 0
}

func raised[N int | float64](f field, n, floor N) N {
	if n < floor {
		f.parent.call.warn("%s was raised to %v", f.name, floor)
	}
	return max(n, floor)
}

func (f field) whole() (int, bool) {
	n, ok := f.number("int_parsing", "Input should be a valid integer")
	if n != math.Trunc(n) {
		f.fault("int_from_float", "Input should be a valid integer, got a number with a fractional part")
		return 0, false
	}
	return int(n), ok
}

// number gives a value within ±maxNumber, or notes the given fault.
func (f field) number(kind, msg string) (float64, bool) {
	switch f.value {
	case value{}:
		return 0, false
	case value{kindScalar, "true"}:
		return 1, true
	case value{kindScalar, "false"}:
		return 0, true
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(f.text), 64)
	switch {
	case errors.Is(err, strconv.ErrRange): // finite as written, so it is clamped like any other
	case err != nil, strings.ContainsAny(f.text, "xX"): // Go alone reads hex
		f.fault(kind, msg)
		return 0, false
	case math.IsNaN(n), math.IsInf(n, 0):
		f.fault("finite_number", "Input should be a finite number")
		return 0, false
	}
	return max(-maxNumber, min(n, maxNumber)), true
}

func (f field) matching(valid func(string) bool, rule string) string {
	s := f.string()
	if f.kind == kindString && !valid(s) {
		f.fault("string_pattern_mismatch", rule)
	}
	return s
}

var (
	variableName = regexp.MustCompile(`^[^=\x00]+$`)
	labelName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,127}$`)
)

func (f field) environment() map[string]string {
	return f.stringMap(variableName, "no '=' or NUL", api.MaxEnvItems, api.MaxEnvBytes)
}

func (f field) labels() map[string]string {
	return f.stringMap(labelName, "1 to 128 letters, digits, '_', '.', '/' or '-', and begin with a letter or a digit", api.MaxLabels, api.MaxLabelBytes)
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

// user gives "" for the session's default user.
func (o object) user() string { return o.nullable("user").account() }

func (f field) account() string {
	return f.matching(func(name string) bool { return name == "" || api.ValidUser(name) }, "User should be the name of an account, or a uid")
}

// shell leaves out what is no string, such as Python's shell=True, which the first release ignored.
func (o object) shell() string {
	if o.values["shell"].kind == kindScalar || o.values["shell"].kind == kindNested {
		return ""
	}
	return o.nullable("shell").cString(api.MaxPathBytes)
}
