package tenant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Time is a time in the keys file.
type Time struct{ time.Time }

// UnmarshalJSON fails with the one kind of error to which encoding/json adds the field's name.
func (t *Time) UnmarshalJSON(data []byte) error {
	if t.Time.UnmarshalJSON(data) != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[Time]()}
	}
	return nil
}

// decode reads valid JSON that has only known fields. Its error is in the
// file's terms, not Go's, and quotes no value, which may be a secret.
func decode(data []byte, into any) error {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	err := strict.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s should %s", cmp.Or(wrong.Field, "it"), expectation(wrong.Type))
	} else if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// expectation words a type. That of a list's entry is reported under the list's name.
func expectation(t reflect.Type) string {
	switch {
	case t == reflect.TypeFor[Time]():
		return `be a date and time with its zone, such as "2026-01-31T09:00:00Z"`
	case t.Kind() == reflect.Int:
		return "be a whole number of at most 10 digits, with no quotes"
	case t.Kind() == reflect.String:
		return "hold text in double quotes"
	case t.Kind() == reflect.Slice:
		return "be a list in [ ]"
	}
	return "be an object in { }"
}
