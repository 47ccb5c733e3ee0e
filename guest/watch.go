package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	maxWatchedFolders = 8192
	// maxUnsent bounds the changes that wait for a slow caller. gVisor's own queue has no bound.
	maxUnsent = 16384

	watchedChanges = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

var errTooFast = api.Errorf(api.CodeLimitReached, "changes came faster than they were read: list the folder, and watch it again")

// watcher turns inotify's events into changes.
type watcher struct {
	root      string
	recursive bool
	// details has each change described, as it is when it is sent.
	details bool
	events  *os.File
	fd      int
	// folders gives each watched one by its descriptor, as a path from root.
	folders map[int32]string
	unsent  chan api.FileEvent
	// replacing is the last rename of a write through the API: see replaceFile.
	replacing struct {
		cookie uint32
		isNew  bool
	}
}

// newWatcher gives one that misses no change from now on. run must follow.
func newWatcher(folder link.File) (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	w := &watcher{
		root: resolve(folder.Path), recursive: folder.Recursive, details: folder.Details, events: os.NewFile(uintptr(fd), "inotify"), fd: fd,
		folders: map[int32]string{}, unsent: make(chan api.FileEvent, maxUnsent),
	}
	if err := w.add(".", false); err != nil {
		_ = w.events.Close()
		return nil, err
	}
	return w, nil
}

// run fills unsent until ctx ends or the folder is gone, and then closes it.
func (w *watcher) run(ctx context.Context) error {
	defer close(w.unsent)
	defer w.events.Close() // At once, since its queue would grow.
	defer context.AfterFunc(ctx, func() { _ = w.events.SetReadDeadline(time.Unix(1, 0)) })()
	return w.read(w.events)
}

func (w *watcher) changeOf(event api.FileEvent) link.Change {
	change := link.Change{FileEvent: event}
	if w.details && event.Type != api.FileRemoved && event.Type != api.FileRenamed {
		if detail, err := newDescriber().describe(w.root + "/" + event.Path); err == nil {
			change.Detail = &detail
		}
	}
	return change
}

// watchFolder sends a folder's changes until the daemon hangs up, or the folder is gone.
func watchFolder(folder link.File, s *link.Stream) error {
	w, err := newWatcher(folder)
	if err != nil {
		return err
	}
	_ = s.Send(struct{}{}) // If the daemon has gone, that is seen next.
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for event := range w.unsent {
			_ = s.Send(w.changeOf(event))
		}
	})
	return w.run(s.Context())
}

// add watches a folder. Of one that is new, it reports what has come into it already.
func (w *watcher) add(folder string, isNew bool) error {
	if len(w.folders) >= maxWatchedFolders {
		return api.Errorf(api.CodeLimitReached, "a watch covers at most %d folders: watch a part of them", maxWatchedFolders)
	}
	wd, err := unix.InotifyAddWatch(w.fd, w.root+"/"+folder, watchedChanges)
	if err != nil {
		if folder == "." {
			return err
		}
		return nil // It has gone, or is closed to this user.
	}
	if w.folders[int32(wd)] = folder; !w.recursive {
		return nil
	}
	entries, _ := os.ReadDir(w.root + "/" + folder)
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if isNew && !isTemporary(entry.Name()) {
			err = w.report(api.FileCreated, name, entry.IsDir())
		}
		if err == nil && entry.IsDir() {
			err = w.add(name, isNew)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drop stops watching a folder that has moved, and those below it.
func (w *watcher) drop(folder string) {
	for wd, name := range w.folders {
		if strings.HasPrefix(name+"/", folder+"/") {
			delete(w.folders, wd)
			_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // It may have gone.
		}
	}
}

func (w *watcher) report(change api.FileChange, name string, isDir bool) error {
	select {
	case w.unsent <- api.FileEvent{Type: change, Path: name, IsDir: isDir}:
		return nil
	default:
		return errTooFast
	}
}

func (w *watcher) read(events *os.File) error {
	for buf := make([]byte, 64<<10); ; {
		n, err := events.Read(buf)
		for rest := buf[:n]; err == nil && len(rest) > 0; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &event) // The kernel gives only whole ones.
			name := bytes.TrimRight(rest[size:size+int(event.Len)], "\x00")
			rest, err = rest[size+int(event.Len):], w.handle(event, string(name))
		}
		if errors.Is(err, fs.SkipAll) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// handle gives fs.SkipAll when the watch is over.
func (w *watcher) handle(event unix.InotifyEvent, base string) error {
	is := func(mask uint32) bool { return event.Mask&mask != 0 }
	folder, watched := w.folders[event.Wd]
	name, isDir := path.Join(folder, base), is(unix.IN_ISDIR)
	switch {
	case is(unix.IN_Q_OVERFLOW):
		return errTooFast
	case name == "." && is(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_IGNORED):
		if err := w.report(api.FileRemoved, name, true); err != nil {
			return err
		}
		return fs.SkipAll
	case is(unix.IN_IGNORED):
		delete(w.folders, event.Wd)
	case !watched || base == "": // A folder's own changes come from its parent too.
	case isTemporary(base):
		if is(unix.IN_MOVED_FROM) {
			w.replacing.cookie, w.replacing.isNew = event.Cookie, strings.HasPrefix(base, newFilePrefix)
		}
	case is(unix.IN_MOVED_TO) && event.Cookie == w.replacing.cookie && !isDir:
		if w.replacing.isNew {
			_ = w.report(api.FileCreated, name, false) // Then the next fails too.
		}
		return w.report(api.FileWritten, name, false)
	case is(unix.IN_CREATE | unix.IN_MOVED_TO):
		if err := w.report(api.FileCreated, name, isDir); err != nil || !isDir || !w.recursive {
			return err
		}
		return w.add(name, true)
	case is(unix.IN_MOVED_FROM):
		if isDir {
			w.drop(name)
		}
		return w.report(api.FileRenamed, name, isDir)
	case is(unix.IN_DELETE):
		return w.report(api.FileRemoved, name, isDir)
	case is(unix.IN_MODIFY):
		return w.report(api.FileWritten, name, isDir)
	case is(unix.IN_ATTRIB):
		return w.report(api.FileChmod, name, isDir)
	}
	return nil
}
