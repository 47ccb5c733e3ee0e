// Package fsync makes what was written outlast a power cut.
package fsync

import (
	"errors"
	"os"
)

// Path puts a file's content, or a folder's entries, on the disk.
func Path(path string) error {
	f, err := os.Open(path) //nolint:gosec // The caller has just written it.
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
