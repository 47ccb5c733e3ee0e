package tenant

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func appendKey(ctx context.Context, path, name string) error {
	key, _ := NewKey(name)
	return Edit(ctx, path, func(keys []Key) ([]Key, error) { return append(keys, key), nil })
}

func expectStored(t *testing.T, path string, count int, mode fs.FileMode) {
	t.Helper()
	keys, err := ReadFile(path)
	info, statErr := os.Lstat(path)
	if err = errors.Join(err, statErr); err != nil {
		t.Fatal(err)
	}
	if len(keys) != count || info.Mode() != mode {
		t.Errorf("%d keys with mode %v, want %d with %v", len(keys), info.Mode(), count, mode)
	}
}

func TestEditsAtOnceLoseNothingAndReadersSeeWholeFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "keys.json")
	var edits sync.WaitGroup
	for i := range 20 {
		edits.Go(func() {
			if err := appendKey(t.Context(), path, fmt.Sprint("team", i)); err != nil {
				t.Error(err)
			}
			if keys, err := ReadFile(path); err != nil || len(keys) == 0 {
				t.Errorf("a reader got %d keys: %v", len(keys), err)
			}
		})
	}
	edits.Wait()
	expectStored(t, path, 20, 0o600)
}

func TestEditFollowsALinkAndKeepsModeAndOwner(t *testing.T) {
	link, target, owner := filepath.Join(t.TempDir(), "keys.json"), filepath.Join(t.TempDir(), "shared.json"), os.Geteuid()
	if owner == 0 {
		owner = 65534
	}
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	if err := appendKey(t.Context(), link, "a"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a link that leads nowhere gave %v", err)
	}
	leftByACrash := os.WriteFile(target+".new", []byte("{"), 0o600)
	if err := errors.Join(leftByACrash, os.WriteFile(target, nil, 0o600), os.Chmod(target, 0o640), os.Chown(target, owner, -1), appendKey(t.Context(), link, "a")); err != nil {
		t.Fatal(err)
	}
	expectStored(t, target, 1, 0o640)
	var info syscall.Stat_t
	if err := syscall.Stat(target, &info); err != nil || int(info.Uid) != owner {
		t.Errorf("the owner is %d, want %d: %v", info.Uid, owner, err)
	}
	if to, err := os.Readlink(link); to != target {
		t.Errorf("the link leads to %q: %v", to, err)
	}
}

func TestEditThatFailsChangesNothing(t *testing.T) {
	taken, _ := NewKey("a")
	sound, err := Format([]Key{taken})
	if err != nil {
		t.Fatal(err)
	}
	for content, want := range map[string]string{
		string(sound):                "its name is taken",
		string(sound[:len(sound)/2]): "damaged",
		`{"version": 2, "keys": []}`: "version 2",
	} {
		path := filepath.Join(t.TempDir(), "keys.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := appendKey(t.Context(), path, "a"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, err := os.ReadFile(path); string(after) != content {
			t.Errorf("%q became %q: %v", content, after, err)
		}
	}
}

func TestEditGivesUpOnALockThatIsHeld(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	err := Edit(t.Context(), path, func(keys []Key) ([]Key, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if err := appendKey(ctx, path, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an edit during another gave %v", err)
		}
		return keys, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	expectStored(t, path, 0, 0o600)
}
