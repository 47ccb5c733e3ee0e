package guest

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// resolve makes name absolute. It does not clean it, because what ".." means
// after a link is the kernel's to say.
func resolve(file link.Path) string {
	name := string(file)
	switch {
	case name == "":
		return api.Workspace
	case path.IsAbs(name):
		return name
	}
	return api.Workspace + "/" + name
}

// expandHome reads "~" and "~/" at the start of a path as a shell does.
func expandHome(name link.Path, home string) link.Path {
	if name == "~" || strings.HasPrefix(string(name), "~/") {
		return link.Path(cmp.Or(home, "/")) + name[1:]
	}
	return name
}

var fileCalls = map[link.Op]func(link.File, *link.Stream) error{
	link.OpRead: readFile, link.OpWrite: writeFile, link.OpRemove: removeFile, link.OpPack: pack, link.OpUnpack: unpack,
	link.OpList: listFiles, link.OpStat: statFile, link.OpMkdir: makeFolder, link.OpMove: moveFile, link.OpWatch: watchFolder,
	link.OpDescribe: describeFiles,
}

// fileCall makes a call with the rights of its user.
func (g *guest) fileCall(call func(link.File, *link.Stream) error, file link.File, s *link.Stream) error {
	user, err := g.table.User(file.User)
	if err != nil {
		return err
	}
	user.Privileged = file.Privileged
	asSent, home := file.Path, cmp.Or(file.Home, user.Home)
	file.Path, file.Destination = expandHome(file.Path, home), expandHome(file.Destination, home)
	return fileError(asSent, user.Do(func() error { return call(file, s) }))
}

var errNotRegular = errors.New("not a regular file")

// fileError gives err the kind that a caller can act on.
func fileError(name link.Path, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, errNotRegular):
		return api.Errorf(api.CodeNotARegularFile, "not a regular file: %s", name)
	case errno == syscall.ENOENT:
		return api.Errorf(api.CodePathNotFound, "no such path: %s", name)
	case errnoCodes[errno] != "":
		return api.Errorf(errnoCodes[errno], "%v: %s", errno, name)
	}
	return err
}

var errnoCodes = map[syscall.Errno]api.Code{
	syscall.EISDIR:       api.CodeIsDirectory,
	syscall.ENOTDIR:      api.CodeNotADirectory,
	syscall.ELOOP:        api.CodeInvalidPath,
	syscall.ENAMETOOLONG: api.CodeInvalidPath,
	syscall.EINVAL:       api.CodeInvalidPath,
	syscall.EIO:          api.CodeNotARegularFile, // as from /proc/self/mem
	syscall.ENODEV:       api.CodeNotARegularFile, // as from /proc/self/fd
	syscall.ENXIO:        api.CodeNotARegularFile,
	syscall.EACCES:       api.CodePermissionDenied,
	syscall.EPERM:        api.CodePermissionDenied,
	syscall.EROFS:        api.CodePermissionDenied,
	syscall.EBUSY:        api.CodePermissionDenied, // a mount point
	syscall.EEXIST:       api.CodePathExists,
	syscall.ENOTEMPTY:    api.CodePathExists,
	syscall.ENOSPC:       api.CodeDiskFull,
	syscall.EDQUOT:       api.CodeDiskFull,
	syscall.EFBIG:        api.CodeDiskFull,
}

func checkRegular(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return syscall.EISDIR
	case !info.Mode().IsRegular():
		return errNotRegular
	}
	return nil
}

// checkAccess asks as the effective user, whom fileCall sets.
func checkAccess(name string, mode uint32) error {
	return unix.Faccessat2(unix.AT_FDCWD, name, mode, unix.AT_EACCESS)
}

// openRegular opens a file for reading. It looks first, since merely opening a
// FIFO or a device has effects, and again, since the name may have moved.
func openRegular(name string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(name)
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return nil, nil, err
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	if info, err = f.Stat(); err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}

func readFile(file link.File, s *link.Stream) error {
	f, info, err := openRegular(resolve(file.Path))
	if err != nil {
		return err
	}
	defer f.Close()
	if file.Offset < 0 {
		file.Offset = max(0, info.Size()+file.Offset)
	}
	if file.Offset > 0 {
		if _, err := f.Seek(file.Offset, io.SeekStart); err != nil {
			return err
		}
	}
	return s.Gather(func() error {
		if err := s.Send(link.FileInfo{Size: info.Size()}); err != nil {
			return err
		}
		return s.SendData(io.LimitReader(f, file.Limit))
	})
}

func writeFile(file link.File, s *link.Stream) error {
	var attributes map[string]string
	if file.Attributes != nil {
		attributes = *file.Attributes
	}
	if err := replaceFileWith(resolve(file.Path), file.Mode, attributes, s.Data()); err != nil {
		return err
	}
	return s.Send(struct{}{})
}

// replaceFile puts content at name in one step, or changes nothing there.
func replaceFile(name string, mode *uint32, content io.Reader) error {
	return replaceFileWith(name, mode, nil, content)
}

// replaceFileWith also gives the file extended attributes.
func replaceFileWith(name string, mode *uint32, attributes map[string]string, content io.Reader) error {
	target, old, err := followLinks(name)
	if err != nil {
		return err
	}
	dir, base := path.Split(target)
	if base == "" || base == "." || base == ".." {
		return syscall.EISDIR
	}
	permissions := uint32(0o644)
	if old != nil {
		if err := checkRegular(old); err != nil {
			return err
		}
		if err := checkReplace(target, old, mode != nil); err != nil {
			return err
		}
		permissions = uint32(old.Mode().Perm())
	} else if err := makeParents(dir); err != nil {
		return err
	}
	if mode != nil {
		permissions = *mode
	}

	tmp, err := os.CreateTemp(dir, temporaryPrefix(old))
	if err != nil {
		return err
	}
	defer tmp.Close()
	if _, err = io.Copy(tmp, content); err == nil {
		err = cmp.Or(setAttributes(tmp, attributes), syscall.Fchmod(int(tmp.Fd()), permissions), keepOwner(tmp, old))
	}
	// Closed before it has its name: a file open for writing cannot be run.
	if err = errors.Join(err, tmp.Close()); err == nil {
		err = despiteStickyBit(func() error { return syscall.Rename(tmp.Name(), target) })
	}
	if err != nil {
		_ = despiteStickyBit(func() error { return os.Remove(tmp.Name()) })
	}
	return err
}

// The names of files that are being written. A watch hides them, and tells by them whether a file is new.
const (
	filePrefix    = ".llm-sandbox-"
	newFilePrefix = filePrefix + "new-"
)

func temporaryPrefix(old fs.FileInfo) string {
	if old == nil {
		return newFilePrefix
	}
	return filePrefix
}

func isTemporary(name string) bool { return strings.HasPrefix(name, filePrefix) }

// checkReplace asks for the right to write to a file, since a rename asks only the folder. To give
// a mode is to chmod the file first, as its owner and root may.
func checkReplace(name string, info fs.FileInfo, givesMode bool) error {
	uid, _ := process.EffectiveIDs()
	owns := info.Sys().(*syscall.Stat_t).Uid == uid
	if (owns && info.Mode()&0o200 != 0) || (givesMode && (owns || uid == 0)) {
		return nil
	}
	return checkAccess(name, unix.W_OK)
}

// keepOwner gives a file the owner and the group of any that it will replace. Only the full profile can.
func keepOwner(file *os.File, old fs.FileInfo) error {
	if old == nil {
		return nil
	}
	owner := old.Sys().(*syscall.Stat_t)
	if uid, gid := process.EffectiveIDs(); owner.Uid == uid && owner.Gid == gid {
		return nil
	}
	return process.AsRoot(func() { _ = file.Chown(int(owner.Uid), int(owner.Gid)) })
}

// despiteStickyBit is for replacing another's file that the user may write to, in a folder such as /tmp.
func despiteStickyBit(f func() error) error {
	err := f()
	if errors.Is(err, syscall.EPERM) {
		if failed := process.AsRoot(func() { err = f() }); failed != nil {
			return failed
		}
	}
	return err
}

// followLinks finds the file that a write to name would change, and describes
// it if it exists.
func followLinks(name string) (string, fs.FileInfo, error) {
	const maxLinks = 40
	for range maxLinks {
		info, err := os.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			return name, nil, nil
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return name, info, err
		}
		target, err := os.Readlink(name)
		if err != nil {
			return "", nil, err
		}
		if !path.IsAbs(target) {
			target = name[:strings.LastIndexByte(name, '/')+1] + target
		}
		name = target
	}
	return "", nil, syscall.ELOOP
}

// removeFile removes a link, and not its target.
func removeFile(file link.File, s *link.Stream) error {
	name := withoutSlash(resolve(file.Path))
	info, err := os.Lstat(name)
	switch {
	case err != nil:
	case !info.IsDir():
		err = syscall.Unlink(name)
	case !file.Recursive:
		err = api.Errorf(api.CodeIsDirectory, "is a directory: %s: add recursive=true", file.Path)
	case slices.Contains([]string{"/", ".", ".."}, path.Base(name)):
		err = syscall.EINVAL // As rm refuses these.
	default:
		err = os.RemoveAll(name)
	}
	if err != nil {
		return err
	}
	return s.Send(struct{}{})
}

func (g *guest) diskUsed() (used int64) {
	disks := []string{"/"}
	if g.boot.Strict {
		disks = []string{api.Workspace, "/tmp"}
	}
	for _, disk := range disks {
		var stat syscall.Statfs_t
		if syscall.Statfs(disk, &stat) == nil {
			used += int64(stat.Blocks-stat.Bfree) * stat.Bsize
		}
	}
	return used
}
