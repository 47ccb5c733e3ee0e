package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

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
	entry, _, err := o.inspect(name)
	return entry, err
}

// inspect also gives what the entry is made from.
func (o owners) inspect(name string) (api.Entry, fs.FileInfo, error) {
	entry := api.Entry{Name: path.Base(name)}
	info, err := os.Lstat(name)
	if err != nil {
		return entry, nil, err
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
	return entry, info, nil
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
