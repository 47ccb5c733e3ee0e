package guest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// owners remembers the names of uids, for one call.
type owners map[uint32]string

func (o owners) name(uid uint32) string {
	if o[uid] == "" {
		o[uid] = strconv.Itoa(int(uid))
		if account, err := user.LookupId(o[uid]); err == nil && len(account.Username) <= 32 {
			o[uid] = account.Username
		}
	}
	return o[uid]
}

// describe describes a link by its target, if that exists.
func (o owners) describe(name string) (api.Entry, error) {
	entry := api.Entry{Name: path.Base(name)}
	info, err := os.Lstat(name)
	if err != nil {
		return entry, err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.LinkTarget, _ = os.Readlink(name) // It may have gone.
		if target, err := os.Stat(name); err == nil {
			info = target
		}
	}
	if entry.IsDir = info.IsDir(); !entry.IsDir && info.Mode()&fs.ModeSymlink == 0 {
		entry.Size = info.Size()
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry.Mode, entry.Owner = fmt.Sprintf("%03o", stat.Mode&0o7777), o.name(stat.Uid)
	if modified := info.ModTime().UTC(); modified.Year() >= 1 && modified.Year() <= 9999 { // JSON has no others.
		entry.Modified = modified
	}
	return entry, nil
}

func sendEntry(name string, s *link.Stream) error {
	entry, err := owners{}.describe(name)
	if err != nil {
		return err
	}
	return s.Send(entry)
}

func statFile(file link.File, s *link.Stream) error { return sendEntry(resolve(file.Path), s) }

func listFiles(file link.File, s *link.Stream) error {
	dir, err := os.OpenFile(resolve(file.Path), os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(names)
	var list link.Listing
	known, room := owners{}, link.MaxListing
	for _, name := range names[:min(len(names), api.MaxListEntries)] {
		entry, _ := known.describe(dir.Name() + "/" + name) // Its name is listed all the same.
		text, _ := json.Marshal(entry)
		if room -= len(text) + 1; room < 0 {
			break
		}
		list.Entries = append(list.Entries, entry)
	}
	list.Truncated = len(list.Entries) < len(names)
	return s.Send(list)
}

// makeParents is os.MkdirAll, with the error that callers know for a dangling link in the way.
func makeParents(dir string) error {
	err := os.MkdirAll(dir, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return syscall.ENOTDIR
	}
	return err
}

func makeFolder(file link.File, s *link.Stream) error {
	name := resolve(file.Path)
	_, missing := os.Stat(name)
	err := makeParents(name)
	if err == nil && missing != nil && file.Mode != nil {
		err = syscall.Chmod(name, *file.Mode)
	}
	if err != nil {
		return err
	}
	return sendEntry(name, s)
}

// withoutSlash has a path name a link itself, and not the folder that it leads to.
func withoutSlash(name string) string { return cmp.Or(strings.TrimRight(name, "/"), "/") }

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
	case strings.HasPrefix(path.Clean(destination), path.Clean(source)+"/"):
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
	if err := checkAccess(path.Dir(source), unix.W_OK); err != nil {
		return err
	}
	parent, _ := path.Split(destination)
	fresh := parent + newFilePrefix + rand.Text()[:10]
	defer os.RemoveAll(fresh) // Mostly it has its name by then.
	copied := map[string]fs.FileInfo{}
	err := filepath.Walk(source, func(name string, info fs.FileInfo, err error) error {
		if err = cmp.Or(err, s.Progress()); err != nil {
			return err
		}
		relative, _ := filepath.Rel(source, name) // It lies below.
		copyName := strings.TrimSuffix(fresh+"/"+relative, "/.")
		if info.Mode()&fs.ModeSymlink == 0 {
			copied[copyName] = info
		}
		return copyEntry(name, copyName, info)
	})
	for name, info := range copied { // Last, since a folder's mode may forbid writing.
		err = cmp.Or(err, os.Chtimes(name, time.Time{}, info.ModTime()), os.Chmod(name, info.Mode()))
	}
	if err != nil {
		return err
	}
	if err := syscall.Rename(fresh, destination); err != nil {
		return err
	}
	return os.RemoveAll(source)
}

func copyEntry(name, copyName string, info fs.FileInfo) error {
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
	return replaceFile(copyName, new(uint32(0o600)), from)
}
