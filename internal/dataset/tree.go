package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxDepth bounds the folders that a walk has open.
const maxDepth = 128

// Private is a folder or a file of the host that no sandbox may see.
type Private struct {
	// What names it in an error.
	What string
	Path string
}

// tree is an open source. Others may be changing it, so all of it is reached through
// os.Root, and what is private is known by its inode, whatever the path to it.
type tree struct {
	*os.Root
	path string
	// file is the name in Root of a source that is a single file.
	file    string
	private map[inode]Private
}

type inode struct{ device, number uint64 }

func inodeOf(info fs.FileInfo) inode {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{stat.Dev, stat.Ino}
}

// entry is one thing in a tree. dir is open for as long as it is being visited.
type entry struct {
	fs.FileInfo
	dir *os.Root
	// path is where it belongs in the set.
	path string
}

func openTree(path string, private []Private) (_ *tree, err error) {
	if path == "" {
		return nil, errors.New("the path of the folder is empty")
	}
	t := &tree{private: map[inode]Private{}}
	dir, err := resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no such file or folder: %s", path)
	} else if err != nil {
		return nil, err
	}
	if t.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	above, err := lineage(dir)
	if err != nil {
		return nil, err
	}
	for _, p := range private {
		own, err := lineage(p.Path)
		if p.Path == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("find %s: %w", p.What, err)
		}
		t.private[inodeOf(own[0])] = p
		for _, info := range own {
			if os.SameFile(info, above[0]) {
				return nil, t.overlap(p)
			}
		}
	}
	for _, info := range above {
		if err := t.checkPublic(info); err != nil {
			return nil, err
		}
	}
	if above[0].Mode().IsRegular() {
		dir, t.file = filepath.Dir(dir), filepath.Base(dir)
	} else if !above[0].IsDir() {
		return nil, fmt.Errorf("%s is neither a folder nor a regular file", path)
	}
	// The dot keeps a FIFO that has taken the folder's place from being opened.
	if t.Root, err = os.OpenRoot(dir + "/."); err != nil {
		return nil, err
	}
	checked := above[0]
	if t.file != "" {
		checked = above[1]
	}
	if opened, err := t.Stat("."); err != nil || !os.SameFile(opened, checked) {
		return nil, errors.Join(errChanged(path), t.Close())
	}
	return t, nil
}

// resolve gives an absolute path with no link in it. filepath.Abs would take a ".." for the parent of a link.
func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		cwd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = cwd + "/" + path
	}
	return filepath.EvalSymlinks(path)
}

// lineage describes what a path leads to, and then each folder above that.
func lineage(path string) (infos []fs.FileInfo, err error) {
	path, err = resolve(path)
	for err == nil {
		var info fs.FileInfo
		info, err = os.Lstat(path)
		if infos = append(infos, info); path == "/" {
			break
		}
		path = filepath.Dir(path)
	}
	return infos, err
}

func (t *tree) checkPublic(info fs.FileInfo) error {
	if p, private := t.private[inodeOf(info)]; private {
		return t.overlap(p)
	}
	return nil
}

func (t *tree) overlap(p Private) error {
	return fmt.Errorf("%s overlaps %s, %s, which no sandbox may see: put the data in a folder of its own", t.path, p.What, p.Path)
}

func errChanged(path string) error {
	return fmt.Errorf("%s changed while it was being copied: let whatever writes to it finish, and try again", path)
}

// walk visits a folder before its content, and follows no link.
func (t *tree) walk(ctx context.Context, visit func(entry) error) error {
	if t.file == "" {
		return t.walkFolder(ctx, t.Root, "", visit)
	}
	return t.walkEntry(ctx, t.Root, t.file, filepath.Base(t.path), visit)
}

func (t *tree) walkFolder(ctx context.Context, dir *os.Root, path string, visit func(entry) error) error {
	if strings.Count(path, "/") >= maxDepth {
		return fmt.Errorf("%s has folders more than %d deep", t.path, maxDepth)
	}
	list, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer list.Close()
	for {
		names, err := list.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := t.walkEntry(ctx, dir, name, filepath.Join(path, name), visit); err != nil {
				return err
			}
		}
	}
}

func (t *tree) walkEntry(ctx context.Context, dir *os.Root, name, path string, visit func(entry) error) error {
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return errChanged(path)
	} else if err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), t.checkPublic(info)); err != nil {
		return err
	}
	if err := visit(entry{info, dir, path}); err != nil || !info.IsDir() {
		return err
	}
	below, err := dir.OpenRoot(name + "/.")
	if err != nil {
		return err
	}
	defer below.Close()
	if opened, err := below.Stat("."); err != nil || !os.SameFile(opened, info) {
		return errChanged(path)
	}
	return t.walkFolder(ctx, below, path, visit)
}
