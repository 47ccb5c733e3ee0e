package daemon

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// WatchRequest says what to watch. Details are for a privileged user.
type WatchRequest struct {
	Path               string
	Recursive, Details bool
}

// Watch emits the changes in a folder until ctx ends or the folder is gone. It first calls begun, from when none is missed.
func (d *Daemon) Watch(ctx context.Context, id, path string, recursive bool, begun func() error, emit func(api.FileEvent) error) error {
	return d.WatchChanges(ctx, id, WatchRequest{Path: path, Recursive: recursive}, begun, func(change link.Change) error {
		if change.Path == "." {
			change.Path = path
		} else {
			change.Path = below(path, change.Path)
		}
		return emit(change.FileEvent)
	})
}

// WatchChanges is Watch, with paths that are relative to the folder.
func (d *Daemon) WatchChanges(ctx context.Context, id string, req WatchRequest, begun func() error, emit func(link.Change) error) error {
	s, folder, err := d.findFile(ctx, id, fileUse{kind: "watch", path: req.Path})
	if err != nil {
		return err
	}
	folder.Recursive, folder.Details = req.Recursive, req.Details
	return s.Stream(ctx, func(ctx context.Context, guest *link.Client, accepted func()) error {
		return guest.Watch(ctx, folder, func() error {
			accepted()
			return begun()
		}, emit)
	})
}

// KeepWatch has a session collect the changes in a folder for a privileged user, and gives the id by which to poll them.
func (d *Daemon) KeepWatch(ctx context.Context, id string, req WatchRequest) (watch string, err error) {
	watch = d.newID(api.SessionIDLength)
	return watch, d.fileCall(ctx, id, fileUse{kind: "watch", path: req.Path}, func(ctx context.Context, guest *link.Client, folder link.File) error {
		folder.Recursive, folder.Details, folder.Watch = req.Recursive, req.Details, watch
		return guest.KeepWatch(ctx, folder)
	})
}

// PollWatch gives the changes that a kept watch has collected since the last poll.
func (d *Daemon) PollWatch(ctx context.Context, id, watch string) (changes []link.Change, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		changes, err = guest.PollWatch(ctx, watch)
		return err
	})
	return changes, err
}

// DropWatch ends a kept watch.
func (d *Daemon) DropWatch(ctx context.Context, id, watch string) error {
	return d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error { return guest.DropWatch(ctx, watch) })
}
