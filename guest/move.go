package guest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

func moveFile(file link.File, s *link.Stream) error {
	source, destination := withoutSlash(resolve(file.Path)), withoutSlash(resolve(file.Destination))
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	parent, _ := path.Split(destination)
	switch {
	case !info.IsDir() && strings.HasSuffix(string(file.Destination), "/"):
		err = syscall.EISDIR
	case slices.Contains([]string{"/", ".", ".."}, path.Base(source)), strings.HasPrefix(path.Clean(destination), path.Clean(source)+"/"):
		err = syscall.EINVAL // Before any parent is made.
	default:
		err = makeParents(parent)
	}
	if err == nil {
		if err = syscall.Rename(source, destination); errors.Is(err, syscall.EXDEV) {
			err = moveByCopy(source, destination, s)
		}
	}
	if err != nil {
		return fileError(file.Path+" to "+file.Destination, err)
	}
	return sendEntry(destination, s)
}

// moveByCopy is for two file systems. The source goes only when all of it has arrived.
func moveByCopy(source, destination string, s *link.Stream) error {
	// The walk cleans its paths, which is wrong for a ".." after a link.
	parent, base := path.Split(source)
	parent, err := filepath.EvalSymlinks(parent)
	if err = cmp.Or(err, checkAccess(parent, unix.W_OK)); err != nil {
		return err
	}
	source = path.Join(parent, base)
	parent, _ = path.Split(destination)
	fresh := parent + newFilePrefix + rand.Text()[:10]
	defer removeTree(fresh) //nolint:errcheck // Mostly it has its name by then.
	copied := map[string]fs.FileInfo{}
	err = filepath.Walk(source, func(name string, info fs.FileInfo, err error) error {
		if err = cmp.Or(err, s.Progress()); err != nil {
			return err
		}
		relative, _ := filepath.Rel(source, name) // It lies below.
		copyName := strings.TrimSuffix(fresh+"/"+relative, "/.")
		copied[copyName] = info
		return copyEntry(name, copyName, info, s)
	})
	for name, info := range copied { // Last, since a folder's mode may forbid writing.
		owner := info.Sys().(*syscall.Stat_t)
		_ = os.Lchown(name, int(owner.Uid), int(owner.Gid)) // As with mv, only root can keep another's.
		if info.Mode()&fs.ModeSymlink == 0 {
			err = cmp.Or(err, os.Chtimes(name, time.Time{}, info.ModTime()), os.Chmod(name, info.Mode()))
		}
	}
	if err = cmp.Or(err, s.Progress()); err != nil {
		return err
	}
	if err := syscall.Rename(fresh, destination); err != nil {
		return err
	}
	return removeTree(source)
}

// removeTree removes read-only folders too, as a rename would have moved them.
func removeTree(root string) error {
	_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = syscall.Chmod(name, 0o700) // It may be another user's.
		}
		return nil
	})
	return os.RemoveAll(root)
}

func copyEntry(name, copyName string, info fs.FileInfo, s *link.Stream) error {
	switch {
	case info.IsDir():
		return os.Mkdir(copyName, 0o700)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(name)
		if err != nil {
			return err
		}
		return os.Symlink(target, copyName)
	}
	from, _, err := openRegular(name)
	if err != nil {
		return err
	}
	defer from.Close()
	return replaceFile(copyName, new(uint32(0o600)), progressReader{from, s})
}
