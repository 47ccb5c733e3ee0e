package guest

import (
	"os"
	"os/user"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// describer gives details, and remembers the names of ids for one call.
type describer struct {
	owners owners
	groups map[uint32]string
}

func newDescriber() describer { return describer{owners{}, map[uint32]string{}} }

func (d describer) group(gid uint32) string {
	if d.groups[gid] == "" {
		d.groups[gid] = strconv.Itoa(int(gid))
		if group, err := user.LookupGroupId(d.groups[gid]); err == nil && len(group.Name) <= 32 {
			d.groups[gid] = group.Name
		}
	}
	return d.groups[gid]
}

func (d describer) describe(name string) (detail link.Detail, err error) {
	entry, info, err := d.owners.inspect(name)
	if err != nil {
		return detail, err
	}
	entry.Path = path.Clean(name)
	entry.Name = path.Base(entry.Path)
	if entry.LinkTarget != "" {
		if target, err := filepath.EvalSymlinks(name); err == nil {
			entry.LinkTarget = target
		} else if !path.IsAbs(entry.LinkTarget) {
			entry.LinkTarget = path.Join(path.Dir(entry.Path), entry.LinkTarget)
		}
	}
	return link.Detail{
		Entry: entry, Group: d.group(info.Sys().(*syscall.Stat_t).Gid), Dangling: info.Mode()&os.ModeSymlink != 0, Attributes: attributesOf(name),
	}, nil
}

func describeFiles(file link.File, s *link.Stream) error {
	return s.Gather(func() error {
		if err := newDescriber().send(resolve(file.Path), file.Depth, s); err != nil {
			return err
		}
		return s.Send(link.Detail{})
	})
}

// send describes name itself, or depth levels below it. It follows no link below it.
func (d describer) send(name string, depth int, s *link.Stream) error {
	if depth == 0 {
		detail, err := d.describe(name)
		if err != nil {
			return err
		}
		return s.Send(detail)
	}
	entries, err := os.ReadDir(name)
	for _, entry := range entries {
		if err := s.Context().Err(); err != nil {
			return err
		}
		// What has gone meanwhile, or cannot be read, is left out.
		if below := name + "/" + entry.Name(); d.send(below, 0, s) == nil && entry.IsDir() && depth > 1 {
			_ = d.send(below, depth-1, s)
		}
	}
	return err
}

// attributesOf gives as many of a file's extended attributes under "user." as fit.
func attributesOf(name string) (attributes map[string]string) {
	var names, value [link.MaxAttributeBytes]byte
	size, err := unix.Listxattr(name, names[:])
	if err != nil {
		return nil
	}
	room := link.MaxAttributeBytes
	for key := range strings.SplitSeq(string(names[:size]), "\x00") {
		if !strings.HasPrefix(key, "user.") {
			continue
		}
		if size, err := unix.Getxattr(name, key, value[:]); err == nil && len(key)+size <= room {
			if room -= len(key) + size; attributes == nil {
				attributes = map[string]string{}
			}
			attributes[key] = string(value[:size])
		}
	}
	return attributes
}

func setAttributes(file *os.File, attributes map[string]string) error {
	for name, value := range attributes {
		if err := unix.Fsetxattr(int(file.Fd()), name, []byte(value), 0); err != nil {
			return os.NewSyscallError("set the attribute "+name, err)
		}
	}
	return nil
}
