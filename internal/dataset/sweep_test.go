package dataset

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

func sweep(t *testing.T, s *Store, uses Uses) {
	t.Helper()
	check(t, s.Sweep(t.Context(), func() (Uses, error) { return uses, nil }))
}

// expectVersions compares the versions on the disk with refs, wherever they lie.
func expectVersions(t *testing.T, s *Store, refs ...string) {
	t.Helper()
	files, err := filepath.Glob(s.Dir + "/*/*/x")
	check(t, err)
	var got, want []string
	for _, file := range files {
		got = append(got, filepath.Base(filepath.Dir(file)))
	}
	for _, ref := range refs {
		want = append(want, filepath.Base(ref))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the disk has the versions %q, want %q", got, want)
	}
}

func TestAVersionStaysForAsLongAsItIsNeeded(t *testing.T) {
	s, from := newStore(t), Source{Path: folderOf(t, "x")}
	sweep(t, s, Uses{})
	mounted, stored, held := add(t, s, "set", from), add(t, s, "set", from), add(t, s, "set", from)
	_, release, err := s.Hold([]string{"set"})
	check(t, err)
	unused, current := add(t, s, "set", from), add(t, s, "set", from)
	uses := Uses{Mounted: []string{mounted}, Stored: []string{stored}}

	refused(t, "a sweep that cannot tell", s.Sweep(t.Context(), func() (Uses, error) { return Uses{}, errors.New("unknown") }), "unknown")
	expectVersions(t, s, mounted, stored, held, unused, current)
	sweep(t, s, uses)
	expectVersions(t, s, mounted, stored, held, current)
	release()
	sweep(t, s, uses)
	expectVersions(t, s, mounted, stored, current)

	check(t, s.Remove(t.Context(), "set"))
	again := add(t, s, "set", from)
	_, _, err = s.Hold([]string{stored})
	refused(t, "a version from before the removal", err, "removed data set set")
	sweep(t, s, uses)
	expectVersions(t, s, mounted, again)
	sweep(t, s, Uses{})
	expectVersions(t, s, again)
	expectFolders(t, s, "set")
}

func TestASweepRemovesWhatACrashLeftAndSparesACopyInProgress(t *testing.T) {
	s, from := newStore(t), Source{Path: folderOf(t, "x")}
	for _, left := range []string{partialPrefix + "dead/a", "unpublished/version", "bare", removedPrefix + "bare", "Strangers"} {
		check(t, os.MkdirAll(filepath.Join(s.Dir, left), 0o700))
	}
	sweep(t, s, Uses{})
	expectFolders(t, s, "Strangers")

	from.Progress = func(int64, int64) { sweep(t, s, Uses{}) }
	expectVersions(t, s, add(t, s, "set", from))
}

func TestADamagedSetIsKeptAndCanBeAddedAgain(t *testing.T) {
	s, from := newStore(t), Source{Path: folderOf(t, "x")}
	whole, damaged := add(t, s, "whole", from), add(t, s, "set", from)
	check(t, os.WriteFile(filepath.Join(s.Dir, "set", currentFile), []byte(`{"name":"set","version":"../.."}`), 0o600))
	_, _, err := s.Hold([]string{"set"})
	refused(t, "a create", err, "add the set again")
	refused(t, "a sweep", s.Sweep(t.Context(), func() (Uses, error) { return Uses{}, nil }), "damaged")
	expectVersions(t, s, whole, damaged)
	if sets, err := s.List(); len(sets) != 1 || err == nil {
		t.Errorf("the list is %+v (%v)", sets, err)
	}
	fixed := add(t, s, "set", from)
	sweep(t, s, Uses{})
	expectVersions(t, s, whole, fixed)
}

func TestACreateAlwaysFindsASetThatIsBeingReplaced(t *testing.T) {
	daemon, from := newStore(t), Source{Path: folderOf(t, "x")}
	add(t, daemon, "set", from)
	var operators, others sync.WaitGroup
	for range 2 {
		operators.Go(func() {
			for range 4 {
				if _, err := (&Store{Dir: daemon.Dir}).Add(t.Context(), "set", from); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done := make(chan struct{})
	others.Go(func() { operators.Wait(); close(done) })
	defer others.Wait()
	for {
		refs, release, err := daemon.Hold([]string{"set"})
		check(t, err)
		sweep(t, daemon, Uses{})
		expectTree(t, filepath.Join(daemon.Dir, refs[0]), ". drwxr-xr-x", "x -rw-r--r-- x")
		release()
		select {
		case <-done:
			return
		case <-time.After(time.Millisecond): // The operators need a turn at the lock.
		}
	}
}

func TestWhatHappensWhileASweepReadsTheUsesLosesNoVersion(t *testing.T) {
	s, from := newStore(t), Source{Path: folderOf(t, "x")}
	forked, woken := add(t, s, "set", from), add(t, s, "other", from)
	add(t, s, "set", from) // Nothing needs this one.
	replaced, removed := add(t, s, "set", from), add(t, s, "other", from)
	var current string
	check(t, s.Sweep(t.Context(), func() (Uses, error) {
		_, release, err := s.Hold([]string{forked})
		check(t, err)
		release()
		current = add(t, s, "set", from)
		return Uses{Stored: []string{woken}}, s.Remove(t.Context(), "other")
	}))
	expectVersions(t, s, forked, woken, replaced, removed, current)
	sweep(t, s, Uses{})
	expectVersions(t, s, current)
}
