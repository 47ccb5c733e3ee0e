package dataset

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Uses has the refs of the versions that are needed.
type Uses struct {
	// Mounted are those of sandboxes. They stay even if their set is removed.
	Mounted []string
	// Stored are those of checkpoints. They stay if they are replaced, and go with their set.
	Stored []string
}

// Sweep deletes the versions that are neither current, held nor in use, and what a crash has left of
// a copy. It calls uses only if there is a version to judge, and no Hold begins or ends meanwhile.
func (s *Store) Sweep(ctx context.Context, uses func() (Uses, error)) error {
	if names, err := folders(s.Dir); len(names) == 0 {
		return err
	}
	return errors.Join(s.locked(ctx, func() error { return s.discardUnused(uses) }), s.deletePartials(ctx))
}

func (s *Store) discardUnused(uses func() (Uses, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, err := s.oldVersions()
	if len(old) == 0 {
		return err
	}
	used, usesErr := uses()
	if usesErr != nil {
		return errors.Join(err, usesErr)
	}
	for ref := range s.held {
		used.Mounted = append(used.Mounted, ref)
	}
	for _, at := range old {
		sameVersion := func(ref string) bool { return path.Base(ref) == path.Base(at) } // The folder of a removed set has lost its name.
		if !slices.Contains(used.Stored, at) && !slices.ContainsFunc(used.Mounted, sameVersion) {
			err = errors.Join(err, os.Rename(filepath.Join(s.Dir, at), filepath.Join(s.Dir, partialPrefix+newID())))
			err = errors.Join(err, s.removeIfBare(path.Dir(at)))
		}
	}
	return err
}

// oldVersions gives the paths in the store of the versions that are not current.
func (s *Store) oldVersions() (old []string, err error) {
	names, err := folders(s.Dir)
	for _, name := range names {
		if !api.ValidName(name) && !strings.HasPrefix(name, removedPrefix) {
			continue
		}
		current, readErr := s.Current(name)
		if readErr != nil && api.CodeOf(readErr) != api.CodeDatasetNotFound {
			err = errors.Join(err, readErr) // Any of its versions may be the current one.
			continue
		}
		versions, readErr := folders(filepath.Join(s.Dir, name))
		err = errors.Join(err, readErr, s.removeIfBare(name))
		for _, version := range versions {
			if version != current.Version {
				old = append(old, name+"/"+version)
			}
		}
	}
	return old, err
}

// removeIfBare removes the folder of a set that has no version left.
func (s *Store) removeIfBare(name string) error {
	dir := filepath.Join(s.Dir, name)
	if versions, err := folders(dir); err != nil || len(versions) > 0 {
		return err
	}
	return os.RemoveAll(dir)
}

// deletePartials leaves the copies that are still being made, or that another process is deleting.
func (s *Store) deletePartials(ctx context.Context) error {
	var abandoned []*os.File
	err := s.locked(ctx, func() error {
		names, err := folders(s.Dir)
		for _, name := range names {
			if !strings.HasPrefix(name, partialPrefix) {
				continue
			}
			if lock, lockErr := tryLock(filepath.Join(s.Dir, name)); lockErr == nil {
				abandoned = append(abandoned, lock)
			} else if !errors.Is(lockErr, errLocked) && !errors.Is(lockErr, fs.ErrNotExist) {
				err = errors.Join(err, lockErr)
			}
		}
		return err
	})
	for _, lock := range abandoned {
		err = errors.Join(err, removeAll(ctx, lock.Name()), lock.Close())
	}
	return err
}

// removeAll is os.RemoveAll that ends with ctx, since millions of files take minutes.
func removeAll(ctx context.Context, dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_ = os.Remove(path) // RemoveAll reports what is left.
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
