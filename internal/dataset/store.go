// Package dataset keeps the host's data sets: copies of the operator's folders,
// which never change once they are whole. The command line adds and removes
// them. The daemon only reads them, and sweeps away what nothing needs.
//
//	NAME/current.json  the version that a new session gets
//	NAME/VERSION/      the files of that version, or of an earlier one
//	.removed-ID/       a NAME that was removed, while sessions still run with it
//	.partial-ID/       a copy that is being made, and locked, or else one to delete
package dataset

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

const (
	currentFile   = "current.json"
	removedPrefix = ".removed-"
	partialPrefix = ".partial-"
)

// Store is the data sets in one folder, which need not exist. It gives each
// version a ref, NAME/VERSION, which is also its path in that folder.
type Store struct {
	Dir string

	// mu keeps Hold apart from a sweep's choice of what to delete.
	mu sync.Mutex
	// held counts the holds by ref. One that falls to 0 stays until no sweep is judging.
	held    map[string]int
	judging int
}

func notFound(name string) error {
	return api.Errorf(api.CodeDatasetNotFound, "no such data set: %.64s: `llm-sandbox dataset ls` on the host lists them", name)
}

// Current describes the version of a set that a new session gets.
func (s *Store) Current(name string) (set api.Dataset, err error) {
	if !api.ValidName(name) {
		return set, notFound(name)
	}
	text, err := os.ReadFile(filepath.Join(s.Dir, name, currentFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return set, notFound(name)
	case err != nil:
		return set, fmt.Errorf("read data set %s: %w", name, err)
	case json.Unmarshal(text, &set) != nil || set.Name != name || !api.ValidName(set.Version):
		return api.Dataset{}, fmt.Errorf("the %s of data set %s is damaged: add the set again", currentFile, name)
	}
	return set, nil
}

// List describes the sets, in the order of their names. After an error it still gives those that it could read.
func (s *Store) List() ([]api.Dataset, error) {
	names, err := folders(s.Dir)
	sets := []api.Dataset{}
	for _, name := range names {
		if set, readErr := s.Current(name); readErr == nil {
			sets = append(sets, set)
		} else if api.CodeOf(readErr) != api.CodeDatasetNotFound {
			err = errors.Join(err, readErr)
		}
	}
	return sets, err
}

// AreCurrent reports whether new sessions get all of those versions.
func (s *Store) AreCurrent(refs []string) bool {
	for _, ref := range refs {
		name, version, _ := strings.Cut(ref, "/")
		if set, err := s.Current(name); err != nil || set.Version != version {
			return false
		}
	}
	return true
}

// Check refuses a version whose set has been removed, also if there is a new set of that name.
func (s *Store) Check(refs []string) error {
	for _, ref := range refs {
		name, _, _ := strings.Cut(ref, "/")
		if _, err := os.Stat(filepath.Join(s.Dir, ref)); errors.Is(err, fs.ErrNotExist) {
			return api.Errorf(api.CodeDatasetNotFound,
				"the operator has removed data set %s, and a session that had it cannot be stored, woken or forked: create a new session", name)
		} else if err != nil {
			return fmt.Errorf("read data set %s: %w", name, err)
		}
	}
	return nil
}

// Hold keeps versions from a sweep until release, and gives their refs. Each of wanted is
// a ref, or a name that stands for its current version.
func (s *Store) Hold(wanted []string) (refs []string, release func(), err error) {
	if len(wanted) == 0 {
		return nil, func() {}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range wanted {
		if !strings.Contains(ref, "/") {
			set, err := s.Current(ref)
			if err != nil {
				return nil, nil, err
			}
			ref += "/" + set.Version
		}
		refs = append(refs, ref)
	}
	if err := s.Check(refs); err != nil {
		return nil, nil, err
	}
	if s.held == nil {
		s.held = map[string]int{}
	}
	for _, ref := range refs {
		s.held[ref]++
	}
	return refs, func() { s.release(refs) }, nil
}

func (s *Store) release(refs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range refs {
		s.held[ref]--
	}
	s.forgetReleased()
}

// prolongHolds keeps all holds in force until end, also those that begin meanwhile.
func (s *Store) prolongHolds() (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judging++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.judging--
		s.forgetReleased()
	}
}

// forgetReleased needs mu.
func (s *Store) forgetReleased() {
	if s.judging == 0 {
		maps.DeleteFunc(s.held, func(_ string, holds int) bool { return holds == 0 })
	}
}

// Remove withdraws every version of a set in one step. Their paths lead nowhere from
// then on, so no sandbox can start with one, while mounts of them go on working.
func (s *Store) Remove(ctx context.Context, name string) error {
	if !api.ValidName(name) {
		return notFound(name)
	}
	err := s.locked(ctx, func() error {
		if err := os.Rename(filepath.Join(s.Dir, name), filepath.Join(s.Dir, removedPrefix+newID())); err != nil {
			return err
		}
		return fsync.Path(s.Dir)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return notFound(name)
	}
	return err
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// folders names those in dir, in order. A dir that is missing has none.
func folders(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}
