package tenant

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

// lockPatience bounds the wait for other edits, each of which takes milliseconds.
const lockPatience = 20 * time.Second

// Edit replaces the keys of a file, which need not exist, with what change makes of them. Edits
// take turns, and a reader finds the old file or the new one. An error means that nothing has changed.
func Edit(ctx context.Context, path string, change func([]Key) ([]Key, error)) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	held, err := lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer held.Close()
	keys, err := ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if keys, err = change(keys); err != nil {
		return err
	}
	data, err := Format(keys)
	if err == nil {
		err = replaceFile(path, data)
	}
	if err != nil {
		return fmt.Errorf("write the keys file %s: %w", path, err)
	}
	return nil
}

// resolve follows links. One that leads nowhere may lead to a volume that is not mounted, so nothing is made there.
func resolve(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, os.MkdirAll(filepath.Dir(path), 0o700)
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("find the keys file %s: %w", path, err)
	}
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("the keys file %s is not a regular file", path)
	}
	return target, nil
}

// lock takes a file of its own, since the keys file is another one after each edit.
func lock(ctx context.Context, path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600) //nolint:gosec // The operator names it.
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errors.New("another command is still editing the keys"))
	defer cancel()
	for {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(5 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), f.Close())
	}
}

// replaceFile needs the lock, which makes one name enough for the new file.
func replaceFile(path string, data []byte) error {
	next := path + ".new"
	_ = os.Remove(next) // A crash may have left it. If it stays, the next line says so.

	f, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The operator names it.
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, copyAccess(f, path), f.Sync(), f.Close()); err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next))
	}
	// The edit is in force by now, so a folder that cannot be synced does not fail it.
	_ = fsync.Path(filepath.Dir(path))
	return nil
}

// copyAccess gives f the owner and mode of the file at path, if there is one.
func copyAccess(f *os.File, path string) error {
	var old syscall.Stat_t
	if err := syscall.Stat(path, &old); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(f.Chown(int(old.Uid), int(old.Gid)), f.Chmod(fs.FileMode(old.Mode).Perm()))
}
