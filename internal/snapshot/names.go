package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

// A name is a symbolic link, called OWNER.NAME, whose target is a snapshot's id. One rename
// moves it, and nothing records where it was. So it cannot fall back to an older snapshot.

// newLink is a link before its rename. It has no dot, so it is nobody's name.
const newLink = "new"

func (s *Store) namesDir() string { return filepath.Join(s.Settings().StateDir, "snapshot-names") }

func (s *Store) linkOf(owner, name string) string { return filepath.Join(s.namesDir(), owner+"."+name) }

// SetName gives a key's snapshot a valid name, and takes that from any other of the key's.
// After an error, moved says whether the name has moved, although that may not outlast a power cut.
func (s *Store) SetName(owner, name, id string) (moved bool, err error) {
	s.naming.Lock()
	defer s.naming.Unlock()
	dir := s.namesDir()
	link := filepath.Join(dir, newLink)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.RemoveAll(link), os.Symlink(id, link)); err != nil {
		return false, err
	}
	if err := os.Rename(link, s.linkOf(owner, name)); err != nil {
		return false, err
	}
	return true, errors.Join(fsync.Path(dir), fsync.Path(filepath.Dir(dir)))
}

// resolve gives the id that a key's name stands for, if any. That snapshot may be gone.
func (s *Store) resolve(owner, name string) (id string, err error) {
	id, err = os.Readlink(s.linkOf(owner, name))
	return id, ignoreMissing(err)
}

// names gives the name of each snapshot that has one, by its id.
func (s *Store) names() (map[string]string, error) {
	names := map[string]string{}
	links, err := os.ReadDir(s.namesDir())
	for _, link := range links {
		if owner, name, ok := strings.Cut(link.Name(), "."); ok {
			id, _ := s.resolve(owner, name) // One that cannot be read names nothing.
			names[id] = name
		}
	}
	return names, ignoreMissing(err)
}

// pruneNames removes the names whose snapshots are gone.
func (s *Store) pruneNames() error {
	s.naming.Lock()
	defer s.naming.Unlock()
	links, err := os.ReadDir(s.namesDir())
	err = ignoreMissing(err)
	for _, link := range links {
		path := filepath.Join(s.namesDir(), link.Name())
		if id, notLink := os.Readlink(path); notLink == nil && (link.Name() == newLink || !s.Runtime.HasCheckpoint(id)) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
