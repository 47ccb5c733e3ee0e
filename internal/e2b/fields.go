package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// decode reads a JSON object. It refuses a field that into lacks, since a newer SDK would count on its effect.
func decode(data []byte, into any) error {
	switch data = bytes.TrimSpace(data); {
	case len(data) == 0:
		return nil
	case !utf8.Valid(data): // encoding/json would replace such bytes in silence.
		return invalid("the body should be UTF-8")
	case ingress.TooManyValues(data):
		return invalid("the body should have at most %d fields and items", ingress.MaxValues)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%.100s has the wrong type: %.40s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	}
	switch {
	case err == nil && decoder.InputOffset() < int64(len(data)):
		return invalid("the body should be one JSON object")
	case err == nil:
		return nil
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return unsupported(fmt.Sprintf("the field %.100s", name))
	}
	return invalid("the body is not valid: %.200v", err)
}

// refusable is a field that we do not support. The SDKs also send it empty, which asks for nothing.
type refusable struct{ sent bool }

func (r *refusable) UnmarshalJSON(data []byte) error {
	text := strings.Join(strings.Fields(string(data[:min(len(data), 64)])), "")
	r.sent = text != "null" && text != "{}" && text != "[]"
	return nil
}

func (r refusable) refuse(name string) error {
	if r.sent {
		return unsupported(name)
	}
	return nil
}

// checkMemory refuses a field that asks to keep only a sandbox's files.
func checkMemory(keep *bool) error {
	if keep != nil && !*keep {
		return unsupported("keeping a sandbox's files without its memory")
	}
	return nil
}

func checkUser(name string) error {
	if !api.ValidUser(name) {
		return api.Errorf(api.CodeUnknownUser, "no account can have the name %.40q", name)
	}
	return nil
}

func checkText(field, text string, maxBytes int) error {
	if len(text) > maxBytes || strings.ContainsRune(text, 0) {
		return invalid("%s should have at most %d bytes, and no NUL", field, maxBytes)
	}
	return nil
}

func checkMap(field string, items map[string]string, maxItems, maxBytes int) error {
	size := 0
	for name, value := range items {
		if size += len(name) + len(value); name == "" || strings.ContainsRune(name+value, 0) {
			return invalid("%s should have no empty name, and no NUL", field)
		}
	}
	if len(items) > maxItems || size > maxBytes {
		return invalid("%s should have at most %d items, and %d bytes in all", field, maxItems, maxBytes)
	}
	return nil
}

func checkEnv(field string, env map[string]string) error {
	for name := range env {
		if strings.Contains(name, "=") {
			return invalid("a name in %s should have no '='", field)
		}
	}
	return checkMap(field, env, api.MaxEnvItems, api.MaxEnvBytes)
}

// fromHome gives a path as the daemon takes it. A relative one begins at the user's home.
func fromHome(field, name string) (string, error) {
	err := checkText(field, name, api.MaxPathBytes)
	if !path.IsAbs(name) && name != "~" && !strings.HasPrefix(name, "~/") {
		name = strings.TrimSuffix("~/"+name, "/")
	}
	return name, err
}
