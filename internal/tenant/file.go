package tenant

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
)

const (
	// fileVersion is the format of the keys file. Later releases read every earlier one.
	fileVersion  = 1
	maxFileBytes = 8 << 20
	// MaxKeys bounds the keys of a file, and so the series of a metric.
	MaxKeys = 10_000
)

// keysFile is written with each K a Key. It is read with each still JSON, so that an error can name its key.
type keysFile[K any] struct {
	Version int `json:"version"`
	Keys    []K `json:"keys"`
}

// ReadFile gives the keys of a file. A file with nothing in it has none.
func ReadFile(path string) ([]Key, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // The operator names it.
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the keys file %s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	keys, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("the keys file %s is damaged: %w", path, err)
	}
	return keys, nil
}

// Format gives the content of a file that holds those keys, unless it could not be read back.
func Format(keys []Key) ([]byte, error) {
	data, _ := json.MarshalIndent(keysFile[Key]{fileVersion, append([]Key{}, keys...)}, "", "  ") // It holds only plain values.
	_, err := parse(data)
	return append(data, '\n'), err
}

// parse refuses a field that it does not know, which may be a misspelt quota.
func parse(data []byte) ([]Key, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MB", maxFileBytes>>20)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	}
	var file keysFile[json.RawMessage]
	err := json.Unmarshal(data, &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", lineAt(data, syntax.Offset), err)
	}
	if err == nil && file.Version != fileVersion {
		return nil, fmt.Errorf("it has version %d, and this release reads %d", file.Version, fileVersion)
	}
	if err := checkMembers(json.NewDecoder(bytes.NewReader(data)), data); err != nil {
		return nil, err
	}
	if err := decode(data, &file); err != nil {
		return nil, err
	}
	return parseKeys(file.Keys)
}

func parseKeys(entries []json.RawMessage) ([]Key, error) {
	if len(entries) > MaxKeys {
		return nil, fmt.Errorf("there are more than %d keys", MaxKeys)
	}
	keys := make([]Key, len(entries))
	for i, entry := range entries {
		if err := decode(entry, &keys[i]); err != nil && validKeyName(keys[i].Name) {
			return nil, fmt.Errorf("key %d (%s): %w", i+1, keys[i].Name, err)
		} else if err != nil {
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		}
	}
	return keys, checkKeys(keys)
}

// checkMembers reads one value of valid JSON, and refuses what encoding/json would take in silence:
// a member that comes twice, and a null. Either could lift a quota.
func checkMembers(in *json.Decoder, data []byte) error {
	refuse := func(what string) error { return fmt.Errorf("line %d has %s", lineAt(data, in.InputOffset()), what) }
	first, err := in.Token()
	if first == nil && err == nil {
		return refuse("a null: leave the member out, or give it a value")
	}
	if _, nested := first.(json.Delim); !nested {
		return err
	}
	for seen := map[string]bool{}; in.More(); {
		if first == json.Delim('{') {
			token, _ := in.Token()                                      // The value's has the same error.
			name := strings.ToUpper(strings.ToLower(fmt.Sprint(token))) // Names match in any case.
			if seen[name] {
				return refuse(fmt.Sprintf("%.40q a second time", token))
			}
			seen[name] = true
		}
		if err := checkMembers(in, data); err != nil {
			return err
		}
	}
	_, err = in.Token()
	return err
}

func lineAt(data []byte, offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

func checkKeys(keys []Key) error {
	type part struct{ kind, value string }
	seen := map[part]bool{}
	for i, key := range keys {
		if err := key.Check(); err != nil {
			return fmt.Errorf("key %d: %w", i+1, err)
		}
		parts := []part{{"id", key.ID}, {"name", key.Name}, {"secret", key.SHA256}}
		if key.Previous != nil {
			parts = append(parts, part{"secret", key.Previous.SHA256})
		}
		for _, p := range parts {
			if seen[p] {
				return fmt.Errorf("key %d (%s): its %s is taken", i+1, key.Name, p.kind)
			}
			seen[p] = true
		}
	}
	return nil
}
