package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// imageStore gives the root folder of a containerd that has imported the default image and done
// nothing else. It lies beside the image in the build cache, since to unpack the image and remove
// it again takes longer than most tests. TestServeDev still imports it in every run.
func imageStore() (string, error) {
	key := sha256.New()
	for _, name := range []string{"image.tar", "runtime/containerd"} {
		info, err := os.Stat(Bin(name))
		if err != nil {
			return "", err
		}
		fmt.Fprintln(key, info.Size(), info.ModTime().UnixNano())
	}
	image, err := filepath.EvalSymlinks(Bin("image.tar"))
	if err != nil {
		return "", err
	}
	cache := filepath.Dir(image)
	store := filepath.Join(cache, fmt.Sprintf("image-store-%x", key.Sum(nil)[:8]))

	// Whoever holds the lock is bound by the patience of its own harness.
	lock, err := os.Create(filepath.Join(cache, ".image-store.lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(store); !errors.Is(err, fs.ErrNotExist) {
		return store, err
	}
	return store, makeImageStore(store)
}

// makeImageStore has a daemon import the image. The store appears by rename, so one that exists is complete.
func makeImageStore(store string) error {
	partial := store + ".partial"
	c := &Containerd{dir: filepath.Join(root, "import")}
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o700), os.Mkdir(c.dir, 0o700), os.Symlink(partial, c.rootDir())); err != nil {
		return err
	}
	if err := c.start(); err != nil {
		return err
	}
	_, err := c.serveOnce()
	if err := errors.Join(err, c.end(syscall.SIGTERM)); err != nil {
		return err
	}
	unix.Sync()
	return os.Rename(partial, store)
}

// copyImageStore copies containerd's databases, and links to the blobs and layers, which it never changes.
func copyImageStore(store, to string) error {
	return fs.WalkDir(os.DirFS(store), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		source, target := filepath.Join(store, name), filepath.Join(to, name)
		switch parent := filepath.Base(filepath.Dir(name)); {
		case parent == "sha256":
			return os.Symlink(source, target)
		case parent == "snapshots":
			if err := os.Symlink(source, target); err != nil {
				return err
			}
			return fs.SkipDir
		case entry.IsDir():
			return os.Mkdir(target, 0o700)
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		return os.WriteFile(target, content, 0o600)
	})
}
