package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// CodingImage is the image of packaging/coding.Dockerfile. The run's containerds have it from the start.
const CodingImage = "llm-sandbox-coding:latest"

var codingArchive = sync.OnceValues(func() (string, error) { return fromCache("coding-image.sh") })

// imageStore gives the root folder of a containerd that has imported the default image and [CodingImage],
// and done nothing else. It lies in the build cache, since to unpack an image and remove it again takes
// longer than most tests. TestServeDev still imports the default image in every run.
func imageStore() (string, error) {
	coding, err := codingArchive()
	if err != nil {
		return "", err
	}
	key := sha256.New()
	for _, path := range []string{Bin("image.tar"), Bin("runtime/containerd"), coding} {
		info, err := os.Stat(path)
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
	return store, makeImageStore(store, coding)
}

// fromCache runs a script in e2e that prints a path in the build cache. The script has no network here,
// so make runs it first.
func fromCache(script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), importPatience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, filepath.Join(Checkout(), "e2e", script), args...)
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second // Its subshells hold the pipes open after a kill.
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: run make e2e, which fills the build cache first\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(path)), nil
}

// makeImageStore has a daemon import the images. The store appears by rename, so one that exists is complete.
func makeImageStore(store, coding string) error {
	partial := store + ".partial"
	c := &Containerd{dir: filepath.Join(root, "import")}
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o700), os.Mkdir(c.dir, 0o700), os.Symlink(partial, c.rootDir())); err != nil {
		return err
	}
	if err := c.start(); err != nil {
		return err
	}
	_, err := c.serveOnce(func(d *Daemon) error { return d.importImage(CodingImage, coding) })
	if err := errors.Join(err, c.end(syscall.SIGTERM)); err != nil {
		return err
	}
	unix.Sync()
	return os.Rename(partial, store)
}

func (d *Daemon) importImage(name, path string) error {
	archive, err := os.Open(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	ctx, cancel := context.WithTimeout(context.Background(), importPatience)
	defer cancel()
	_, err = client.NewAdmin(d.AdminSocket()).ImportImage(ctx, name, archive)
	return err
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
