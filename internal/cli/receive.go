package cli

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// maxEntries bounds an archive whose entries have no size.
const maxEntries = 200_000

// receiver writes what a sandbox has sent into one folder, and trusts none of it.
type receiver struct {
	root *os.Root
	// room is how many more bytes may be written.
	room int64
}

// within calls write with dir as the root.
func (r *receiver) within(dir string, write func() error) (err error) {
	if err = os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if r.root, err = os.OpenRoot(dir); err != nil {
		return err
	}
	return errors.Join(write(), r.root.Close())
}

func (r *receiver) unpack(archive io.Reader) error {
	entries := tar.NewReader(archive)
	for range maxEntries + 1 {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the session's archive: %w", err)
		}
		if err := r.entry(entry, entries); err != nil {
			return fmt.Errorf("unpack %.200q: %.400v", entry.Name, err) //nolint:errorlint // Its length is the sandbox's choice.
		}
	}
	return fmt.Errorf("the folder has over %d entries: copy it in parts", maxEntries)
}

func (r *receiver) entry(entry *tar.Header, content io.Reader) error {
	if !filepath.IsLocal(entry.Name) {
		return errors.New("the name leads out of the folder")
	}
	name := path.Clean(entry.Name)
	if err := r.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch {
	case entry.Typeflag == tar.TypeDir:
		return r.root.MkdirAll(name, fs.FileMode(entry.Mode)&0o755|0o700)
	case entry.Typeflag == tar.TypeReg:
		return r.file(name, fs.FileMode(entry.Mode)&0o755|0o600, content)
	case entry.Typeflag == tar.TypeSymlink && r.staysInside(name, path.Clean(entry.Linkname)):
		return r.replace(name, func(fresh string) error { return r.root.Symlink(path.Clean(entry.Linkname), fresh) })
	}
	fmt.Fprintf(os.Stderr, "llm-sandbox: skipped %.200q: not a file, a folder, or a link within the folder\n", name)
	return nil
}

// staysInside protects whoever follows a link later, without os.Root. A clean
// target climbs only at its start, so its text is true if the link lies in real folders.
func (r *receiver) staysInside(name, target string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := r.root.Lstat(dir); err != nil || !info.IsDir() {
			return false
		}
	}
	return !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target))
}

func (r *receiver) file(name string, mode fs.FileMode, content io.Reader) error {
	return r.replace(name, func(fresh string) error {
		file, err := r.root.OpenFile(fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
		if err != nil {
			return err
		}
		written, err := io.Copy(file, io.LimitReader(content, r.room+1))
		if r.room -= written; r.room < 0 {
			err = errors.New("the copy is too large: raise --max-size")
		}
		return errors.Join(err, file.Close())
	})
}

// replace has write work under another name, so that name never holds a part.
func (r *receiver) replace(name string, write func(fresh string) error) error {
	fresh := path.Join(path.Dir(name), ".llm-sandbox-"+rand.Text()[:10])
	err := write(fresh)
	if err == nil {
		err = r.root.Rename(fresh, name)
	}
	if err != nil {
		_ = r.root.Remove(fresh) // It may never have been made.
	}
	return err
}
