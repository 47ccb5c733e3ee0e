package guest

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// maxArchiveEntries bounds an archive whose entries take no disk.
const maxArchiveEntries = 200_000

// unpack merges a tar archive into a folder. os.Root keeps every name and every
// link from leading out of it.
func unpack(file link.File, s *link.Stream) error {
	dir := resolve(file.Path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	data := bufio.NewReaderSize(s.Data(), 64<<10)
	var plain io.Reader = data
	if magic, _ := data.Peek(2); string(magic) == "\x1f\x8b" {
		if plain, err = gzip.NewReader(data); err != nil {
			return badArchive("", err)
		}
	}
	if err := unpackEntries(root, tar.NewReader(plain), s); err != nil {
		return err
	}
	// This checks gzip's sum, and that the upload was whole.
	if _, err := io.Copy(io.Discard, io.LimitReader(plain, 1<<20)); err != nil {
		return badArchive("", err)
	}
	return s.Send(struct{}{})
}

// progressReader makes each read a step of the call: a few bytes of an archive may be minutes of work.
type progressReader struct {
	io.Reader
	call *link.Stream
}

func (r progressReader) Read(p []byte) (int, error) {
	if err := r.call.Progress(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func unpackEntries(root *os.Root, entries *tar.Reader, s *link.Stream) error {
	var folders []*tar.Header
	for count := 0; ; count++ {
		entry, err := entries.Next()
		switch err = cmp.Or(s.Progress(), err); {
		case errors.Is(err, io.EOF):
			// Last, and the deepest first, since a mode may forbid writing.
			for _, folder := range slices.Backward(folders) {
				_ = root.Chmod(folder.Name, fs.FileMode(folder.Mode).Perm()) // It may be another user's.
				if err := s.Progress(); err != nil {
					return err
				}
			}
			return nil
		case err != nil:
			return badArchive("", err)
		case count == maxArchiveEntries:
			return badArchive("", fmt.Errorf("it has more than %d entries", maxArchiveEntries))
		case !filepath.IsLocal(entry.Name):
			return badArchive(entry.Name, errors.New("its name leads out of the folder"))
		}
		entry.Name = path.Clean(entry.Name)
		if err := unpackEntry(root, entry, progressReader{entries, s}); err != nil {
			if _, fromKernel := errors.AsType[syscall.Errno](err); fromKernel {
				return fileError(link.Path(fmt.Sprintf("%.1000s", entry.Name)), err)
			}
			return badArchive(entry.Name, err)
		}
		if entry.Typeflag == tar.TypeDir {
			folders = append(folders, entry)
		}
	}
}

func badArchive(entry string, cause error) error {
	if entry != "" {
		return api.Errorf(api.CodeInvalidArchive, "entry %.200q of the archive: %.300v; earlier entries were written", entry, cause)
	}
	return api.Errorf(api.CodeInvalidArchive, "the body is not a whole tar or tar.gz archive: %v", cause)
}

func unpackEntry(root *os.Root, entry *tar.Header, content io.Reader) error {
	switch entry.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(entry.Name, 0o755)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeSymlink, tar.TypeLink:
	default:
		return nil // Devices, FIFOs and comments.
	}
	if err := root.MkdirAll(path.Dir(entry.Name), 0o755); err != nil {
		return err
	}
	// Under another name first, so that a failure leaves the old file.
	old, _ := root.Lstat(entry.Name) // Mostly there is none.
	if old != nil && old.IsDir() {
		return syscall.EISDIR
	}
	fresh := path.Join(path.Dir(entry.Name), temporaryPrefix(old)+rand.Text()[:10])
	defer despiteStickyBit(func() error { return root.Remove(fresh) }) //nolint:errcheck // Mostly it has its name by then.
	// One that the user may not write to is replaced as by mv, and becomes theirs.
	if old != nil && (!old.Mode().IsRegular() || checkAccess(root.Name()+"/"+entry.Name, unix.W_OK) != nil) {
		old = nil
	}
	var err error
	switch entry.Typeflag {
	case tar.TypeSymlink:
		err = root.Symlink(entry.Linkname, fresh)
	case tar.TypeLink:
		err = root.Link(entry.Linkname, fresh)
	default:
		err = unpackFile(root, fresh, entry, content, old)
	}
	if err != nil {
		return err
	}
	rename := func() error { return root.Rename(fresh, entry.Name) }
	if old != nil {
		return despiteStickyBit(rename)
	}
	return rename()
}

func unpackFile(root *os.Root, name string, entry *tar.Header, content io.Reader, old fs.FileInfo) error {
	f, err := root.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(fs.FileMode(entry.Mode).Perm()), root.Chtimes(name, entry.ModTime, entry.ModTime), keepOwner(f, old), f.Close())
}

// pack sends a folder as a tar archive. Links stay links; sockets and devices are left out.
func pack(file link.File, s *link.Stream) error {
	dir := resolve(file.Path)
	if _, err := os.Stat(dir + "/."); err != nil {
		return err
	}
	if err := checkReadable(dir); err != nil {
		return err
	}
	if err := s.Send(struct{}{}); err != nil {
		return err
	}
	out := bufio.NewWriterSize(s.DataWriter(), 64<<10)
	archive := tar.NewWriter(out)
	err := walk(dir, func(name string, entry fs.DirEntry) error {
		relative, _ := filepath.Rel(dir, name) // It lies below.
		return packEntry(archive, name, relative, entry)
	})
	if err != nil {
		return err
	}
	if err := errors.Join(archive.Close(), out.Flush()); err != nil {
		return err
	}
	return s.EndData()
}

// checkReadable looks for what would stop an archive: once one has begun, HTTP can only break off,
// and not say why. It gives up on a huge folder, whose caller waits for the first byte.
func checkReadable(dir string) error {
	end := time.Now().Add(10 * time.Second)
	return walk(dir, func(name string, entry fs.DirEntry) error {
		switch {
		case time.Now().After(end):
			return fs.SkipAll
		case entry.Type().IsRegular():
			return checkAccess(name, unix.R_OK)
		}
		_, err := entry.Info()
		return err
	})
}

// walk visits all that lies below dir. Its error names the entry.
func walk(dir string, visit func(name string, entry fs.DirEntry) error) error {
	return filepath.WalkDir(dir+"/", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != dir+"/" {
			err = visit(name, entry)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // It has gone since it was listed.
		}
		return fileError(link.Path(name), err)
	})
}

func packEntry(archive *tar.Writer, name, relative string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: relative, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, relative+"/"
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(name); err != nil {
			return err
		}
	case info.Mode().IsRegular():
		f, info, err := openRegular(name)
		if err != nil {
			return err
		}
		defer f.Close()
		header.Size = info.Size()
		if err = archive.WriteHeader(header); err == nil {
			_, err = io.CopyN(archive, f, header.Size)
		}
		return err
	default:
		return nil
	}
	return archive.WriteHeader(header)
}
