package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	mb = 1 << 20
	// entryBytes is about what a file or a folder takes beside its content.
	entryBytes = 4096
	// chunkBytes is copied between two looks at the context and the disk.
	chunkBytes = 64 * mb
	maxNotices = 10
)

// reserveBytes is the room that a copy leaves on the disk, for sessions.
var reserveBytes int64 = 512 * mb

// copier makes one copy. That holds only folders, regular files and symbolic links, because gVisor
// lets a sandbox connect to any socket in a mount. Of a mode it keeps only whether a file is a program.
type copier struct {
	Source
	to string

	// What the source has in all, and what has been copied.
	totalBytes, totalEntries int64
	bytes, entries, files    int64
	notices                  int
}

func (c *copier) copy(ctx context.Context, from *tree) error {
	err := from.walk(ctx, func(e entry) error {
		if c.totalEntries++; e.Mode().IsRegular() {
			c.totalBytes += e.Size()
		}
		return nil
	})
	if err == nil {
		err = from.walk(ctx, func(e entry) error { return c.copyEntry(ctx, e) })
	}
	if c.notices > maxNotices && c.Notice != nil {
		c.Notice(fmt.Sprintf("and %d more like these", c.notices-maxNotices))
	}
	if err == nil && c.entries == 0 {
		return fmt.Errorf("%s is empty: is its disk mounted?", from.path)
	}
	return err
}

func (c *copier) copyEntry(ctx context.Context, e entry) error {
	if err := c.checkRoom(0); err != nil {
		return err
	}
	c.entries++
	to := filepath.Join(c.to, e.path)
	switch e.Mode().Type() {
	case 0:
		c.files++
		return c.copyFile(ctx, e, to)
	case fs.ModeDir:
		return makeFolder(to)
	case fs.ModeSymlink:
		target, err := e.dir.Readlink(e.Name())
		if err != nil {
			return err
		}
		if filepath.IsAbs(target) || !filepath.IsLocal(filepath.Join(filepath.Dir(e.path), target)) {
			c.notice("%s is a link out of the set, to %s: a session looks for that among its own files", e.path, target)
		}
		return os.Symlink(target, to)
	}
	c.notice("%s is left out: it is a socket, a FIFO or a device", e.path)
	return nil
}

func (c *copier) notice(format string, args ...any) {
	if c.notices++; c.notices <= maxNotices && c.Notice != nil {
		c.Notice(fmt.Sprintf(format, args...))
	}
}

// makeFolder makes one that every user of a sandbox can read, whatever the umask.
func makeFolder(path string) error {
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

func (c *copier) copyFile(ctx context.Context, e entry, path string) (err error) {
	// By now the name may be that of a FIFO or a link.
	from, err := e.dir.OpenFile(e.Name(), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := checkUnchanged(from, e); err != nil {
		return err
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil { // A reflink takes neither time nor room.
		c.advance(e.Size())
	} else if err := c.copyContent(ctx, to, from, e); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if e.Mode()&0o111 != 0 {
		mode = 0o755
	}
	return errors.Join(checkUnchanged(from, e), to.Chmod(mode), os.Chtimes(path, e.ModTime(), e.ModTime()))
}

func (c *copier) copyContent(ctx context.Context, to, from *os.File, e entry) error {
	for left := e.Size(); left > 0; {
		if err := errors.Join(ctx.Err(), c.checkRoom(max(c.totalBytes-c.bytes, left))); err != nil {
			return err
		}
		n, err := io.CopyN(to, from, min(left, chunkBytes)) // It uses copy_file_range.
		if errors.Is(err, io.EOF) {
			return errChanged(e.path)
		} else if err != nil {
			return err
		}
		left -= n
		c.advance(n)
	}
	return nil
}

func (c *copier) advance(bytes int64) {
	if c.bytes += bytes; c.Progress != nil {
		c.Progress(c.bytes, c.totalBytes)
	}
}

func checkUnchanged(f *os.File, e entry) error {
	now, err := f.Stat()
	if err == nil && (!os.SameFile(now, e.FileInfo) || now.Mode() != e.Mode() || now.Size() != e.Size() || !now.ModTime().Equal(e.ModTime())) {
		return errChanged(e.path)
	}
	return err
}

// checkRoom refuses to go on unless the remaining entries fit, with that much content.
func (c *copier) checkRoom(content int64) error {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(c.to, &stat); err != nil {
		return err
	}
	need, free := content+max(c.totalEntries-c.entries, 0)*entryBytes, int64(stat.Bavail)*stat.Bsize
	if need > free-reserveBytes {
		return fmt.Errorf("the disk of %s has %d MB free, but the copy needs %d MB, and %d MB must stay free for sessions: free some room",
			filepath.Dir(c.to), free/mb, (need+mb-1)/mb, reserveBytes/mb)
	}
	return nil
}
