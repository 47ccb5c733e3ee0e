package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

func (s *Settings) keysMarker() string { return filepath.Join(s.StateDir, "keys-required") }

// ReadKeysFile fills in Keys. Like [Settings.ReadTokenFile], it takes root.
func (s *Settings) ReadKeysFile() (err error) {
	if s.Keys, err = tenant.Open(s.KeysFile, s.keysMarker()); err != nil {
		return fmt.Errorf("read the keys (%s): %w", keysFileSetting, err)
	}
	return nil
}

// CountKeys says how many keys a daemon would find, and whether it would refuse callers
// without credentials. Unlike [Settings.ReadKeysFile], it writes nothing.
func (s *Settings) CountKeys() (count int, required bool, err error) {
	if _, err := os.Lstat(s.KeysFile); !errors.Is(err, fs.ErrNotExist) {
		keys, err := tenant.ReadFile(s.KeysFile)
		return len(keys), true, err
	}
	if _, err = os.Lstat(s.keysMarker()); errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	return 0, true, err
}
