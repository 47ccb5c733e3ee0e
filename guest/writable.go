package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A folder is copied only if that takes little of the boot's time and of the session's disk.
const (
	maxCopiedBytes   = 16 << 20
	maxCopiedEntries = 1000
)

// makeWritable is for the default profile, whose root has no capability to override a folder's mode or owner. Red Hat's
// images have /root at 0550, and many give the workspace to their USER. A folder that it cannot change stays as it is.
func makeWritable(dirs ...string) {
	for _, dir := range dirs {
		if !errors.Is(unix.Access(dir, unix.W_OK), unix.EACCES) {
			continue
		}
		if info, err := os.Lstat(dir); err == nil && info.IsDir() && os.Chmod(dir, info.Mode()|0o700) != nil && isSmall(dir) {
			replaceWithCopy(dir)
		}
	}
}

func isSmall(dir string) bool {
	var bytes, entries int64
	return filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if bytes, entries = bytes+info.Size(), entries+1; bytes > maxCopiedBytes || entries > maxCopiedEntries {
			return errors.New("too large")
		}
		return nil
	}) == nil
}

// replaceWithCopy makes root the owner without chown. Root cannot empty the original, which keeps a hidden name beside it.
func replaceWithCopy(dir string) {
	original := filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir)+".image")
	if os.Rename(dir, original) != nil {
		return
	}
	if os.CopyFS(dir, os.DirFS(original)) != nil && os.RemoveAll(dir) == nil {
		_ = os.Rename(original, dir) // It has just worked the other way.
	}
	_ = os.Remove(original) // This works if it is empty.
}
