package dataset

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
)

// Old counts versions that are still on the disk, though no new session gets them.
type Old struct {
	Versions  int   `json:"versions"`
	SizeBytes int64 `json:"size_bytes"`
}

// MeasureOld gives the versions that were replaced, by the name of their set, and those
// of all removed sets. After an error it still gives what it could read.
func (s *Store) MeasureOld(ctx context.Context) (replaced map[string]Old, removed Old, err error) {
	replaced = map[string]Old{}
	old, err := s.oldVersions()
	for _, at := range old {
		bytes, sizeErr := sizeOf(ctx, filepath.Join(s.Dir, at))
		if errors.Is(sizeErr, fs.ErrNotExist) { // A sweep has just taken it.
			continue
		} else if sizeErr != nil {
			return replaced, removed, errors.Join(err, sizeErr)
		}
		if name := path.Dir(at); strings.HasPrefix(name, removedPrefix) {
			removed = removed.with(bytes)
		} else {
			replaced[name] = replaced[name].with(bytes)
		}
	}
	return replaced, removed, err
}

func (o Old) with(bytes int64) Old { return Old{o.Versions + 1, o.SizeBytes + bytes} }

// sizeOf adds up the regular files in a folder, as a copy does.
func sizeOf(ctx context.Context, dir string) (bytes int64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return ctx.Err()
	})
	return bytes, err
}
