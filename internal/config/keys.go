package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// CountKeys says how many keys a daemon would find, and whether it would refuse callers
// without credentials. Unlike [Settings.ReadKeysFile], it writes nothing.
func (s *Settings) CountKeys() (count int, required bool, err error) {
	if _, err := os.Lstat(s.KeysFile); !errors.Is(err, fs.ErrNotExist) {
		keys, err := tenant.ReadFile(s.KeysFile)
		return len(keys), true, err
	}
	if _, err = os.Lstat(filepath.Join(s.StateDir, "keys-required")); errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	return 0, true, err
}
