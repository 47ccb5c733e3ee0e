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
// a copy. It calls uses only if there is a version to judge, and holds no lock meanwhile.
func (s *Store) Sweep(ctx context.Context, uses func() (Uses, error)) error {
	if names, err := folders(s.Dir); len(names) == 0 {
		return err
	}
	return errors.Join(s.discardUnused(ctx, uses), s.deletePartials(ctx))
}

// discardUnused can do with uses that are out of date. An old version never becomes current
// again, so it gains a user only from one that it has, or through a Hold.
func (s *Store) discardUnused(ctx context.Context, uses func() (Uses, error)) error {
	var old []string
	err := s.locked(ctx, func() (err error) {
		old, err = s.oldVersions()
		return errors.Join(err, s.removeBare())
	})
	if len(old) == 0 {
		return err
	}
	defer s.prolongHolds()()
	used, usesErr := uses()
	if usesErr != nil {
		return errors.Join(err, usesErr)
	}
	return errors.Join(err, s.locked(ctx, func() error { return errors.Join(s.discard(old, used), s.removeBare()) }))
}

// discard leaves a version that has moved since it was found to the next sweep.
func (s *Store) discard(old []string, used Uses) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref := range s.held {
		used.Mounted = append(used.Mounted, ref)
	}
	for _, at := range old {
		sameVersion := func(ref string) bool { return path.Base(ref) == path.Base(at) } // The folder of a removed set has lost its name.
		if slices.Contains(used.Stored, at) || slices.ContainsFunc(used.Mounted, sameVersion) {
			continue
		}
		if moveErr := os.Rename(filepath.Join(s.Dir, at), filepath.Join(s.Dir, partialPrefix+newID())); !errors.Is(moveErr, fs.ErrNotExist) {
			err = errors.Join(err, moveErr)
		}
	}
	return err
}

// setFolders names the folders of the sets, also of those that are removed.
func (s *Store) setFolders() ([]string, error) {
	names, err := folders(s.Dir)
	return slices.DeleteFunc(names, func(name string) bool { return !api.ValidName(name) && !strings.HasPrefix(name, removedPrefix) }), err
}

// oldVersions gives the paths in the store of the versions that are not current.
func (s *Store) oldVersions() (old []string, err error) {
	names, err := s.setFolders()
	for _, name := range names {
		current, readErr := s.Current(name)
		if readErr != nil && api.CodeOf(readErr) != api.CodeDatasetNotFound {
			err = errors.Join(err, readErr) // Any of its versions may be the current one.
			continue
		}
		versions, readErr := folders(filepath.Join(s.Dir, name))
		err = errors.Join(err, readErr)
		for _, version := range versions {
			if version != current.Version {
				old = append(old, name+"/"+version)
			}
		}
	}
	return old, err
}

// removeBare removes the folders of the sets that have no version left.
func (s *Store) removeBare() error {
	names, err := s.setFolders()
	for _, name := range names {
		dir := filepath.Join(s.Dir, name)
		if versions, readErr := folders(dir); readErr == nil && len(versions) == 0 {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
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
