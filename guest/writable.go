package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A folder is copied only if that takes little of the boot's time.
const (
	maxCopiedBytes   = 16 << 20
	maxCopiedEntries = 1000
)

// makeWritable is for the default profile, whose root has no capability to override a folder's mode or owner. Red Hat's
// images have /root at 0550, and many give the workspace to their USER. A folder that it cannot change stays as it is.
func makeWritable(dirs ...string) {
	for _, dir := range dirs {
		if dir = filepath.Clean(dir); !errors.Is(unix.Access(dir, unix.W_OK), unix.EACCES) {
			continue
		}
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() || os.Chmod(dir, info.Mode()|0o700) == nil {
			continue
		}
		if entries, err := listIfSmall(dir); err == nil {
			replaceWithCopy(dir, entries)
		}
	}
}

// listIfSmall gives all that is in dir, by path. gVisor copies a folder to the session's disk to rename it, so a copy takes its size twice.
func listIfSmall(dir string) (map[string]fs.FileInfo, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return nil, err
	}
	entries, room := map[string]fs.FileInfo{}, min(maxCopiedBytes, int64(disk.Bavail)*disk.Bsize/8)
	return entries, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			entries[path], err = entry.Info()
		}
		if err != nil {
			return err
		}
		if room -= max(entries[path].Size(), disk.Bsize); room < 0 || len(entries) > maxCopiedEntries {
			return errors.New("too large")
		}
		return nil
	})
}

// replaceWithCopy makes root the owner without chown. Root cannot empty the original, which keeps a hidden name beside it.
func replaceWithCopy(dir string, entries map[string]fs.FileInfo) {
	original := filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir)+".image")
	if os.Rename(dir, original) != nil {
		return
	}
	if os.CopyFS(dir, os.DirFS(original)) != nil {
		_ = errors.Join(os.RemoveAll(dir), os.Rename(original, dir)) // Nothing more can be done.
		return
	}
	_ = os.Remove(original) // This works if it is empty.
	for path, info := range entries {
		if info.Mode()&fs.ModeSymlink == 0 { // make and Python's bytecode go by the times.
			_ = errors.Join(os.Chmod(path, info.Mode().Perm()), os.Chtimes(path, time.Time{}, info.ModTime())) // Root owns it now.
		}
	}
}
