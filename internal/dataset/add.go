package dataset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

// Source is what a set is copied from.
type Source struct {
	// Path is a folder, or a file that becomes the set's only one.
	Path string
	// Private is what the set must neither hold nor lie in. The store itself always is.
	Private []Private
	// Notice hears of what is left out, or will not work in a sandbox.
	Notice func(text string)
	// Progress hears how many bytes are copied, of how many.
	Progress func(done, total int64)
}

// Add copies a source, and makes that the current version of a set. The version appears whole, or not at all.
func (s *Store) Add(ctx context.Context, name string, from Source) (api.Dataset, error) {
	if !api.ValidName(name) {
		return api.Dataset{}, fmt.Errorf("%.70q cannot name a data set: %s", name, api.NameRule)
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return api.Dataset{}, err
	}
	source, err := openTree(from.Path, append(slices.Clip(from.Private), Private{"the folder of the data sets", s.Dir}))
	if err != nil {
		return api.Dataset{}, err
	}
	defer source.Close()
	if err := s.deletePartials(ctx); err != nil { // The room may be needed, and there may be no daemon.
		return api.Dataset{}, err
	}
	partial, err := s.newPartial(ctx)
	if err != nil {
		return api.Dataset{}, err
	}
	defer partial.Close()

	c := copier{Source: from, to: partial.Name()}
	if err = c.copy(ctx, source); err == nil {
		err = unix.Syncfs(int(partial.Fd())) // One call, where a sync of each file would take hours.
	}
	set := api.Dataset{Name: name, Version: newID(), Source: source.path, SizeBytes: c.bytes, Files: c.files, AddedAt: time.Now().UTC()}
	if err == nil { // A copy that has taken hours is worth any wait.
		err = s.whenLocked(ctx, func() error { return s.publish(partial.Name(), set) })
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("the disk of %s has filled up: free some room, and try again", s.Dir)
	}
	if err != nil {
		return api.Dataset{}, errors.Join(err, os.RemoveAll(partial.Name()))
	}
	return set, nil
}

// newPartial makes a folder that no sweep deletes while it is open.
func (s *Store) newPartial(ctx context.Context) (partial *os.File, err error) {
	err = s.locked(ctx, func() error {
		dir := filepath.Join(s.Dir, partialPrefix+newID())
		if err := makeFolder(dir); err != nil {
			return err
		}
		partial, err = tryLock(dir)
		return err
	})
	return partial, err
}

// publish takes effect with its last rename. A crash before that leaves a version that is not current, for a sweep.
func (s *Store) publish(partial string, set api.Dataset) error {
	dir := filepath.Join(s.Dir, set.Name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	text, _ := json.Marshal(set) // It holds only plain values.
	next := filepath.Join(dir, currentFile+".new")
	if err := os.WriteFile(next, text, 0o600); err != nil {
		return err
	}
	if err := errors.Join(fsync.Path(next), os.Rename(partial, filepath.Join(dir, set.Version)), fsync.Path(dir), fsync.Path(s.Dir)); err != nil {
		return err
	}
	return errors.Join(os.Rename(next, filepath.Join(dir, currentFile)), fsync.Path(dir))
}
