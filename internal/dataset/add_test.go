package dataset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want an error with %q", what, err, text)
	}
}

func newStore(t *testing.T) *Store { return &Store{Dir: filepath.Join(t.TempDir(), "datasets")} }

// folderOf makes a folder of files, each of which holds its own path.
func folderOf(t *testing.T, paths ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, path := range paths {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(path), 0o600))
	}
	return dir
}

// add gives the ref of the new version.
func add(t *testing.T, s *Store, name string, from Source) string {
	t.Helper()
	set, err := s.Add(t.Context(), name, from)
	check(t, err)
	return name + "/" + set.Version
}

// expectTree compares a folder with lines of path, mode, and content or target.
func expectTree(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			text, _ := os.ReadFile(path)
			content = string(text)
		}
		name, err := filepath.Rel(dir, path)
		got = append(got, strings.TrimSpace(fmt.Sprint(name, " ", info.Mode(), " ", content)))
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func expectFolders(t *testing.T, s *Store, want ...string) {
	t.Helper()
	if got, err := folders(s.Dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("the store has %q (%v), want %q", got, err, want)
	}
}

func TestACopyHoldsOnlyFoldersFilesAndLinks(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	s, from, written := newStore(t), folderOf(t, "a/.hidden", "tool", "\xff"), time.Unix(1e9, 0)
	check(t, errors.Join(
		os.Chmod(from+"/tool", 0o700|fs.ModeSetuid|fs.ModeSetgid), os.Chmod(from+"/a", 0o777|fs.ModeSticky), os.Chtimes(from+"/tool", written, written),
		os.Symlink("../tool", from+"/a/near"), os.Symlink("../../out", from+"/a/far"), os.Symlink(folderOf(t, "secret"), from+"/abs"),
		syscall.Mkfifo(from+"/fifo", 0o666), syscall.Mknod(from+"/a/socket", syscall.S_IFSOCK|0o666, 0),
	))
	outside, err := os.Readlink(from + "/abs")
	check(t, err)
	var noticed []string
	ref := add(t, s, "set", Source{Path: from, Notice: func(text string) { noticed = append(noticed, strings.Fields(text)[0]) }})

	expectTree(t, filepath.Join(s.Dir, ref), ". drwxr-xr-x", "a drwxr-xr-x", "a/.hidden -rw-r--r-- a/.hidden", "a/far Lrwxrwxrwx ../../out",
		"a/near Lrwxrwxrwx ../tool", "abs Lrwxrwxrwx "+outside, "tool -rwxr-xr-x tool", "\xff -rw-r--r-- \xff")
	if slices.Sort(noticed); !slices.Equal(noticed, []string{"a/far", "a/socket", "abs", "fifo"}) {
		t.Errorf("the notices are of %q", noticed)
	}
	if info, err := os.Stat(filepath.Join(s.Dir, ref, "tool")); err != nil || !info.ModTime().Equal(written) {
		t.Errorf("a file has lost its time: %v (%v)", info, err)
	}
	if sets, err := s.List(); err != nil || len(sets) != 1 || sets[0].Files != 3 || sets[0].SizeBytes != 14 || sets[0].Source != from {
		t.Errorf("the list is %+v (%v)", sets, err)
	}
}

func TestASingleFileKeepsTheNameThatItWasGivenBy(t *testing.T) {
	s, from := newStore(t), folderOf(t, "blob", "other")
	check(t, os.Symlink("blob", from+"/sales.csv"))
	t.Chdir(from)
	ref := add(t, s, "set", Source{Path: "sales.csv"})
	check(t, os.WriteFile("blob", []byte("changed"), 0o600))
	expectTree(t, filepath.Join(s.Dir, ref), ". drwxr-xr-x", "sales.csv -rw-r--r-- blob")
}

func TestWhatIsPrivateIsRefused(t *testing.T) {
	s, host := newStore(t), folderOf(t, "var/state/snapshots/a", "etc/keys.json", "vault/token", "linked/x", "data/x")
	check(t, errors.Join(
		os.Symlink("var/state", host+"/to-state"), os.Symlink("vault/token", host+"/token"), os.Link(host+"/etc/keys.json", host+"/linked/copy"),
	))
	private := []Private{
		{"the state folder", host + "/var/state"}, {"the keys file", host + "/etc/keys.json"}, {"the token file", host + "/token"},
		{"what is missing", host + "/missing"}, {"what is not set", ""},
	}
	for path, want := range map[string]string{
		"/var": "state", "/var/state": "state", "/var/state/snapshots": "state", "/var/state/snapshots/a": "state", "/to-state/snapshots": "state",
		"/to-state/..": "state", "/etc": "keys", "/etc/keys.json": "keys", "/linked": "keys", "/vault": "token", "/token": "token",
	} {
		_, err := s.Add(t.Context(), "set", Source{Path: host + path, Private: private})
		refused(t, path, err, "overlaps the "+want)
	}
	_, err := s.Add(t.Context(), "set", Source{Path: filepath.Dir(s.Dir)})
	refused(t, "the store's own folder", err, "overlaps the folder of the data sets")
	expectFolders(t, s)

	t.Chdir(host + "/data")
	add(t, s, "set", Source{Path: ".", Private: private})
}

func TestBadSourcesAndNamesAreRefused(t *testing.T) {
	s, from := newStore(t), folderOf(t, "x", strings.Repeat("d/", maxDepth+1)+"x")
	check(t, syscall.Mkfifo(from+"/fifo", 0o600))
	for path, want := range map[string]string{
		"": "is empty", t.TempDir(): "is empty", from + "/missing": "no such file", from + "/fifo": "neither a folder nor", from: "deep",
	} {
		_, err := s.Add(t.Context(), "set", Source{Path: path})
		refused(t, path, err, want)
	}
	for _, name := range []string{"", "..", "../x", "a/b", "Sales", ".removed-x", "all"} {
		_, err := s.Add(t.Context(), name, Source{Path: from + "/x"})
		refused(t, name, err, "cannot name a data set")
		refused(t, name, s.Remove(t.Context(), name), "no such data set")
	}
	expectFolders(t, s)
}

func TestASourceThatChangesCannotLeadOutOfItself(t *testing.T) {
	outside := folderOf(t, "x")
	for what, swap := range map[string]func(path string) error{
		"a link to a folder": func(path string) error { return os.Symlink(outside, path) },
		"a link to a file":   func(path string) error { return os.Symlink(outside+"/x", path) },
		"a FIFO":             func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		for _, name := range []string{"folder", "file"} {
			from := folderOf(t, "folder/x", "file")
			source, err := openTree(from, nil)
			check(t, err)
			c := copier{to: t.TempDir()}
			err = source.walk(t.Context(), func(e entry) error {
				if e.path == name { // It has been looked at, and is about to be opened.
					check(t, os.RemoveAll(filepath.Join(from, name)))
					check(t, swap(filepath.Join(from, name)))
				}
				return c.copyEntry(t.Context(), e)
			})
			if _, statErr := os.Stat(filepath.Join(c.to, name, "x")); err == nil || statErr == nil {
				t.Errorf("%s in place of a %s was copied (%v)", what, name, err)
			}
			check(t, source.Close())
		}
	}
}

func TestACopyThatFailsLeavesTheEarlierVersion(t *testing.T) {
	s, from := newStore(t), folderOf(t, "x")
	ref := add(t, s, "set", Source{Path: from})

	_, err := s.Add(t.Context(), "set", Source{Path: from, Progress: func(int64, int64) { check(t, os.Truncate(from+"/x", 9)) }})
	refused(t, "a file that grows", err, "x changed while it was being copied")

	ctx, cancel := context.WithCancel(t.Context())
	_, err = s.Add(ctx, "set", Source{Path: folderOf(t, "a", "b"), Progress: func(int64, int64) { cancel() }})
	refused(t, "an interrupt", err, "canceled")

	ctx, cancel = context.WithCancel(t.Context())
	_, err = s.Add(ctx, "set", Source{Path: from + "/x", Progress: func(int64, int64) { cancel() }})
	refused(t, "an interrupt after the last byte", err, "canceled")

	defer func(usual int64) { reserveBytes = usual }(reserveBytes)
	reserveBytes = math.MaxInt64
	_, err = s.Add(t.Context(), "set", Source{Path: from})
	refused(t, "a full disk", err, "free some room")

	expectFolders(t, s, "set")
	if !s.AreCurrent([]string{ref}) {
		t.Error("the earlier version is no longer current")
	}
}

func TestAFinishedCopyOutwaitsTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		expectVersions(t, s, add(t, s, "set", Source{Path: folderOf(t, "x"), Progress: func(int64, int64) {
			lock, err := tryLock(s.Dir)
			check(t, err)
			time.AfterFunc(2*lockWait, func() { _ = lock.Close() })
		}}))
	})
}
